"""What each step of training gets: its rows, its optimiser and its learning rate."""

import math

import numpy as np
import torch
from torch import nn

from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.launch import world_size
from brdro_pipe.configs.settings import TrainSettings

BATCHES_SORTED_TOGETHER = 50


def epoch_batches(
    rows: int, size: int | None, sampling: torch.Tensor | None, lengths: np.ndarray | None, seed: int
) -> list[np.ndarray]:
    """One epoch of positions among the training rows, shuffled or drawn by `sampling`."""
    size = size or int(np.clip(rows // 32, 8, 256))  # a small table needs enough steps to be learnt
    if min(rows, size) < world_size():
        raise UserError(
            "A batch has fewer rows than there are processes.", "Raise --batch-size, or start fewer."
        )
    random = np.random.default_rng(seed)
    if sampling is None:
        order = random.permutation(rows)
    else:
        chances = sampling.double().cpu().numpy()
        order = random.choice(rows, rows, p=chances / chances.sum())
    if lengths is not None:
        # Rows of like length go together, to spare padding.
        pools = np.arange(rows) // (size * BATCHES_SORTED_TOGETHER)
        order = order[np.lexsort((lengths[order], pools))]
    # A last batch too small for batch norm joins the one before it.
    batches = np.split(order, range(size, rows - 2 * world_size() + 1, size))
    return batches if lengths is None else [batches[index] for index in random.permutation(len(batches))]


def make_optimizer(model: nn.Module, train: TrainSettings) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if train.optimizer == "sgd":
        return torch.optim.SGD(
            parameters, train.lr, train.momentum, weight_decay=train.weight_decay, fused=True
        )
    if train.optimizer == "adam":
        return torch.optim.Adam(parameters, train.lr, weight_decay=train.weight_decay, fused=True)
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": train.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},  # biases and norms
    ]
    return torch.optim.AdamW(groups, train.lr, fused=True)


def rate_factor(train: TrainSettings, step: int, steps_per_epoch: int) -> float:
    done = step / (steps_per_epoch * train.epochs)
    return {
        "constant": 1.0,
        "cosine": (1 + math.cos(math.pi * done)) / 2,
        "linear": 1 - done,
        "exponential": train.lr_decay ** (step // steps_per_epoch),
    }[train.schedule]
