"""BR-DRO by rounds: the learner and the adversary each take a full best response."""

from dataclasses import replace
from itertools import product

import torch

from brdro_pipe.configs.settings import AdversarySettings
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.brdro.responses import BETAS, Adversary
from brdro_pipe.stages.methods.heads import class_balanced, fit_heads
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.selection import select_head
from brdro_pipe.stages.methods.trust import cross_fitted_logits, estimate_trust

ROUNDS = 4


def sweep_rounds(problem: Problem, settings: AdversarySettings) -> Outcome:
    space, labels, classes = projected(problem), problem.train_labels, problem.classes
    rows, generator = space.train, torch.Generator().manual_seed(problem.seed)
    trust = estimate_trust(cross_fitted_logits(rows, labels, classes, generator), labels)
    games = list(product(settings.beta or BETAS[settings.kind], (0.03, 0.06, 0.12, 0.25)))
    beta, size = rows.new_tensor(games).T
    members = {int(label): labels == label for label in labels.unique()}
    adversaries = {
        label: Adversary(settings.kind, rows[own], trust.clean[own], generator)
        for label, own in members.items()
    }
    scores, bits = rows.new_zeros(len(games), len(rows)), torch.zeros_like(beta)
    sides, val_sides = scores > 0, rows.new_zeros(len(games), len(space.val), dtype=torch.bool)
    for _ in range(ROUNDS):
        reference = fit_heads(
            rows, labels, classes, class_balanced(trust.clean * ~sides, labels, classes), 0.01
        )
        losses = -reference.logits(rows).log_softmax(2)[:, torch.arange(len(rows)), labels] * trust.clean
        bits.zero_()
        for label, own in members.items():
            weight, spent = adversaries[label].respond(losses[:, own], beta)
            scores[:, own], bits = adversaries[label].scores(weight, rows[own]), bits + spent
            cut = scores[:, own].quantile(1 - size, dim=1).diagonal()[:, None]
            sides[:, own], val_own = scores[:, own] > cut, problem.val_labels == label
            val_sides[:, val_own] = adversaries[label].scores(weight, space.val[val_own]) > cut
    trials = list(product(range(len(games)), (0.3, 0.5, 0.7, 0.85), (0.001, 0.003, 0.01, 0.03, 0.1)))
    game, share, decay = rows.new_tensor(trials).T
    inside, outside = (
        class_balanced(trust.clean * side, labels, classes)[game.long()] for side in (sides, ~sides)
    )
    weights = class_balanced(share[:, None] * inside + (1 - share[:, None]) * outside, labels, classes)
    params = [
        {"beta": games[g][0], "size": games[g][1], "share": s, "decay": d, "bits": float(bits[g])}
        for g, s, d in trials
    ]
    heads = fit_heads(rows, labels, classes, weights, decay, tolerance=1e-3)
    outcome, shares = select_head(problem, heads, params, 2 * problem.val_labels + val_sides[len(games) // 2])
    best = int(game[shares.argmax()])
    arrays = {
        "weight": shares @ weights,
        "found_group": 2 * labels + sides[best],
        "val_found_group": 2 * problem.val_labels + val_sides[best],
        "adversary_score": scores[best],
        "mislabelled": 1 - trust.clean,
    }
    return replace(outcome, arrays=arrays, facts={"flip_rate": trust.flip_rate, "bits": float(bits[best])})
