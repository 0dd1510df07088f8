"""Messages and progress bars. They go to standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

from brdro_pipe.configs.launch import is_leader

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
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    with Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False) as progress:
        task = progress.add_task(title, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
        progress.update(task, completed=1, total=1)
