"""Weighted cross-entropy of logits [trials, columns, rows] under shares [trials, 1, rows]."""

from typing import NamedTuple, Protocol

import torch


class Derivatives(NamedTuple):
    value: torch.Tensor  # [trials, 1, 1]
    slope: torch.Tensor  # in each logit
    bend: torch.Tensor  # the second derivative in each logit


class Loss(Protocol):
    def at(self, logits: torch.Tensor, shares: torch.Tensor) -> Derivatives: ...

    def curvature(self, bend: torch.Tensor, along: torch.Tensor) -> torch.Tensor:
        """[trials, 1, 1]: the second derivative as the logits move `along`, or near it."""


class BinaryLoss:
    """One column: the second class's logit less the first's."""

    def __init__(self, labels: torch.Tensor) -> None:
        self.signs = 2.0 * labels - 1

    def at(self, logits: torch.Tensor, shares: torch.Tensor) -> Derivatives:
        margins = logits * self.signs
        # The clamp keeps the sigmoid off zero. Past it, the logarithm is the margin itself.
        right = margins.clamp(-40, 40).sigmoid_()
        value = -torch.minimum(right.log(), margins, out=margins).mul_(shares).sum(2, keepdim=True)
        wrong = torch.addcmul(shares, shares, right, value=-1, out=margins)
        bend = right.mul_(wrong)
        return Derivatives(value, wrong.mul_(-self.signs), bend)

    def curvature(self, bend: torch.Tensor, along: torch.Tensor) -> torch.Tensor:
        return (bend * along).mul_(along).sum(2, keepdim=True)


class SoftmaxLoss:
    def __init__(self, labels: torch.Tensor) -> None:
        self.labels = labels

    def at(self, logits: torch.Tensor, shares: torch.Tensor) -> Derivatives:
        own = self.labels.expand(len(logits), 1, -1)
        shifted = logits - logits.amax(1, keepdim=True)
        right = shifted.gather(1, own)
        odds = shifted.clamp_(min=-30).exp_()  # smaller values would be slow denormals
        total = odds.sum(1, keepdim=True)
        value = ((total.log() - right) * shares).sum(2, keepdim=True)
        slope = odds.div_(total) * shares
        bend = torch.addcmul(slope, slope, odds, value=-1, out=odds)
        return Derivatives(value, slope.scatter_add_(1, own, -shares), bend)

    def curvature(self, bend: torch.Tensor, along: torch.Tensor) -> torch.Tensor:
        # Exact for a row in doubt between two classes, as most that bend at all are.
        pull = bend * along
        shift = pull.sum(1, keepdim=True).square_() / bend.sum(1, keepdim=True).clamp_(min=1e-30)
        return 2 * (pull.mul_(along).sum(1, keepdim=True) - shift).sum(2, keepdim=True)
