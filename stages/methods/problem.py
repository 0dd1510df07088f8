"""What a method is given on the cache, and what it gives back. Test rows are no part of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from brdro_pipe.configs.settings import SelectionSettings
from brdro_pipe.stages.evaluation.groups import Groups

BLOCK_VALUES = 2**23
# What a figure cost in annotation: nothing, groups to select with, or groups to fit on.
GroupsUsed = Literal["none", "selection", "validation", "training"]


def row_blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """All rows in order, a few megabytes at a time."""
    step = max(1, BLOCK_VALUES // array.shape[1])
    return (array[start : start + step] for start in range(0, len(array), step))


class Features:
    """Some rows of a feature array that may be memory-mapped, and larger than memory."""

    def __init__(self, source: np.ndarray, positions: np.ndarray | None = None) -> None:
        self._source = source
        self._positions = np.arange(len(source)) if positions is None else positions
        self.width: int = source.shape[1]

    def __len__(self) -> int:
        return len(self._positions)

    def subset(self, positions: np.ndarray) -> "Features":
        return Features(self._source, self._positions[positions])

    def load(self, device: torch.device, positions: np.ndarray | slice = slice(None)) -> torch.Tensor:
        """Those rows, as float32."""
        return torch.from_numpy(self._source[self._positions[positions]]).to(device).float()

    def blocks(self, device: torch.device) -> Iterator[torch.Tensor]:
        """All rows in order, a few megabytes at a time."""
        step = max(1, BLOCK_VALUES // self.width)
        for start in range(0, len(self), step):
            yield self.load(device, slice(start, start + step))


@dataclass(frozen=True)
class Head:
    """A linear classifier on raw features."""

    weight: torch.Tensor  # [classes, width]
    bias: torch.Tensor  # [classes]

    def logits(self, features: Features) -> torch.Tensor:
        blocks = features.blocks(self.weight.device)
        return torch.cat([torch.addmm(self.bias, block, self.weight.T) for block in blocks])


@dataclass(frozen=True)
class Dump:
    """One snapshot of the training and validation rows."""

    epoch: int
    train: Features
    val: Features
    head: Head | None = None  # the network's own final layer; None for imported features


@dataclass(frozen=True)
class Problem:
    dumps: list[Dump]  # by epoch. The result is a head on the last; the others may inform its weights
    classes: int  # some may have no rows
    train_labels: torch.Tensor  # int64, on `device`, as are the other tensors
    val_labels: torch.Tensor
    holdout: torch.Tensor  # [train] bool: rows that the network was not fitted on
    val_groups: Groups | None  # None where no attribute is known, or selection may not use them
    train_groups: torch.Tensor | None = None  # [train], disjoint; only for methods that declare the need
    selection: SelectionSettings = field(default_factory=SelectionSettings)
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    # Work that the methods of one command share, such as the projected features.
    shared: dict[str, Any] = field(default_factory=dict)
    # Called with the steps done and the steps in all, for the progress bar.
    report_progress: Callable[[int, int], None] = lambda done, total: None

    @property
    def train(self) -> Features:
        return self.dumps[-1].train

    @property
    def val(self) -> Features:
        return self.dumps[-1].val


def judged_groups(arrays: dict[str, torch.Tensor]) -> torch.Tensor | None:
    """The found groups of validation rows that an outcome's selection went by."""
    return arrays.get("val_judged_group", arrays.get("val_found_group"))


@dataclass(frozen=True)
class Outcome:
    """The one result that a sweep selected."""

    head: Head  # class offsets included
    params: dict[str, Any]
    groups_used: GroupsUsed
    # One entry a trial: its parameters, `val_average`, `val_worst_group`, `score` (what selection
    # maximised), and for an adversary `beta` and `bits`.
    trials: list[dict[str, Any]]
    # Stored by name. For each training row: `weight` (sums to 1), `found_group` (disjoint ids; for an
    # adversary 2 * label + its side), `adversary_score` and `mislabelled` (a probability). For each
    # validation row: `val_found_group`, and `val_unseen_logits` if the head was fitted on those rows.
    # `val_judged_group` is there if selection went by other groups. A method stores those that it has.
    arrays: dict[str, torch.Tensor] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)  # such as `flip_rate` and `bits`
    notes: list[str] = field(default_factory=list)  # sentences for the user
