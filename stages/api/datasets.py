"""Reads a Python user's data sets: once whole, for their labels and digests, and then batch by batch."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset, default_collate

from brdro_pipe.cache.fingerprint import digest_buffers
from brdro_pipe.configs.errors import UserError
from brdro_pipe.stages.progress import progress_bar
from brdro_pipe.stages.training.feeds import Feed, Tensors

Collate = Callable[[list[Any]], Any]
SCAN_ROWS = 256  # that a worker reads at a time
REREAD_ROWS = 16
ROW_STRIDE = 2_654_435_761  # odd, so that no two rows of an epoch share a seed


@dataclass(frozen=True)
class Scan:
    """One entry a row."""

    digests: list[str]  # of the inputs
    labels: list[Any]
    attributes: list[dict[Any, Any]]


class DatasetFeed(Feed):
    """The rows of several data sets in turn. `augmented` stands in for the first while training."""

    def __init__(self, parts: list[Any], augmented: Any, collate: Collate | None) -> None:
        self.parts, self.augmented, self.collate = parts, augmented, collate or default_collate
        self.starts = np.cumsum([0, *map(len, parts)])
        self.decodes = not all(isinstance(part, TensorDataset) for part in [*parts, augmented])

    def load(self, positions: np.ndarray, draw: int | None) -> Tensors:
        owners = self.starts.searchsorted(positions, side="right") - 1
        parts = self.parts if draw is None else [self.augmented, *self.parts[1:]]
        with _generators_restored():
            places = zip(owners.tolist(), (positions - self.starts[owners]).tolist(), strict=True)
            return _named(self.collate([_read(parts[owner], row, draw or 0)[0] for owner, row in places]))


class _Scanner(torch.utils.data.Dataset[Any]):
    def __init__(self, dataset: Any, collate: Collate) -> None:
        self.dataset, self.collate = dataset, collate

    def __getitem__(self, rows: Any) -> list[tuple[str, Any, dict[Any, Any]]]:
        with _generators_restored():
            return [self._describe(*_read(self.dataset, row, 0)) for row in rows]

    def _describe(self, inputs: Any, label: Any, attributes: Any = None) -> tuple[str, Any, dict[Any, Any]]:
        if not isinstance(attributes, Mapping):
            attributes = {} if attributes is None else dict(enumerate(np.ravel(_plain(attributes)).tolist()))
        digest = digest_tensors(_named(self.collate([inputs])))
        return digest, _plain(label), {name: _plain(value) for name, value in attributes.items()}


def scan(dataset: Any, name: str, collate: Collate | None, workers: int) -> Scan:
    scanner, count = _Scanner(dataset, collate or default_collate), len(dataset)
    parts = [range(start, min(count, start + SCAN_ROWS)) for start in range(0, count, SCAN_ROWS)]
    # A mistake shows here first, with no worker's traceback around it.
    first = scanner[parts[0][:REREAD_ROWS]]
    loader = DataLoader(
        scanner,
        batch_size=None,
        sampler=parts,
        collate_fn=list,
        num_workers=workers if len(parts) > 1 and not isinstance(dataset, TensorDataset) else 0,
        generator=torch.Generator(),
    )
    rows = []
    with progress_bar(f"Reading the {name} rows") as report:
        for part in loader:
            rows += part
            report(len(rows), count)
    if any(once[0] != again[0] for once, again in zip(first, rows, strict=False)):
        raise UserError(
            f"The {name} data set gives other inputs each time that it is read with the same seed.",
            "Draw augmentation from torch, `random` or `numpy.random`, or reseed its generator from one of "
            "them in __getitem__.",
        )
    return Scan(*map(list, zip(*rows, strict=True)))


def digest_tensors(tensors: Mapping[str, torch.Tensor]) -> str:
    def buffers() -> Iterator[Any]:
        for name, tensor in tensors.items():
            yield f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode()
            yield tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()

    return digest_buffers(buffers())


def _read(dataset: Any, row: int, draw: int) -> Sequence[Any]:
    """Seeds every global generator by the row and the epoch's `draw`, so that workers change nothing."""
    seed = (draw + row * ROW_STRIDE) % 2**32
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed ^ 1)  # seeded alike, it would repeat torch's draws
    item = dataset[row]
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise UserError(
            f"Row {row} of a data set is not (inputs, label) or (inputs, label, attributes).",
            "Return one of those from __getitem__.",
        )
    return item


@contextmanager
def _generators_restored() -> Iterator[None]:
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        np.random.set_state(states[2])


def _named(batch: Any) -> Tensors:
    """A module's arguments by name. Those that go by position are named by their number."""
    if not isinstance(batch, Mapping):
        batch = dict(enumerate(batch if isinstance(batch, tuple | list) else [batch]))
    if not all(isinstance(part, torch.Tensor) for part in batch.values()):
        raise UserError(
            "A batch of inputs must be a tensor, or a tuple or dict of tensors.",
            "Convert them in the data set, or give the Learner a `collate` function that does.",
        )
    return {str(name): part.float() if part.is_floating_point() else part for name, part in batch.items()}


def _plain(value: Any) -> Any:
    """Python's own scalar, or a list of them."""
    return value.squeeze().tolist() if isinstance(value, torch.Tensor | np.ndarray | np.generic) else value
