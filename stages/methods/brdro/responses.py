"""Each kind of adversary's best response in closed form, and the bits that it spends."""

import math

import torch
from torch.nn.functional import one_hot

from brdro_pipe.configs.settings import Kind

BETAS = (0.03, 0.1, 0.3)
BIT_PRICE = 0.03  # at beta = 1, relative to what the bottleneck's best component explains
# Beta is in units of the largest variance, or of STEEPEST times that of this rank if that is less. A small
# network's features collapse onto the class, and would leave a shortcut below every beta.
TYPICAL_RANK, STEEPEST = 10, 4.0
LANDMARKS = 1024  # up to this many rows the kernel is exact; past it, this is Nyström's method


class Adversary:
    """Learns, for each class, a linear measure of how far a row is from that class's usual context.

    Inputs are centred within their class, so the label itself tells the adversary nothing. Two classes
    share one direction, with opposite signs.
    """

    def __init__(
        self,
        kind: Kind,
        rows: torch.Tensor,
        labels: torch.Tensor,
        trust: torch.Tensor,
        reference_logits: torch.Tensor,
        generator: torch.Generator,
    ) -> None:
        self.kind, self.labels = kind, labels
        self.encode = _Kernel(rows, generator) if kind == "kernel" else torch.nn.Identity()
        own = one_hot(labels, reference_logits.shape[1]).float()
        self.binary = own.shape[1] == 2
        totals = (trust @ own).clamp(min=1e-12)
        inputs = self.encode(rows)
        self.width: int = inputs.shape[1]
        self.means = (own.T * trust) @ inputs / totals[:, None]
        self.centred = inputs - self.means[labels]
        # Halfway between counting rows and counting classes: a small class has a say, but less evidence.
        shares = trust / totals.sqrt()[labels]
        self.shares = shares / shares.sum()
        variances, axes = torch.linalg.eigh(((self.centred.T * self.shares) @ self.centred).double())
        unit = (
            (STEEPEST * variances[-TYPICAL_RANK:][0])
            .clamp(1e-4 * variances[-1], variances[-1])
            .clamp(min=1e-12)
        )
        self.variances, self.axes = (variances / unit).clamp(min=1e-6).float(), (axes / unit.sqrt()).float()
        # A row that is out of place in its class is at home in the classes that it is mistaken for.
        lessons = own - (reference_logits - 1e6 * own).softmax(1)
        self.lessons = (lessons[:, 1:] if self.binary else lessons).T * self.shares

    def respond(
        self, targets: torch.Tensor, beta: torch.Tensor, components: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """From targets [games, rows], centred by class: weights [games, columns, inputs] and bits [games].

        Each game sees the principal `components` [games, 2] from its first to its last. The largest is 1.
        """
        targets = targets / (targets.square() @ self.shares).sqrt().clamp(min=1e-12)[:, None]
        moments = (targets[:, None] * self.lessons) @ self.centred @ self.axes
        ranks = torch.arange(self.width, 0, -1, device=moments.device)
        moments *= (components[:, None, :1] <= ranks) & (ranks <= components[:, None, 1:])
        weight, nats = RESPONSES[self.kind](moments, self.variances, beta[:, None, None])
        return weight @ self.axes.T, nats.sum((1, 2)) / math.log(2)

    def training_scores(self, weight: torch.Tensor) -> torch.Tensor:
        return self._relative(weight @ self.centred.T, self.labels)

    def scores(self, weight: torch.Tensor, rows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """[games, rows]"""
        return self._relative(weight @ (self.encode(rows) - self.means[labels]).T, labels)

    def _relative(self, distances: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """How much further a row is from its own class's context than from the average class's."""
        if self.binary:
            return distances[:, 0] * (2 * labels - 1)
        return distances.gather(1, labels.expand(len(distances), 1, -1))[:, 0] - distances.mean(1)


class _Kernel:
    """Features whose inner products give a Gaussian kernel as wide as the rows' spread."""

    def __init__(self, rows: torch.Tensor, generator: torch.Generator) -> None:
        self.landmarks = rows[torch.randperm(len(rows), generator=generator)[:LANDMARKS].to(rows.device)]
        self.width = 4 * rows.var(0, correction=0).sum().clamp(min=1e-12)
        values, vectors = torch.linalg.eigh(self._similarity(self.landmarks).double())
        self.whiten = (vectors / values.clamp(min=1e-3).sqrt()).float()

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        return self._similarity(rows) @ self.whiten

    def _similarity(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.cdist(rows, self.landmarks).square_().div_(-self.width).clamp_(min=-30).exp_()


# Each takes the target's covariance with every principal component, their variances and beta, and gives
# every component's weight and its KL divergence from the prior.
Response = tuple[torch.Tensor, torch.Tensor]


def _ridge(moments: torch.Tensor, variances: torch.Tensor, beta: torch.Tensor) -> Response:
    weight = moments / (variances + beta)
    return weight, weight.square() / 2


def _lasso(moments: torch.Tensor, variances: torch.Tensor, beta: torch.Tensor) -> Response:
    size = (moments.abs() - beta * moments.abs().amax((1, 2), keepdim=True)).clamp(min=0) / variances
    return moments.sign() * size, size + (-size).expm1()


def _bottleneck(moments: torch.Tensor, variances: torch.Tensor, beta: torch.Tensor) -> Response:
    """Each component is read through noise of variance beta, and gets a channel if it is worth its price."""
    explained = moments.square() / (variances + beta)
    price = (BIT_PRICE * beta * explained.amax((1, 2), keepdim=True)).clamp(min=1e-20)
    worth = (explained / price).clamp(min=1)
    return moments / (variances + beta) * (1 - 1 / worth), worth.log() / 2


RESPONSES = {"l2": _ridge, "kernel": _ridge, "l1": _lasso, "vib": _bottleneck}
