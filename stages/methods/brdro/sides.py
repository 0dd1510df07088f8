"""Parts each class into two sides along the adversary's scores. Everything is stacked: [games, ...]."""

from dataclasses import dataclass

import torch
from torch.nn.functional import logsigmoid, one_hot

SHARPNESS = 5.0  # of a held boundary, in logits for each standard deviation of the scores
LEAST = 0.005  # of its class, that either side of a free boundary holds
MIXTURE_STEPS = 3
MEMBER_NATS = 3.5  # the most evidence that one row gives, so that a few far outliers are not a group


class ByClass:
    """Weighted statistics of values [games, rows] within each class."""

    def __init__(self, labels: torch.Tensor, classes: int, weights: torch.Tensor) -> None:
        members = one_hot(labels, classes) * weights[:, None]
        self.labels, self.totals = labels, members.sum(0)
        self._averaging = members / self.totals.clamp(min=1e-12)
        self._shares = self._averaging.sum(1)

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        return values @ self._averaging

    def centred(self, values: torch.Tensor) -> torch.Tensor:
        return values - of_class(self.mean(values), self.labels)

    def spread(self, centred: torch.Tensor) -> torch.Tensor:
        return self.mean(centred.square()).sqrt().clamp(min=1e-12)

    def top_cut(self, values: torch.Tensor, fraction: torch.Tensor) -> torch.Tensor:
        """[games, classes]: the value that `fraction` [games] of each class lies above."""
        order = (64 * self.labels - values.clamp(-30, 30).double()).argsort(dim=1, stable=True)
        # Each class that has rows fills one unit of the running total.
        present = (self.totals > 0).float()
        wanted = present.cumsum(0) - present + fraction[:, None].clamp(max=0.999)
        places = torch.searchsorted(self._shares[order].cumsum(1), wanted)
        return values.gather(1, order.gather(1, places.clamp(max=len(self.labels) - 1)))


@dataclass(frozen=True)
class Boundary:
    """A row is on the hard side with probability sigmoid(slope * score + shift). Each is [games, classes]."""

    slope: torch.Tensor
    shift: torch.Tensor

    def hard(self, scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = torch.addcmul(of_class(self.shift, labels), of_class(self.slope, labels), scores)
        return logits.clamp_(-30, 30).sigmoid_()


def of_class(values: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """[games, classes] -> [games, rows]"""
    return values.gather(1, labels.expand(len(values), -1))


def held_boundary(by_class: ByClass, scores: torch.Tensor, fraction: torch.Tensor) -> Boundary:
    """The hard side is the top `fraction` of each class."""
    cut = by_class.top_cut(scores, fraction)
    return Boundary(torch.full_like(cut, SHARPNESS), -SHARPNESS * cut)


def free_boundary(by_class: ByClass, scores: torch.Tensor, hard: torch.Tensor) -> Boundary:
    """The sides are two Gaussians of one variance, fitted to standardised scores by EM from `hard`."""
    return _fit_mixture(by_class, scores, hard)[0]


def separation(by_class: ByClass, scores: torch.Tensor, hard: torch.Tensor) -> torch.Tensor:
    """[games]: the nats a row by which two sides describe the scores better than one Gaussian does."""
    scores = by_class.centred(scores)
    scores = scores / of_class(by_class.spread(scores), by_class.labels)
    boundary, size, low, variance = _fit_mixture(by_class, scores, hard)
    easy = (1 - size).log() - (variance.log() + (1 + low.square()) / variance - 1) / 2
    logits = of_class(boundary.slope, by_class.labels) * scores + of_class(boundary.shift, by_class.labels)
    gains = easy - by_class.mean(logsigmoid(-logits))
    gains = gains.minimum(MEMBER_NATS * by_class.mean(logits.sigmoid())) * by_class.totals
    # A class pays for the mixture's two further parameters, as in the Bayesian information criterion.
    gains = (gains - by_class.totals.clamp(min=1).log()).clamp(min=0)
    return (gains * (by_class.mean(scores.square()) > 0.5)).sum(1) / by_class.totals.sum()


def _fit_mixture(
    by_class: ByClass, scores: torch.Tensor, hard: torch.Tensor
) -> tuple[Boundary, torch.Tensor, torch.Tensor, torch.Tensor]:
    """The boundary, the hard side's size, the easy side's mean, and the variance of both."""
    for step in range(MIXTURE_STEPS):
        size = by_class.mean(hard).clamp(LEAST, 1 - LEAST)
        high = (by_class.mean(hard * scores) / size).clamp(min=0)
        low = -high * size / (1 - size)
        variance = (1 + high * low).clamp(min=0.01)
        slope = (high - low) / variance
        boundary = Boundary(slope, size.logit() - slope * (high + low) / 2)
        if step < MIXTURE_STEPS - 1:
            hard = boundary.hard(scores, by_class.labels)
    return boundary, size, low, variance
