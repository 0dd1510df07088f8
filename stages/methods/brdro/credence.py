"""Which of the adversary's groupings can stand in for missing attributes, and how far."""

import torch

from brdro_pipe.stages.methods.brdro.sides import ByClass, separation
from brdro_pipe.stages.methods.judge import FoundGroups, Grouped
from brdro_pipe.stages.methods.selection import FOUND_SHARE

CONSULTED = 3
# Separation, in nats a row, at which a grouping begins to be believed, and is believed in full.
FAINT, CLEAR = 0.015, 0.08


def credible_groups(
    scores: torch.Tensor, hard: torch.Tensor, reference_logits: torch.Tensor, labels: torch.Tensor
) -> list[FoundGroups]:
    """From validation rows' `scores` and `hard` [groupings, rows]. Empty if no grouping is credible.

    Any data has a side on which a head does badly. A real group also stands apart from the rest of its
    class, on rows that the adversary never saw.
    """
    by_class = ByClass(labels, reference_logits.shape[1], scores.new_ones(len(labels)))
    apart = separation(by_class, scores, hard)
    right = (reference_logits.argmax(1) == labels).float()[:, None]
    ids = 2 * labels + (hard > 0.5)
    worst = torch.cat([Grouped.from_ids(each).soft_worst(right) for each in (labels, *ids)])
    merit, best = (apart * (worst[0] - worst[1:]).clamp(min=0)).square().topk(min(CONSULTED, len(ids)))
    shares = merit / merit.sum().clamp(min=1e-20)
    shares *= FOUND_SHARE * ((shares @ apart[best] - FAINT) / (CLEAR - FAINT)).clamp(0, 1)
    return [(share, each) for share, each in zip(shares.tolist(), ids[best], strict=True) if share > 0]
