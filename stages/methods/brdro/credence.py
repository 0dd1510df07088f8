"""Which of the adversary's groupings can stand in for missing attributes, and how far.

Any data has a side on which a head does badly, and a worse head that does better there. A real group also
stands apart from the rest of its class, on rows that the adversary never saw, and some head does well on
both sides at once. And the harder the task, the more of a group's lag is the task's own.

The first steps of a repair gain the most and cost the least. So faint groups get a small say, which buys
only those steps, and it is spread over many in case the likeliest is the wrong one. A clear group decides.
"""

from typing import NamedTuple

import torch

from brdro_pipe.stages.methods.brdro.sides import ByClass, separation
from brdro_pipe.stages.methods.grouped import Grouped, Members
from brdro_pipe.stages.methods.judge import FoundGroups

CONSULTED = 3
WIDEST_GAP = 0.4  # a side that lags by more is no likelier to be a real group
FULL_SIDE = 0.1  # of its class. A shortcut leaves a hard side in every class, and a stray cluster does not
# The separations, in nats a row, over which a group comes to count as faint, and as clear.
FAINT, CLEAR = (0.015, 0.03), (0.055, 0.11)
CURABLE = (0.45, 0.7)  # the same for the part of the skill above chance that a repair keeps
# Shares of the score: the likeliest groups' when faint, all found groups' then, and the most when clear.
LEAST, HEDGED, MOST = 0.1, 0.3, 0.85
EASY_ERROR = 0.105  # past about this error rate, a clear group's share falls with its fourth power


class Credence(NamedTuple):
    likeliest: int  # the grouping, even if none is credible
    groups: list[FoundGroups]  # the likeliest first


def credible_groups(
    by_class: ByClass,
    scores: torch.Tensor,
    hard: torch.Tensor,
    hedges: list[int],
    right: torch.Tensor,
    repaired: torch.Tensor,
    error: torch.Tensor,
) -> Credence:
    """From validation rows' `scores` and `hard` [groupings, rows].

    `right` [rows] is 1 where the reference head is, and `repaired` [groupings, heads, rows] where each
    grouping's own heads are. `error` is the reference head's class-balanced error rate on training rows.
    `hedges` are the groupings that share what the likeliest leave.
    """
    labels, sides, present = by_class.labels, hard > 0.5, by_class.totals > 0
    ids = 2 * labels + sides
    grouped = Grouped([Members.of_each_row(each) for each in (labels, *ids)], len(labels))
    worst = grouped.soft_worst(right[:, None])[:, 0]
    curable = _ramp(_skill_kept(by_class, sides.float(), right, repaired), CURABLE)
    lag = (worst[0] - worst[1:]).clamp(0, WIDEST_GAP)
    gap = lag * curable
    apart = separation(by_class, scores, hard)
    breadth = by_class.mean(sides.float())[:, present].clamp(FULL_SIDE / 100, FULL_SIDE).log().mean(1).exp()

    # The small terms let lag alone name the likeliest, where no grouping stands apart.
    merit, chosen = ((apart + 1e-6) * (gap + 1e-6 * lag) * breadth).topk(min(CONSULTED, len(ids)))
    mix = _by_squares(merit)
    faint, clear = (_ramp(mix @ apart[chosen], ends) * (mix @ curable[chosen]) for ends in (FAINT, CLEAR))
    believed = torch.maximum(LEAST * faint, clear * (EASY_ERROR / error).pow(4).clamp(max=MOST))
    spare = (HEDGED * _ramp(apart.max(), FAINT) - believed).clamp(min=0)
    shares = torch.cat([believed * mix, spare * _by_squares(gap[hedges]) * curable[hedges]])
    found = zip(shares.tolist(), ids[chosen.tolist() + hedges], strict=True)
    return Credence(int(chosen[0]), [(share, groups) for share, groups in found if share > 0])


def _skill_kept(
    by_class: ByClass, sides: torch.Tensor, right: torch.Tensor, repaired: torch.Tensor
) -> torch.Tensor:
    """[groupings]: how far above chance a repair gets on both sides at once. The reference head is 1."""
    shares = 1 / by_class.totals[by_class.labels]
    weights = torch.stack([sides, 1 - sides], 2) * shares[:, None]
    level = (repaired @ weights / weights.sum(1, keepdim=True).clamp(min=1e-12)).amin(2).amax(1)
    chance = 1 / (by_class.totals > 0).sum()
    return (level - chance) / (right @ shares * chance - chance).clamp(min=1e-3)


def _ramp(values: torch.Tensor, ends: tuple[float, float]) -> torch.Tensor:
    return ((values - ends[0]) / (ends[1] - ends[0])).clamp(0, 1)


def _by_squares(values: torch.Tensor) -> torch.Tensor:
    return values.square() / values.square().sum().clamp(min=1e-36)
