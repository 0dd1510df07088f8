"""What the graph hands to a stage, and what a stage hands back. Importing this loads no torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Output = dict[str, Any]  # plain JSON, kept in the result's record


@dataclass(frozen=True)
class Machine:
    """Choices that change where a result is computed, and so are no part of its fingerprint."""

    device: str | None = None
    workers: int | None = None


@dataclass(frozen=True)
class Job:
    """A stage that has read and checked its inputs."""

    run: Callable[[Path], Output]  # writes into the result's folder, resuming from what is there
    inputs: list[Path] = field(default_factory=list)  # the user's files that decide the result
    shared: bool = False  # all the processes that `torchrun` started run it together
