"""The one link between a method and a learner: detached losses in, weights out."""

from dataclasses import dataclass

import torch
from torch import nn


@dataclass(frozen=True)
class Batch:
    losses: torch.Tensor  # [learners, batch], detached
    labels: torch.Tensor  # [batch]
    rows: torch.Tensor  # [batch] positions among the training rows
    features: torch.Tensor  # [batch, width], detached float32


class Weighter(nn.Module):
    """Gives weights [learners, batch]; each learner then minimises the sum of its weighted losses.

    All state, that of optimisers and random draws too, is in `state_dict`, so that a run can resume.
    This base class is plain training.
    """

    # A method that trains helper models asks for more. A trial's first learner is its result.
    learners_per_trial = 1
    # [training rows] chances to draw batches by, with replacement. None shuffles.
    sampling: torch.Tensor | None = None

    def forward(self, batch: Batch) -> torch.Tensor:
        return torch.full_like(batch.losses, 1 / len(batch.labels))


class Resampler(Weighter):
    """Replays fixed row weights by drawing rows in proportion, which wastes no step on light rows."""

    def __init__(self, weights: torch.Tensor) -> None:
        super().__init__()
        self.sampling = weights
