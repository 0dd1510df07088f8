"""Methods whose weights are fixed before training, so that each head can be solved to its optimum."""

from collections.abc import Callable
from dataclasses import replace

import torch

from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.grids import Trial
from brdro_pipe.stages.methods.heads import Heads, fit_heads, trial_slices
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.selection import select_head


def fit_fixed(problem: Problem, trials: list[Trial], weights_of: Callable[[Trial], torch.Tensor]) -> Heads:
    rows, heads = projected(problem).train, []
    for part in trial_slices(len(trials), problem.classes * len(rows)):
        weights = torch.stack([weights_of(trial) for trial in trials[part]])
        decays = [trial["decay"] for trial in trials[part]]
        heads.append(fit_heads(rows, problem.train_labels, problem.classes, weights, decays, tolerance=1e-3))
        problem.report_progress(min(part.stop, len(trials)), len(trials))
    return Heads.joined(heads)


def sweep_fixed(
    problem: Problem, trials: list[Trial], weights_of: Callable[[Trial], torch.Tensor]
) -> Outcome:
    outcome, _ = select_head(problem, fit_fixed(problem, trials, weights_of), trials)
    weights = weights_of(outcome.params)
    return replace(outcome, arrays={"weight": weights / weights.sum()})


def unweighted(problem: Problem) -> Callable[[Trial], torch.Tensor]:
    ones = torch.ones(len(problem.train_labels), device=problem.device)
    return lambda trial: ones
