"""BR-DRO by rounds: the adversary finds groups by best responses, and heads are fitted to its weights."""

from dataclasses import dataclass, replace

import torch
from torch.nn.functional import cross_entropy

from brdro_pipe.configs.settings import AdversarySettings, Grid, Kind
from brdro_pipe.stages.methods.basis import fit_basis, projected
from brdro_pipe.stages.methods.brdro.credence import Credence, credible_groups
from brdro_pipe.stages.methods.brdro.game import Groupings, Origin, play
from brdro_pipe.stages.methods.brdro.responses import BETAS, Adversary
from brdro_pipe.stages.methods.brdro.search import Training, judge_trials, screen, search
from brdro_pipe.stages.methods.brdro.sides import ByClass
from brdro_pipe.stages.methods.grids import expand
from brdro_pipe.stages.methods.heads import Heads, class_balanced, fit_heads, trial_slices
from brdro_pipe.stages.methods.judge import FoundGroups, Judge
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.selection import BLENDED, blend, judge_for
from brdro_pipe.stages.methods.trust import Trust, estimate_trust

GRID = {
    "top_fraction": (0.025, 0.07, 0.2),  # of each class, where the adversary's group starts
    "share": (0.1, 0.25, 0.4, 0.55, 0.68, 0.8, 0.92),  # of a class's weight, for its hard side
    "decay": (0.0002, 0.001, 0.005, 0.025, 0.1),
}
REFERENCE_DECAY = 0.01
SEARCH_ROWS = 30_000  # past this, the search runs on a sample, and only its best trials see every row
EARLY_EVIDENCE = 2.5  # nats. Even a first epoch has memorised some flips, and so hides part of the evidence
STEPS = 5


@dataclass(frozen=True)
class _Played:
    adversary: Adversary
    groupings: Groupings
    origins: list[Origin]
    reference: Heads
    error: torch.Tensor  # the reference head's, class-balanced, on training rows


def sweep_rounds(problem: Problem, settings: AdversarySettings) -> Outcome:
    grid = _grid(settings)
    problem.report_progress(0, STEPS)
    labels, classes = problem.train_labels, problem.classes
    generator = torch.Generator().manual_seed(problem.seed)
    sample = _search_sample(labels, generator)
    early = _early_trust(problem, sample, generator)  # first, so that one snapshot is in memory at a time
    rows = projected(problem).train
    problem.report_progress(1, STEPS)

    trust = estimate_trust(rows, labels, classes, sample, generator)
    if early is not None and early.flip_rate > trust.flip_rate:
        trust = replace(early, decay=trust.decay)
    everything = Training(rows, labels, classes, trust.clean, noisy=trust.flip_rate > 0)
    training = everything.subset(sample)
    problem.report_progress(2, STEPS)

    played = _play(problem, training, settings.kind, grid, generator)
    problem.report_progress(3, STEPS)

    _, hard = played.groupings.place(played.adversary, training.rows, training.labels)
    screening, heads = screen(training, hard, grid, trust.decay)
    val_hard, (likeliest, credible) = _on_validation_rows(problem, played, heads)
    judge = judge_for(problem, credible)
    trials, heads, verdicts = search(problem, judge, training, hard, grid, screening, heads, likeliest)
    bits = played.groupings.bits.tolist()
    params = [
        played.origins[grouping]._asdict() | {"share": share, "decay": decay, "bits": bits[grouping]}
        for grouping, share, decay in trials
    ]
    problem.report_progress(4, STEPS)

    # Only the trials that can enter the result are followed over all the rows.
    best = verdicts.score.argsort(descending=True, stable=True)[:BLENDED].tolist()
    used = [trials[index].grouping for index in best]
    leaders = [trials[index]._replace(grouping=place) for place, index in enumerate(best)]
    scores, hard = played.groupings[used].place(played.adversary, rows, labels)
    heads = heads[best] if len(sample) == len(rows) else everything.fit(hard, leaders, heads[best])
    outcome, shares = blend(
        problem, judge, heads, [params[index] for index in best], judge_trials(problem, judge, heads, leaders)
    )
    first = int(shares.argmax())
    problem.report_progress(STEPS, STEPS)
    return replace(
        outcome,
        trials=[trial | scored for trial, scored in zip(params, verdicts.table(), strict=True)],
        arrays={
            "weight": shares @ everything.weights(hard, leaders),
            "found_group": 2 * labels + ((hard[first] > 0.5) & (trust.clean > 0.5)),
            "val_found_group": 2 * problem.val_labels + (val_hard[used[first]] > 0.5),
            "val_judged_group": credible[0][1] if credible else problem.val_labels.clone(),
            "adversary_score": scores[first],
            "mislabelled": 1 - trust.clean,
        },
        facts={"flip_rate": trust.flip_rate, "bits": outcome.params["bits"]},
        notes=_notes(judge, credible),
    )


def _early_trust(problem: Problem, sample: torch.Tensor, generator: torch.Generator) -> Trust | None:
    """From the first of several snapshots, taken before the network could memorise wrong labels."""
    first, last, labels = problem.dumps[0], problem.dumps[-1], problem.train_labels
    if first is last:
        return None
    rows = fit_basis(first.train, problem.device).project(first.train)
    trust = estimate_trust(rows, labels, problem.classes, sample, generator, EARLY_EVIDENCE)
    unseen = (problem.holdout & (trust.clean < 0.5)).nonzero()[:, 0]
    if last.head is None or not len(unseen):
        return trust
    # If the network came to predict the suspects that it never saw, they were a minority, and not noise.
    predicted = last.head.logits(last.train.subset(unseen.cpu().numpy())).argmax(1)
    return None if (predicted == labels[unseen]).float().mean() > 0.5 else trust


def _play(
    problem: Problem,
    training: Training,
    kind: Kind,
    grid: Grid,
    generator: torch.Generator,
) -> _Played:
    """Plays each game, a beta and a starting fraction, from a class-balanced reference head's losses."""
    rows, labels, trust = training.rows, training.labels, training.trust
    balanced = class_balanced(trust, labels, problem.classes)
    reference = fit_heads(rows, labels, problem.classes, balanced[None], REFERENCE_DECAY, tolerance=1e-3)
    logits = reference.logits(rows)[0]
    losses = trust * cross_entropy(logits, labels, reduction="none")
    adversary = Adversary(kind, rows, labels, trust, logits, generator)
    by_class = ByClass(labels, problem.classes, trust)
    groupings, origins = play(adversary, by_class, losses, grid["beta"], grid["top_fraction"])
    return _Played(adversary, groupings, origins, reference, balanced @ (logits.argmax(1) != labels).float())


def _on_validation_rows(problem: Problem, played: _Played, screened: Heads) -> tuple[torch.Tensor, Credence]:
    """Their probabilities of each grouping's hard side, and the groupings that they bear out."""
    rows, labels = projected(problem).val, problem.val_labels
    scores, hard = played.groupings.place(played.adversary, rows, labels)
    heads = Heads.joined([played.reference, screened])
    parts = trial_slices(len(heads), len(rows) * problem.classes)
    right = torch.cat([heads[part].logits(rows).max(2).indices == labels for part in parts]).float()
    by_class = ByClass(labels, problem.classes, rows.new_ones(len(rows)))
    hedges = [place for place, origin in enumerate(played.origins) if (origin.components or "").isdigit()]
    repaired = right[1:].view(len(hard), -1, len(rows))
    return hard, credible_groups(by_class, scores, hard, hedges, right[0], repaired, played.error)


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
    room, left = float(SEARCH_ROWS), len(counts)
    for count in sorted(counts.tolist()):
        quota = room / left
        room, left = room - min(count, quota), left - 1
    chance = torch.rand(len(labels), generator=generator).to(labels.device)
    return (chance * counts[labels] < quota).nonzero()[:, 0]


def _notes(judge: Judge, found: list[FoundGroups]) -> list[str]:
    if judge.groups_used != "none" or judge.by_average:
        return []
    if found:
        return ["With no group labels, selection used the classes and the groups that the adversary found."]
    return [
        "None of the adversary's groups stands apart, so with no group labels selection used the worst class."
    ]
