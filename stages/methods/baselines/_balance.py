"""Balancing (Idrissi et al., 2022): classes or groups count equally, by reweighting or by subsampling."""

from collections.abc import Callable
from dataclasses import replace

import torch

from brdro_pipe.configs.errors import Lacking
from brdro_pipe.configs.settings import Grid
from brdro_pipe.stages.methods.baselines._fixed import sweep_fixed
from brdro_pipe.stages.methods.baselines._folds import random_ranks
from brdro_pipe.stages.methods.grids import expand, one_trial
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.registry import Live, Method
from brdro_pipe.stages.methods.weighter import Resampler, Weighter

# The one parameter, so it gets a finer grid than other methods give it.
DECAYS = (0.0001, 0.0003, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.3, 1.0)


def reweighted(cells: torch.Tensor, seed: int) -> torch.Tensor:
    return 1 / cells.bincount()[cells]


def subsampled(cells: torch.Tensor, seed: int) -> torch.Tensor:
    """1 for the rows kept: as many of each cell as the smallest has."""
    sizes = cells.bincount()
    return (random_ranks(cells, seed) < sizes[sizes > 0].min()).float()


def training_groups(groups: torch.Tensor | None) -> torch.Tensor:
    if groups is None:
        raise Lacking("This method needs the attributes of training rows, and none is known.")
    return groups


def balancing(rule: Callable[[torch.Tensor, int], torch.Tensor], by_group: bool) -> Method:
    def fit(problem: Problem, grid: Grid) -> Outcome:
        weights = rule(
            training_groups(problem.train_groups) if by_group else problem.train_labels, problem.seed
        )
        outcome = sweep_fixed(problem, expand({"decay": DECAYS}, grid), lambda trial: weights)
        return replace(outcome, groups_used="training") if by_group else outcome

    def live(run: Live) -> Weighter:
        one_trial({}, run.params)
        return Resampler(rule(training_groups(run.groups) if by_group else run.labels, run.seed))

    return Method(fit, live, needs_groups="training" if by_group else None)
