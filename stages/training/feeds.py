"""Turns row positions into batches on the device."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from brdro_pipe.stages.training.hardware import Hardware

Tensors = dict[str, torch.Tensor]


def derived_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


class Feed(Dataset[Tensors]):
    """A network's inputs for any rows."""

    decodes = False  # slow enough to be worth other processes
    lengths: np.ndarray | None = None  # where rows differ in length, and batches are padded

    def load(self, positions: np.ndarray, draw: int | None) -> Tensors:
        """`draw` seeds augmentation, together with the row, so that workers change nothing. None is eval."""
        raise NotImplementedError

    def __getitem__(self, request: Any) -> Tensors:
        return self.load(*request)

    def batches(
        self, batches: Sequence[np.ndarray], hardware: Hardware, draw: int | None = None
    ) -> Iterator[Tensors]:
        requests = [(positions, draw) for positions in batches]
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=requests,
            num_workers=hardware.workers if self.decodes and len(requests) > 1 else 0,
            pin_memory=hardware.device.type == "cuda",
            generator=torch.Generator(),  # or iterating would advance the global generator
        )
        for batch in loader:
            yield {name: tensor.to(hardware.device, non_blocking=True) for name, tensor in batch.items()}


class VectorFeed(Feed):
    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def load(self, positions: np.ndarray, draw: int | None) -> Tensors:
        return {"values": torch.from_numpy(self.values[positions]).float()}


class TokenFeed(Feed):
    """Pads each batch on the right, only as far as its longest row."""

    def __init__(self, tokens: Mapping[str, Any], lengths: np.ndarray, padding_id: int) -> None:
        self.tokens, self.padding_id = tokens, padding_id
        self.lengths: np.ndarray = lengths

    def load(self, positions: np.ndarray, draw: int | None) -> Tensors:
        lengths = self.lengths[positions]
        mask = np.arange(max(1, lengths.max())) < lengths[:, None]
        batch = {"attention_mask": mask.astype(np.int64)}
        for name, rows in self.tokens.items():
            batch[name] = np.full(mask.shape, self.padding_id if name == "input_ids" else 0, np.int64)
            batch[name][mask] = np.concatenate(
                [rows[row][:n] for row, n in zip(positions, lengths, strict=True)]
            )
        return {name: torch.from_numpy(array) for name, array in batch.items()}
