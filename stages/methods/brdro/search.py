"""Fits heads to the adversary's weights, and spends most of the work on its most promising groupings."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import torch

from brdro_pipe.configs.settings import Grid
from brdro_pipe.stages.methods.heads import Heads, class_balanced, fit_heads, trial_slices
from brdro_pipe.stages.methods.judge import Judge, Verdicts
from brdro_pipe.stages.methods.problem import Problem
from brdro_pipe.stages.methods.selection import judge_heads
from brdro_pipe.stages.methods.trust import restrain

FINALISTS = 3
HURDLE = 0.15  # in units of the judge's luck: what a repair must gain over class-balanced training


class Trial(NamedTuple):
    grouping: int
    share: float
    decay: float


@dataclass(frozen=True)
class Training:
    """Some training rows. `hard` is always [groupings, rows]: their probabilities of the hard side."""

    rows: torch.Tensor
    labels: torch.Tensor
    classes: int
    trust: torch.Tensor
    noisy: bool

    def subset(self, positions: torch.Tensor) -> "Training":
        return replace(
            self, rows=self.rows[positions], labels=self.labels[positions], trust=self.trust[positions]
        )

    def weights(self, hard: torch.Tensor, trials: list[Trial]) -> torch.Tensor:
        """[trials, rows]. Classes count equally; in each, `share` goes to the hard side, the rest to all."""
        grouping, share, _ = self.rows.new_tensor(trials).T
        # One row's worth is spread over each class, so that a side with no rows takes no weight to itself.
        floor = 1 / self.labels.bincount()[self.labels]
        sides = class_balanced(self.trust * (hard[grouping.long()] + floor), self.labels, self.classes)
        weights = class_balanced(self.trust, self.labels, self.classes).lerp(sides, share[:, None])
        return restrain(weights, self.trust, self.labels, self.classes) if self.noisy else weights

    def fit(self, hard: torch.Tensor, trials: list[Trial], start: Heads | None = None) -> Heads:
        parts = []
        for part in trial_slices(len(trials), len(self.rows)):
            decays, begun = [trial.decay for trial in trials[part]], None if start is None else start[part]
            weights = self.weights(hard, trials[part])
            parts.append(fit_heads(self.rows, self.labels, self.classes, weights, decays, begun, 1e-3))
        return Heads.joined(parts)


def judge_trials(problem: Problem, judge: Judge, heads: Heads, trials: list[Trial]) -> Verdicts:
    """Repairs far outnumber class-balanced trials, so without a hurdle one of them would win by luck."""
    verdicts = judge_heads(problem, judge, heads)
    repairs = verdicts.score.new_tensor([trial.share > 0 for trial in trials])
    return replace(verdicts, score=verdicts.score - HURDLE * judge.luck * repairs)


def screen(
    training: Training, hard: torch.Tensor, grid: Grid, likely_decay: float
) -> tuple[list[Trial], Heads]:
    """A few heads for each grouping in turn."""
    decay = min(grid["decay"], key=lambda value: abs(math.log(value / likely_decay)))
    shares = grid["share"][1::2] or grid["share"]
    trials = [Trial(grouping, share, decay) for grouping, share in product(range(len(hard)), shares)]
    return trials, training.fit(hard, trials)


def search(
    problem: Problem,
    judge: Judge,
    training: Training,
    hard: torch.Tensor,
    grid: Grid,
    screening: list[Trial],
    heads: Heads,
    likeliest: int,
) -> tuple[list[Trial], Heads, Verdicts]:
    """Gives the groupings that did best in the screening the whole grid.

    Class-balanced training, with a share of 0, always competes. It reports the `likeliest` grouping.
    """
    verdicts = judge_trials(problem, judge, heads, screening)
    merit = verdicts.score.view(len(hard), -1).amax(1)
    finalists = merit.argsort(descending=True, stable=True)[:FINALISTS].tolist()
    wanted = [(likeliest, 0.0), *product(finalists, grid["share"])]
    further = [Trial(grouping, share, each) for (grouping, share), each in product(wanted, grid["decay"])]
    further = [trial for trial in further if trial not in screening]
    more = training.fit(hard, further)
    verdicts = Verdicts.joined([verdicts, judge_trials(problem, judge, more, further)])
    return screening + further, Heads.joined([heads, more]), verdicts
