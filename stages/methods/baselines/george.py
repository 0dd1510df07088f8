"""George (Sohoni et al., 2020): Group DRO on clusters of a plain model's margins."""

from typing import Any

import numpy as np
import torch

from brdro_pipe.configs.settings import Grid
from brdro_pipe.stages.methods.baselines.gdro import DEFAULTS, live_on_found, sweep_found
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.grids import first_phase
from brdro_pipe.stages.methods.heads import fit_heads
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.registry import Method

FIRST_DECAY = 0.03  # strong, as in the published recipe: the first model must underfit
SILHOUETTE_ROWS = 1_000


def fit(problem: Problem, grid: Grid) -> Outcome:
    from brdro_pipe.stages.methods.baselines._clusters import cluster_classes

    counts, rest = first_phase("clusters", range(2, 11), grid)
    space, labels = projected(problem), problem.train_labels
    first = fit_heads(space.train, labels, problem.classes, space.train.new_ones(1, len(labels)), FIRST_DECAY)
    splits = [
        (_margins(first.logits(rows)[0], own), own)
        for rows, own in ((space.train, labels), (space.val, problem.val_labels))
    ]
    groups, val_groups = cluster_classes(
        splits, lambda points: _mixture(points, counts, problem.seed), problem.seed
    )
    return sweep_found(problem, DEFAULTS, rest, groups, val_groups)


def _margins(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """[rows, 1]. With two classes this is the projection on the difference of the head's rows."""
    others = logits.scatter(1, labels[:, None], -torch.inf).logsumexp(1, keepdim=True).nan_to_num(neginf=0)
    return logits.gather(1, labels[:, None]).double() - others


def _mixture(points: np.ndarray, counts: list[float], seed: int) -> Any:
    """The Gaussian mixture with the best silhouette, each cluster counting equally."""
    from sklearn.metrics import silhouette_samples
    from sklearn.mixture import GaussianMixture

    best, best_score, judged = None, -np.inf, points[:SILHOUETTE_ROWS]
    distances = np.abs(judged - judged.T)
    for count in counts:
        if not 1 < count < len(np.unique(judged)):
            continue
        model = GaussianMixture(
            int(count), covariance_type="spherical", init_params="k-means++", random_state=seed
        )
        ids = np.unique(model.fit(points).predict(judged), return_inverse=True)[1]
        if ids.any():
            widths = silhouette_samples(distances, ids, metric="precomputed")
            score = (np.bincount(ids, widths) / np.bincount(ids)).mean()
            if score > best_score:
                best, best_score = model, score
    return best


METHOD = Method(fit, live_on_found, two_phase=True)
