"""DFR (Kirichenko et al., 2023): a new head, fitted on validation rows with their groups balanced.

Weighting stands in for averaging over balanced subsamples, and the penalty is the L2 of the other methods.
"""

import numpy as np
import torch

from brdro_pipe.configs.errors import Lacking
from brdro_pipe.configs.settings import Grid
from brdro_pipe.stages.methods.baselines._folds import FOLDS, random_folds
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.grids import expand
from brdro_pipe.stages.methods.heads import DECAYS, fit_heads
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.registry import Method
from brdro_pipe.stages.methods.selection import choose

LEAST_LOGIT = -30.0


def fit(problem: Problem, grid: Grid) -> Outcome:
    groups, labels = problem.val_groups, problem.val_labels
    if groups is None or not groups.members.nnz:
        raise Lacking("DFR is fitted on the attributes of validation rows, and has none to use.")
    trials = expand({"decay": DECAYS}, grid)
    decays, space = [trial["decay"] for trial in trials], projected(problem)
    weights = torch.from_numpy(groups.members.T @ (1 / np.maximum(groups.sizes, 1))).to(space.val)

    # Each validation row is judged by heads that were fitted without it.
    folds = random_folds(2 * labels + (weights > 0), problem.seed)
    unseen = space.val.new_zeros(len(trials), len(labels), problem.classes)
    for fold in folds.unique().tolist():
        held = folds == fold
        others = weights.masked_fill(held, 0).expand(len(trials), -1)
        heads = fit_heads(space.val, labels, problem.classes, others, decays, tolerance=1e-3)
        # A class that only some folds lack would otherwise swamp the spread of the logits.
        unseen[:, held] = heads.logits(space.val[held]).clamp(min=LEAST_LOGIT)
        problem.report_progress(fold + 1, FOLDS)

    choice = choose(unseen, labels, groups, problem.selection)
    offsets = choice.offsets[choice.best]
    final = fit_heads(space.val, labels, problem.classes, weights[None], decays[choice.best])
    return Outcome(
        space.basis.fold(final.weight[0], final.bias[0] + offsets),
        trials[choice.best],
        "validation",
        [trial | scores for trial, scores in zip(trials, choice.scores, strict=True)],
        arrays={"val_unseen_logits": unseen[choice.best] + offsets},
    )


METHOD = Method(fit, needs_groups="validation")
