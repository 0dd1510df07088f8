"""Messages and progress bars. They go to standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console

from brdro_pipe.configs.launch import is_leader

QUICK_SECONDS = 10  # quicker work leaves no line behind
LOG_SECONDS = 60  # between lines of progress, where there is no terminal to draw a bar on
SPEED_SECONDS = 300  # the time left follows the speed over this span

# Markup is off because messages quote users' labels and paths.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, quiet=not is_leader())


def printable(text: str) -> str:
    """Users' text, with any control character spelled out so that it cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    console.print(printable(message), soft_wrap=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function to call with the steps done and the steps in all."""
    from rich.progress import Progress

    draws = console.is_interactive or console.is_jupyter
    progress = Progress(
        *Progress.get_default_columns(),
        "left",
        console=console,
        disable=not draws,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=SPEED_SECONDS,
        redirect_stdout=False,
        get_time=time.monotonic,
    )
    task, started = progress.add_task(title, total=None), time.monotonic()
    next_line = started + QUICK_SECONDS

    def report(done: int, total: int) -> None:
        nonlocal next_line
        progress.update(task, completed=done, total=total)
        if not draws and time.monotonic() > next_line and (left := progress.tasks[0].time_remaining):
            say(f"{title}: {done / total:.0%}, {_clock(left)} left.")
            next_line = time.monotonic() + LOG_SECONDS

    with progress:
        yield report
    if (seconds := time.monotonic() - started) > QUICK_SECONDS:
        say(f"{title}: done in {_clock(seconds)}.")


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
