"""Which of the adversary's groupings can stand in for missing attributes, and how far.

Any data has a side on which a head does badly, and a worse head that does better there. A real group also
stands apart from the rest of its class, on rows that the adversary never saw. And the harder the task, the
more of a group's lag is the task's own, which no head can repair.
"""

import torch

from brdro_pipe.stages.methods.brdro.sides import ByClass, separation
from brdro_pipe.stages.methods.judge import FoundGroups, Grouped

CONSULTED = 3
WIDEST_GAP = 0.4  # a side that lags by more is no likelier to be a real group
# Each sign counts for nothing at its first value, and in full at its second.
SEPARATION = (0.02, 0.08)  # nats a row
EASE = (0.84, 0.91)  # the reference head's class-balanced accuracy on training rows
SHARES = (0.25, 0.85)  # of the score, for clearly separate groups, in a hard task and in an easy one


def credible_groups(
    scores: torch.Tensor, hard: torch.Tensor, logits: torch.Tensor, labels: torch.Tensor, ease: torch.Tensor
) -> list[FoundGroups]:
    """From validation rows' `scores` and `hard` [groupings, rows], and the reference head's `logits` there.

    Empty if no grouping is credible.
    """
    right, ids = (logits.argmax(1) == labels).float()[:, None], 2 * labels + (hard > 0.5)
    worst = torch.cat([Grouped.from_ids(each).soft_worst(right) for each in (labels, *ids)])
    gap = (worst[0] - worst[1:]).clamp(0, WIDEST_GAP)
    apart = separation(ByClass(labels, logits.shape[1], scores.new_ones(len(labels))), scores, hard)
    merit, chosen = (apart * gap).square().topk(min(CONSULTED, len(ids)))
    shares = merit / merit.sum().clamp(min=1e-20)
    shares *= _ramp(shares @ apart[chosen], SEPARATION)
    shares *= SHARES[0] + (SHARES[1] - SHARES[0]) * _ramp(ease, EASE)
    return [(share, groups) for share, groups in zip(shares.tolist(), ids[chosen], strict=True) if share > 0]


def _ramp(value: torch.Tensor, ends: tuple[float, float]) -> torch.Tensor:
    return ((value - ends[0]) / (ends[1] - ends[0])).clamp(0, 1)
