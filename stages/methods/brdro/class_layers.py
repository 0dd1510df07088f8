"""Products with a layer [classes, trials, outputs, inputs], in which each row meets its own class alone.

Rows come sorted by label. A CPU multiplies each class's block of rows. A GPU multiplies by every class
and keeps what it needs, since finding the blocks would make it wait.
"""

from collections.abc import Iterator

import torch

BLOCKWISE_DEVICES = ("cpu",)


def class_members(labels: torch.Tensor, classes: int) -> torch.Tensor:
    """[classes, rows]: 1 where the row is of that class."""
    return (torch.arange(classes, device=labels.device).unsqueeze(1) == labels).float()


def apply_layer(layer: torch.Tensor, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """[trials, outputs, rows]"""
    flat = layer.flatten(1, 2)
    if labels.device.type in BLOCKWISE_DEVICES:
        result = torch.cat([flat[label] @ inputs[block].T for label, block in _blocks(labels)], 1)
    else:
        result = (flat @ inputs.T).gather(0, labels.expand(1, flat.shape[1], -1))
    return result.view(*layer.shape[1:3], -1)


def move_layer(layer: torch.Tensor, change: torch.Tensor, inputs: torch.Tensor, labels: torch.Tensor) -> None:
    """Moves the layer along each row's inputs, by `change` [trials, outputs, rows]."""
    flat, change = layer.flatten(1, 2), change.flatten(0, 1)
    if labels.device.type in BLOCKWISE_DEVICES:
        for label, block in _blocks(labels):
            flat[label].addmm_(change[:, block], inputs[block])
    else:
        spread = change * class_members(labels, len(layer)).unsqueeze(1)
        flat.flatten(0, 1).addmm_(spread.flatten(0, 1), inputs)


def _blocks(labels: torch.Tensor) -> Iterator[tuple[int, slice]]:
    start = 0
    for label, size in enumerate(labels.bincount().tolist()):
        if size:
            yield label, slice(start, start := start + size)
