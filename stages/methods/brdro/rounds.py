"""BR-DRO by rounds: the adversary finds groups by best responses, and heads are fitted to its weights."""

from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from brdro_pipe.configs.settings import AdversarySettings, Grid
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.brdro.credence import credible_groups
from brdro_pipe.stages.methods.brdro.game import Groupings, play
from brdro_pipe.stages.methods.brdro.responses import BETAS, Adversary
from brdro_pipe.stages.methods.brdro.search import Training, Trial, search
from brdro_pipe.stages.methods.brdro.sides import ByClass
from brdro_pipe.stages.methods.grids import expand
from brdro_pipe.stages.methods.heads import class_balanced, fit_heads
from brdro_pipe.stages.methods.judge import Judge
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.selection import BLENDED, blend, judge_for, judge_heads
from brdro_pipe.stages.methods.trust import estimate_trust

GRID = {
    "top_fraction": (0.025, 0.07, 0.2),  # of each class, where the adversary's group starts
    "share": (0.1, 0.25, 0.45, 0.65, 0.8, 0.92),  # of each class's weight, that the adversary hands out
    "decay": (0.0002, 0.001, 0.005, 0.03),
}
REFERENCE_DECAY = 0.01
SEARCH_ROWS = 30_000  # past this, the search runs on a sample, and only its best trials see every row
STEPS = 5


def sweep_rounds(problem: Problem, settings: AdversarySettings) -> Outcome:
    grid = _grid(settings)
    problem.report_progress(0, STEPS)
    space, labels, classes = projected(problem), problem.train_labels, problem.classes
    generator = torch.Generator().manual_seed(problem.seed)
    sample = _search_sample(labels, generator)
    problem.report_progress(1, STEPS)

    trust = estimate_trust(space.train, labels, classes, sample, generator)
    problem.report_progress(2, STEPS)

    rows, own, clean = space.train[sample], labels[sample], trust.clean[sample]
    balanced = class_balanced(clean, own, classes)[None]
    reference = fit_heads(rows, own, classes, balanced, REFERENCE_DECAY, tolerance=1e-3)
    logits = reference.logits(rows)[0]
    adversary = Adversary(settings.kind, rows, own, clean, logits, generator)
    games = list(product(grid["beta"], grid["top_fraction"]))
    losses = clean * cross_entropy(logits, own, reduction="none")
    groupings = play(adversary, ByClass(own, classes, clean), losses, *rows.new_tensor(games).T)
    val_scores, val_hard = groupings.place(adversary, space.val, problem.val_labels)
    ease = balanced[0] @ (logits.argmax(1) == own).float()
    found = credible_groups(val_scores, val_hard, reference.logits(space.val)[0], problem.val_labels, ease)
    judge = judge_for(problem, found)
    problem.report_progress(3, STEPS)

    training = Training(rows, own, classes, clean, groupings.place(adversary, rows, own)[1])
    trials, heads, verdicts = search(problem, judge, training, grid, trust.decay)
    problem.report_progress(STEPS - 1, STEPS)

    # Only the trials that can enter the result are followed over all the rows.
    best = verdicts.score.argsort(descending=True, stable=True)[:BLENDED]
    leaders, heads = [trials[index] for index in best.tolist()], heads[best]
    scores, hard = groupings[[trial.grouping for trial in leaders]].place(adversary, space.train, labels)
    training = Training(space.train, labels, classes, trust.clean, hard)
    renumbered = [trial._replace(grouping=place) for place, trial in enumerate(leaders)]
    if len(sample) < len(labels):
        heads = training.fit(renumbered, heads)
    params = _describe(trials, games, groupings)
    chosen = [params[index] for index in best.tolist()]
    outcome, shares = blend(problem, judge, heads, chosen, judge_heads(problem, judge, heads))
    first = int(shares.argmax())
    arrays = {
        "weight": shares @ training.weights(renumbered),
        "found_group": 2 * labels + (hard[first] > 0.5),
        "val_found_group": 2 * problem.val_labels + (val_hard[leaders[first].grouping] > 0.5),
        "adversary_score": scores[first],
        "mislabelled": 1 - trust.clean,
    }
    problem.report_progress(STEPS, STEPS)
    return replace(
        outcome,
        trials=[trial | scored for trial, scored in zip(params, verdicts.table(), strict=True)],
        arrays=arrays,
        facts={"flip_rate": trust.flip_rate, "bits": outcome.params["bits"]},
        notes=_notes(judge, bool(found)),
    )


def _grid(settings: AdversarySettings) -> Grid:
    defaults = {"beta": BETAS, **GRID}
    given = settings.grid | ({"beta": settings.beta} if settings.beta else {})
    # The search tries few of the combinations, so the limit on trials applies to each parameter alone.
    for name, values in given.items():
        expand({each: default[:1] for each, default in defaults.items()}, {name: values})
    return {name: sorted(set(values)) for name, values in (defaults | given).items()}


def _search_sample(labels: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """The positions of about SEARCH_ROWS rows at most. Large classes are thinned, and small ones kept."""
    counts = labels.bincount()
    room, left = SEARCH_ROWS, len(counts)
    for count in sorted(counts.tolist()):
        quota = room / left
        room, left = room - min(count, quota), left - 1
    chance = torch.rand(len(labels), generator=generator).to(labels.device)
    return (chance * counts[labels] < quota).nonzero()[:, 0]


def _describe(
    trials: list[Trial], games: list[tuple[float, float]], groupings: Groupings
) -> list[dict[str, Any]]:
    bits = groupings.bits.tolist()
    return [
        {
            "beta": games[grouping // 2][0],
            "top_fraction": games[grouping // 2][1],
            "group_size": "free" if grouping % 2 else "held",
            "share": share,
            "decay": decay,
            "bits": bits[grouping],
        }
        for grouping, share, decay in trials
    ]


def _notes(judge: Judge, found: bool) -> list[str]:
    if judge.groups_used != "none" or not judge.worst_share:
        return []
    if found:
        return ["With no group labels, selection used the classes and the groups that the adversary found."]
    return [
        "None of the adversary's groups stands apart, so with no group labels selection used the worst class."
    ]
