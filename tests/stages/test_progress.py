import io

import pytest
from rich.console import Console

from brdro_pipe.stages import progress


@pytest.fixture
def work_for(monkeypatch):
    """Takes steps of one second on a clock of its own, and gives what was printed."""

    def run(steps, first=0, terminal=False):
        now, out = [0.0], io.StringIO()
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(progress, "console", Console(file=out, force_terminal=terminal))
        monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": staticmethod(lambda: now[0])}))
        with progress.progress_bar("Epoch") as report:
            for step in range(first, steps):
                now[0] += 1
                report(step + 1, steps)
        return out.getvalue()

    return run


def test_quick_work_leaves_nothing_in_a_log(work_for):
    assert work_for(5) == ""


def test_a_log_shows_the_time_left_now_and_then(work_for):
    assert work_for(100).splitlines() == [
        "Epoch: 11%, 0:01:29 left.",
        "Epoch: 72%, 0:00:28 left.",
        "Epoch: done in 0:01:40.",
    ]


def test_steps_done_before_a_resume_do_not_count_as_speed(work_for):
    assert work_for(1000, first=960).startswith("Epoch: 97%, 0:00:29 left.")


def test_a_terminal_gets_a_bar_that_is_then_erased(work_for):
    out = work_for(5, terminal=True)
    assert "━" in out and out.endswith("\x1b[2K")
