"""Random draws that take evenly from each class or group."""

import torch

FOLDS = 5


def random_ranks(cells: torch.Tensor, seed: int) -> torch.Tensor:
    """Each row's place, from 0, in a shuffle of its own cell."""
    order = torch.randperm(len(cells), generator=torch.Generator().manual_seed(seed)).to(cells.device)
    order = order[cells[order].argsort(stable=True)]
    sizes = cells.bincount()
    return order.argsort() - (sizes.cumsum(0) - sizes)[cells]


def random_folds(cells: torch.Tensor, seed: int) -> torch.Tensor:
    """Each row's fold. Cells start at different folds, so that cells of one row do not share one."""
    return (random_ranks(cells, seed) + cells) % FOLDS
