"""CVaR DRO (Levy et al., 2020): each batch's largest losses take all the weight."""

from dataclasses import replace

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from brdro_pipe.configs.settings import Grid
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.grids import columns, one_trial
from brdro_pipe.stages.methods.minibatch import Settings, train_all
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.registry import Live, Method
from brdro_pipe.stages.methods.selection import select_head
from brdro_pipe.stages.methods.weighter import Batch, Weighter

DEFAULTS = {"alpha": (0.02, 0.05, 0.1, 0.2, 0.5), "head_lr": (0.3, 2.0)}


def top_weights(losses: torch.Tensor, alpha: torch.Tensor | float) -> torch.Tensor:
    """Equal weights on the top `alpha` of the last axis; the row at the edge takes what is left."""
    room = alpha * losses.shape[-1]
    by_rank = (room - torch.arange(losses.shape[-1], device=losses.device)).clamp(0, 1) / room
    return torch.empty_like(losses).scatter_(-1, losses.argsort(descending=True), by_rank)


class Cvar(Weighter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.alpha = nn.Buffer(settings["alpha"].view(-1, 1), persistent=False)

    def forward(self, batch: Batch) -> torch.Tensor:
        return top_weights(batch.losses, self.alpha)


def fit(problem: Problem, grid: Grid) -> Outcome:
    heads, trials = train_all(problem, DEFAULTS, grid, Cvar)
    outcome, shares = select_head(problem, heads, trials)
    # The losses that training met: the selected head's offsets would reorder them.
    logits = heads[shares.argmax()[None]].logits(projected(problem).train)[0]
    losses = cross_entropy(logits, problem.train_labels, reduction="none")
    return replace(outcome, arrays={"weight": top_weights(losses, outcome.params["alpha"])})


def live(run: Live) -> Weighter:
    return Cvar(columns([one_trial({"alpha": 0.2}, run.params)]))


METHOD = Method(fit, live)
