"""The one rule by which validation rows choose among trials, epochs and saved models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from brdro_pipe.configs.settings import SelectionSettings
from brdro_pipe.stages.evaluation.groups import Groups
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.heads import Heads, trial_slices
from brdro_pipe.stages.methods.judge import FoundGroups, Judge, Verdicts
from brdro_pipe.stages.methods.problem import GroupsUsed, Outcome, Problem

BLENDED = 10
NEAR = 0.012  # a head that scores this much below the best gets 1 / e of its share
# Found groups hold merely hard rows too, which pull the offsets too far, so the worst class has a say.
FOUND_SHARE = 0.35  # among finished models
OWN_GROUPS_SHARE = 0.5  # among the trials of the method that found them


@dataclass(frozen=True)
class Choice:
    best: int
    offsets: torch.Tensor  # [trials, classes], to add to each trial's logits
    scores: list[dict[str, float]]  # each trial's `val_average`, `val_worst_group` and `score`
    groups_used: GroupsUsed


def choose(
    logits: torch.Tensor,
    labels: torch.Tensor,
    groups: Groups | None,
    settings: SelectionSettings,
    found_groups: torch.Tensor | None = None,
) -> Choice:
    """Picks one trial from validation logits [trials, rows, classes].

    Without `groups` it goes by class, and by `found_groups` (an id for each row) if there are any.
    """
    found = [] if found_groups is None else [(FOUND_SHARE, found_groups)]
    judge = Judge(labels, logits.shape[2], groups, settings, found)
    verdicts = _judge_in_parts(judge, len(logits), logits.__getitem__)
    return Choice(int(verdicts.score.argmax()), verdicts.offsets, verdicts.table(), judge.groups_used)


def select_head(
    problem: Problem,
    heads: Heads,
    params: list[dict[str, Any]],
    found_groups: torch.Tensor | None = None,
) -> tuple[Outcome, torch.Tensor]:
    """Makes one head of a sweep's, by averaging the near-best, and gives each trial's share [trials] in it.

    The outcome's `params` are those of the trial with the largest share. With offsets off, that trial's
    head is returned alone and as it was fitted.
    """
    judge = judge_for(problem, [] if found_groups is None else [(OWN_GROUPS_SHARE, found_groups)])
    return blend(problem, judge, heads, params, judge_heads(problem, judge, heads))


def judge_for(problem: Problem, found: Sequence[FoundGroups]) -> Judge:
    return Judge(problem.val_labels, problem.classes, problem.val_groups, problem.selection, found)


def judge_heads(problem: Problem, judge: Judge, heads: Heads) -> Verdicts:
    return _judge_in_parts(judge, len(heads), lambda part: heads[part].logits(projected(problem).val))


def blend(
    problem: Problem, judge: Judge, heads: Heads, params: list[dict[str, Any]], verdicts: Verdicts
) -> tuple[Outcome, torch.Tensor]:
    """`select_head`, for heads that have been judged."""
    space = projected(problem)
    scores, ranked = verdicts.score.sort(descending=True, stable=True)
    near = ranked[: BLENDED if problem.selection.offsets else 1]
    closeness = ((scores[: len(near)] - scores[0]) / NEAR).softmax(0)
    # Each head counts by its share, whatever the size of its logits.
    mix = closeness / verdicts.spread[near] * (closeness @ verdicts.spread[near])
    weight = torch.einsum("t,tcd->cd", mix, heads.weight[near])
    bias = mix @ heads.bias[near]
    bias = bias + judge(Heads(weight[None], bias[None]).logits(space.val)).offsets[0]
    trials = [trial | scored for trial, scored in zip(params, verdicts.table(), strict=True)]
    outcome = Outcome(space.basis.fold(weight, bias), params[int(near[0])], judge.groups_used, trials)
    return outcome, torch.zeros_like(scores).index_copy_(0, near, closeness)


def _judge_in_parts(judge: Judge, trials: int, logits: Callable[[slice], torch.Tensor]) -> Verdicts:
    parts = trial_slices(trials, len(judge.labels) * judge.classes)
    return Verdicts.joined([judge(logits(part)) for part in parts])
