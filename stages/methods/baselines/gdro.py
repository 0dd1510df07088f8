"""Group DRO (Sagawa et al., 2020): weight moves to the groups with the largest losses.

Its three remedies for overfitting are parameters: `decay`, `step` (early stopping) and `adjustment`.
"""

from dataclasses import replace

import torch
from torch import nn

from brdro_pipe.configs.settings import Grid
from brdro_pipe.stages.methods.baselines._balance import training_groups
from brdro_pipe.stages.methods.grids import Defaults, columns, one_trial, second_phase
from brdro_pipe.stages.methods.minibatch import Settings, sweep
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.registry import Live, Method
from brdro_pipe.stages.methods.weighter import Batch, Weighter

DEFAULTS = {"step_size": (0.01, 0.1, 0.5), "adjustment": (0, 2, 4), "decay": (0.0003, 0.003, 0.03, 0.1, 0.3)}
LIVE_DEFAULTS = {"step_size": 0.01, "adjustment": 0}


class GroupDro(Weighter):
    def __init__(self, settings: Settings, groups: torch.Tensor) -> None:
        super().__init__()
        _, groups, sizes = groups.unique(return_inverse=True, return_counts=True)
        self.sampling = 1 / sizes[groups]
        self.groups = nn.Buffer(groups, persistent=False)
        self.step_size = nn.Buffer(settings["step_size"].view(-1, 1), persistent=False)
        adjustment = settings["adjustment"].to(sizes.device).view(-1, 1)
        self.allowance = nn.Buffer(adjustment / sizes.sqrt(), persistent=False)
        self.log_shares = nn.Buffer(torch.zeros_like(self.allowance).log_softmax(1))

    def forward(self, batch: Batch) -> torch.Tensor:
        groups, ones = self.groups[batch.rows], torch.ones_like(batch.losses[0])
        counts = ones.new_zeros(self.log_shares.shape[1]).index_add_(0, groups, ones)[groups]
        risks = self.allowance.index_add(1, groups, batch.losses / counts)
        self.log_shares.copy_((self.log_shares + self.step_size * risks).log_softmax(1))
        return self.log_shares.exp().index_select(1, groups) / counts


def fit(problem: Problem, grid: Grid) -> Outcome:
    groups = training_groups(problem.train_groups)
    outcome = sweep(problem, DEFAULTS, grid, lambda settings: GroupDro(settings, groups))
    return replace(outcome, groups_used="training")


def live(run: Live) -> Weighter:
    return GroupDro(columns([one_trial(LIVE_DEFAULTS, run.params)]), training_groups(run.groups))


def sweep_found(
    problem: Problem, defaults: Defaults, grid: Grid, groups: torch.Tensor, val_groups: torch.Tensor
) -> Outcome:
    """The second phase of a method that finds its own groups."""
    outcome = sweep(problem, defaults, grid, lambda settings: GroupDro(settings, groups), val_groups)
    return replace(outcome, arrays={"found_group": groups, "val_found_group": val_groups})


def live_on_found(run: Live) -> Weighter:
    return GroupDro(columns([second_phase(LIVE_DEFAULTS, run.params)]), run.arrays["found_group"])


METHOD = Method(fit, live, needs_groups="training")
