"""Plays the rounds in which the adversary finds its groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import product
from typing import NamedTuple

import torch

from brdro_pipe.stages.methods.brdro.responses import Adversary
from brdro_pipe.stages.methods.brdro.sides import Boundary, ByClass, free_boundary, held_boundary, of_class
from brdro_pipe.stages.methods.heads import trial_slices

HELD_ROUNDS = 7
FREE_ROUNDS = 7
# The first and last principal component that each narrow adversary sees.
NARROW = (*((rank, rank) for rank in range(1, 9)), (1, 2), (1, 4), (1, 8), (1, 16))


class Origin(NamedTuple):
    """The game that a grouping came from."""

    beta: float
    top_fraction: float
    group_size: str
    components: str | None  # that a narrow adversary saw: a range such as "1-4", or one such as "3"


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

    @classmethod
    def joined(cls, parts: Sequence["Groupings"]) -> "Groupings":
        return cls(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def place(
        self, adversary: Adversary, rows: torch.Tensor, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Any rows' standardised scores, and their probabilities of the hard side: [groupings, rows]."""
        parts = trial_slices(len(rows), max(self.spread.numel(), self.weight.shape[2]))
        scores = torch.cat([adversary.scores(self.weight, rows[part], labels[part]) for part in parts], 1)
        scores = (scores / of_class(self.spread, labels)).clamp_(-30, 30)
        return scores, Boundary(self.slope, self.shift).hard(scores, labels)


def play(
    adversary: Adversary,
    by_class: ByClass,
    losses: torch.Tensor,
    betas: Sequence[float],
    fractions: Sequence[float],
) -> tuple[Groupings, list[Origin]]:
    """Two groupings for each beta and fraction, one held at that fraction of each class and one set free.

    The adversary first answers the reference head's `losses` [rows]. From then on it answers the errors of
    a learner that follows the shortcut just exposed, which are the hard side itself. That sheds the rows
    which are merely difficult, since no simple rule picks them out twice.

    Rounds settle on one cluster. A shortcut that is spread over several, such as the topics of a text, is
    left to narrow adversaries, which see one or a few leading components and answer the losses once.
    """
    excess = by_class.centred(losses[None])

    def one_round(
        targets: torch.Tensor, games: torch.Tensor, divide: Callable[[torch.Tensor], Boundary]
    ) -> tuple[Groupings, torch.Tensor]:
        weight, bits = adversary.respond(by_class.centred(targets), games[:, 0], games[:, 2:])
        scores = adversary.training_scores(weight)
        spread = by_class.spread(scores)
        boundary = divide(scores.div_(of_class(spread, by_class.labels)))
        hard = boundary.hard(scores, by_class.labels)
        # A side that has drifted onto easy rows is no use to an adversary: its class has none.
        lags = by_class.mean(hard * excess) > 0
        return Groupings(weight, spread, boundary.slope * lags, boundary.shift.where(lags, -30), bits), hard

    wide = list(product(betas, fractions, [1], [adversary.width]))
    narrow = [(max(betas), max(fractions), *seen) for seen in NARROW if seen[1] <= adversary.width]
    found: list[Groupings] = []
    origins = []
    for listed, held_rounds, free_rounds in [(wide, HELD_ROUNDS, FREE_ROUNDS), (narrow, 1, 0)]:
        for part in trial_slices(len(listed), adversary.lessons.numel()):
            games = losses.new_tensor(listed[part])
            hard = losses.expand(len(games), -1)
            for _ in range(held_rounds):
                held, hard = one_round(hard, games, partial(held_boundary, by_class, fraction=games[:, 1]))
            ends = {"held": held}
            for _ in range(free_rounds):
                ends["free"], hard = one_round(hard, games, partial(free_boundary, by_class, hard=hard))
            found += ends.values()
            origins += [
                Origin(beta, fraction, size, _span(first, last) if listed is narrow else None)
                for size, (beta, fraction, first, last) in product(ends, listed[part])
            ]
    return Groupings.joined(found), origins


def _span(first: int, last: int) -> str:
    return f"{first}-{last}" if first < last else str(first)
