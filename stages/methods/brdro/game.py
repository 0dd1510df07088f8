"""Plays the rounds in which the adversary finds its groups."""

from dataclasses import dataclass, fields

import torch

from brdro_pipe.stages.methods.brdro.responses import Adversary
from brdro_pipe.stages.methods.brdro.sides import Boundary, ByClass, free_boundary, held_boundary, of_class
from brdro_pipe.stages.methods.heads import trial_slices

HELD_ROUNDS = 7
FREE_ROUNDS = 7


@dataclass(frozen=True)
class Groupings:
    """Ways to part every class into an easy and a hard side. The first axis counts them."""

    weight: torch.Tensor  # the adversary's
    spread: torch.Tensor  # [groupings, classes], of its scores
    slope: torch.Tensor
    shift: torch.Tensor
    bits: torch.Tensor

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, chosen: slice | list[int]) -> "Groupings":
        return Groupings(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def place(
        self, adversary: Adversary, rows: torch.Tensor, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Any rows' standardised scores, and their probabilities of the hard side: [groupings, rows]."""
        parts = trial_slices(len(rows), max(self.spread.numel(), self.weight.shape[2]))
        scores = torch.cat([adversary.scores(self.weight, rows[part], labels[part]) for part in parts], 1)
        scores = (scores / of_class(self.spread, labels)).clamp_(-30, 30)
        return scores, Boundary(self.slope, self.shift).hard(scores, labels)


def play(
    adversary: Adversary, by_class: ByClass, losses: torch.Tensor, beta: torch.Tensor, fraction: torch.Tensor
) -> Groupings:
    """Two groupings for each game, side by side: one held at `fraction` of each class, and one set free.

    The adversary first answers the reference head's `losses` [rows]. From then on it answers the errors of
    a learner that follows the shortcut just exposed, which are the hard side itself. That sheds the rows
    which are merely difficult, since no simple rule picks them out twice.
    """
    stacks, excess = [], by_class.centred(losses[None])
    for part in trial_slices(len(beta), adversary.lessons.numel()):
        hard, played = losses.expand(len(beta[part]), -1), []
        for turn in range(HELD_ROUNDS + FREE_ROUNDS):
            weight, bits = adversary.respond(by_class.centred(hard), beta[part])
            scores = adversary.training_scores(weight)
            spread = by_class.spread(scores)
            scores /= of_class(spread, by_class.labels)
            if turn < HELD_ROUNDS:
                boundary = held_boundary(by_class, scores, fraction[part])
            else:
                boundary = free_boundary(by_class, scores, hard)
            hard = boundary.hard(scores, by_class.labels)
            # A side that has drifted onto easy rows is no use to an adversary: its class has none.
            lags = by_class.mean(hard * excess) > 0
            played.append((weight, spread, boundary.slope * lags, boundary.shift.where(lags, -30), bits))
        ends = zip(played[HELD_ROUNDS - 1], played[-1], strict=True)
        stacks.append([torch.stack(pair, 1).flatten(0, 1) for pair in ends])
    return Groupings(*map(torch.cat, zip(*stacks, strict=True)))
