"""BPA (Seo et al., 2022): clusters of features, weighted by their mean loss over their size."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from brdro_pipe.configs.settings import Grid
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.grids import columns, first_phase, second_phase
from brdro_pipe.stages.methods.minibatch import Settings, sweep
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.registry import Live, Method
from brdro_pipe.stages.methods.weighter import Batch, Weighter

DEFAULTS = {"step_size": (0, 0.05, 0.2), "decay": (0.0003, 0.003, 0.03, 0.1, 0.3), "head_lr": (0.5, 2.0)}
COMPONENTS = 128  # that clusters are found in


class Bpa(Weighter):
    def __init__(self, settings: Settings, clusters: torch.Tensor) -> None:
        super().__init__()
        _, clusters, sizes = clusters.unique(return_inverse=True, return_counts=True)
        self.step_size = nn.Buffer(settings["step_size"].view(-1, 1), persistent=False)
        self.clusters = nn.Buffer(clusters, persistent=False)
        self.sizes = nn.Buffer(sizes.float(), persistent=False)
        # Each row's latest loss, and their sums by cluster. Rows not yet seen count as 1.
        self.latest = nn.Buffer(torch.ones(len(self.step_size), len(clusters)))
        self.totals = nn.Buffer(sizes.double().repeat(len(self.step_size), 1))

    def forward(self, batch: Batch) -> torch.Tensor:
        clusters = self.clusters[batch.rows]
        importance = (self.totals.float().clamp(min=1e-8) / self.sizes.square()).index_select(1, clusters)
        importance /= importance.mean(1, keepdim=True)

        before = self.latest.index_select(1, batch.rows)
        change = self.latest.index_copy_(1, batch.rows, batch.losses).index_select(1, batch.rows) - before
        repeats = (batch.rows.unsqueeze(1) == batch.rows).sum(1)
        self.totals.index_add_(1, clusters, (change / repeats).double())
        return (importance.log() + self.step_size * importance).softmax(1)


def fit(problem: Problem, grid: Grid) -> Outcome:
    from sklearn.cluster import KMeans

    from brdro_pipe.stages.methods.baselines._clusters import cluster_classes

    counts, rest = first_phase("clusters", [8], grid)
    directions = nn.functional.normalize(projected(problem).train[:, :COMPONENTS])

    def sweep_clusters(count: int) -> Outcome:
        def k_means(points: np.ndarray) -> Any:
            return KMeans(min(count, len(points)), n_init=1, random_state=problem.seed).fit(points)

        [clusters] = cluster_classes([(directions, problem.train_labels)], k_means, problem.seed)
        defaults = {"clusters": [count], **DEFAULTS}
        outcome = sweep(problem, defaults, rest, lambda settings: Bpa(settings, clusters))
        return replace(outcome, arrays={"found_group": clusters})

    outcomes = [sweep_clusters(int(count)) for count in counts]
    best = max(outcomes, key=lambda outcome: max(trial["score"] for trial in outcome.trials))
    return replace(best, trials=[trial for outcome in outcomes for trial in outcome.trials])


def live(run: Live) -> Weighter:
    return Bpa(columns([second_phase({"step_size": 0.05}, run.params)]), run.arrays["found_group"])


METHOD = Method(fit, live, two_phase=True)
