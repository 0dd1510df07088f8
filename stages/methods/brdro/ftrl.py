"""The constrained CVaR of Equation 6, solved as in Theorem 5.4.

The learner plays a head and a threshold eta by gradient descent, which has no regret. The adversary
follows the regularised leader over a finite family of simple groups.
"""

import math

import torch
from torch import nn

from brdro_pipe.configs.settings import AdversarySettings
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.brdro.class_layers import class_members
from brdro_pipe.stages.methods.brdro.online import play
from brdro_pipe.stages.methods.brdro.players import Player
from brdro_pipe.stages.methods.minibatch import Settings
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.weighter import Batch

DEFAULTS = {
    "beta": (0.001, 0.01, 0.1),
    "lr": (4.0,),
    "top_fraction": (0.05, 0.1, 0.2, 0.4),
    "decay": (0.001, 0.01),
    "head_lr": (0.5,),
    "step": (128, 384, 1024),
}
COMPONENTS = 16
TAILS = (0.03, 0.06, 0.125, 0.25, 0.5)
LARGEST_ETA = 5.0


def sweep_ftrl(problem: Problem, settings: AdversarySettings) -> Outcome:
    cuts = tail_cuts(projected(problem).train, problem.train_labels, problem.classes)
    return play(problem, settings, DEFAULTS, lambda values: Leader(values, cuts))


def tail_cuts(rows: torch.Tensor, labels: torch.Tensor, classes: int) -> torch.Tensor:
    """[classes, directions, tails]: where each tail of a class starts, up and down each leading component."""
    directions = _both_ways(rows, min(COMPONENTS, rows.shape[1]))
    cuts = rows.new_zeros(classes, directions.shape[1], len(TAILS))
    for label in labels.unique():
        ordered = directions[labels == label].sort(0, descending=True).values
        cuts[label] = ordered[[int(tail * len(ordered)) for tail in TAILS]].T
    return cuts


def _both_ways(rows: torch.Tensor, components: int) -> torch.Tensor:
    return torch.cat([rows[:, :components], -rows[:, :components]], 1)


class Leader(Player):
    """Picks one group in each class, at random: a tail, the whole class, or no row.

    The payoff is mean((loss - eta) * weight) / top_fraction + eta, less β times the divergence of the
    adversary's chances from uniform ones. The regulariser is negative entropy, so the chances are a softmax.
    """

    def __init__(self, settings: Settings, cuts: torch.Tensor) -> None:
        super().__init__()
        self.beta = nn.Buffer(settings["beta"].view(-1, 1, 1), persistent=False)
        self.lr = nn.Buffer(settings["lr"].view(-1, 1, 1), persistent=False)
        self.alpha = nn.Buffer(settings["top_fraction"].view(-1, 1), persistent=False)
        self.cuts = nn.Buffer(cuts)
        self.payoffs = nn.Buffer(torch.zeros(len(self.beta), len(cuts), cuts[0].numel() + 2))
        self.mean_chances = nn.Buffer(self.payoffs.clone())
        self.eta = nn.Buffer(torch.full_like(self.alpha, min(LARGEST_ETA, math.log(len(cuts)))))
        self.mean_eta = nn.Buffer(self.eta.clone())
        self.steps = nn.Buffer(torch.zeros(()))

    def groups(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """[rows, groups]: 1 where the row is in that group of its own class."""
        tails = _both_ways(features, self.cuts.shape[1] // 2).unsqueeze(2) > self.cuts[labels]
        whole, none = features.new_ones(len(labels), 1), features.new_zeros(len(labels), 1)
        return torch.cat([tails.flatten(1), whole, none], 1)

    def forward(self, batch: Batch) -> torch.Tensor:
        groups = self.groups(batch.features, batch.labels)
        members = class_members(batch.labels, len(self.cuts))
        self.steps.add_(1)
        temperature = (self.steps / math.log(groups.shape[1])).sqrt() / self.lr + self.beta * self.steps
        chances = (self.payoffs / temperature).softmax(2)
        self.mean_chances.lerp_(chances, 1 / self.steps)
        self.mean_eta.lerp_(self.eta, 1 / self.steps)

        scale = 1 / (self.alpha * len(batch.labels))
        weights = ((chances @ groups.T) * members).sum(1) * scale
        self.payoffs.add_((((batch.losses - self.eta) * scale).unsqueeze(1) * members) @ groups)
        slope = 1 - weights.sum(1, keepdim=True)
        self.eta.sub_(slope * self.alpha / self.steps.sqrt()).clamp_(0, LARGEST_ETA)
        return weights

    def scores(self, features: torch.Tensor, labels: torch.Tensor, trial: int) -> torch.Tensor:
        return (self.mean_chances[trial][labels] * self.groups(features, labels)).sum(1).logit(1e-6)

    def bits(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        chances = self.mean_chances
        return chances.xlogy(chances * chances.shape[2]).sum((1, 2)).clamp(min=0) / math.log(2)
