"""Reads the final layer of a module that is not ours."""

from typing import Any

import torch
from torch import nn


class InputTap:
    """A forward hook that keeps a layer's latest input."""

    def __init__(self) -> None:
        self._input: torch.Tensor | None = None

    def __call__(self, layer: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        self._input = inputs[0]

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of the module must not drag along a tensor in the middle of its graph.
        return type(self), ()

    def take(self) -> torch.Tensor | None:
        taken, self._input = self._input, None
        return taken


def class_logits(outputs: torch.Tensor) -> torch.Tensor:
    """[rows, classes]. A single output is the second class's margin, as for binary cross-entropy."""
    outputs = outputs.reshape(len(outputs), -1)
    return torch.cat([-outputs, outputs], 1) / 2 if outputs.shape[1] == 1 else outputs
