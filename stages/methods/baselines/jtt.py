"""JTT (Liu et al., 2021): train once, then again with the first model's mistakes repeated.

The first model must underfit. On the cache a strong `first_decay` stands in for stopping it early.
"""

from dataclasses import replace

import torch

from brdro_pipe.configs.settings import Grid
from brdro_pipe.stages.methods.baselines._fixed import fit_fixed, sweep_fixed, unweighted
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.grids import Trial, expand
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.registry import Live, Method
from brdro_pipe.stages.methods.weighter import Resampler, Weighter

DEFAULTS = {
    "first_decay": (0.003, 0.01, 0.03, 0.1, 0.3, 1.0),
    "upweight": (2, 5, 10, 20, 50, 100, 200),
    "decay": (0.001, 0.003, 0.01, 0.03, 0.1, 0.3),
}


def fit(problem: Problem, grid: Grid) -> Outcome:
    trials = expand(DEFAULTS, grid)
    decays = sorted({trial["first_decay"] for trial in trials})
    first = fit_fixed(problem, [{"decay": decay} for decay in decays], unweighted(problem))
    rows = projected(problem).train
    errors = {
        decay: first[position : position + 1].logits(rows)[0].argmax(1) != problem.train_labels
        for position, decay in enumerate(decays)
    }

    def weights_of(trial: Trial) -> torch.Tensor:
        return 1 + (trial["upweight"] - 1.0) * errors[trial["first_decay"]]

    with_errors = {decay for decay in decays if errors[decay].any()}
    useful = [trial for trial in trials if trial["first_decay"] in with_errors]
    outcome = sweep_fixed(problem, useful or trials, weights_of)
    chosen = errors[outcome.params["first_decay"]]
    empty = (
        "JTT's error set is empty: its first model gets every training row right, so no row is upweighted. "
        "Raise first_decay, or use an earlier snapshot."
    )
    return replace(
        outcome,
        arrays=outcome.arrays | {"found_group": 2 * problem.train_labels + chosen},
        facts={"error_set": int(chosen.sum())},
        notes=[] if useful else [empty],
    )


def live(run: Live) -> Weighter:
    return Resampler(run.arrays["weight"])


METHOD = Method(fit, live, two_phase=True)
