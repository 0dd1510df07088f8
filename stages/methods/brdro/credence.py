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
FAINT, CLEAR = 0.02, 0.08  # separation, in nats a row, that counts for nothing, and in full
MOST = 0.85  # of the score, that found groups may decide
EASY_ERROR = 0.09  # past about this error rate, their share falls with its square


def credible_groups(
    scores: torch.Tensor, hard: torch.Tensor, logits: torch.Tensor, labels: torch.Tensor, error: torch.Tensor
) -> list[FoundGroups]:
    """From validation rows' `scores` and `hard` [groupings, rows], and the reference head's `logits` there.

    `error` is that head's class-balanced error rate on training rows. Empty if no grouping is credible.
    """
    right, ids = (logits.argmax(1) == labels).float()[:, None], 2 * labels + (hard > 0.5)
    worst = torch.cat([Grouped.from_ids(each).soft_worst(right) for each in (labels, *ids)])
    gap = (worst[0] - worst[1:]).clamp(0, WIDEST_GAP)
    apart = separation(ByClass(labels, logits.shape[1], scores.new_ones(len(labels))), scores, hard)
    merit, chosen = (apart * gap).square().topk(min(CONSULTED, len(ids)))
    shares = merit / merit.sum().clamp(min=1e-20)
    shares *= ((shares @ apart[chosen] - FAINT) / (CLEAR - FAINT)).clamp(0, 1)
    shares *= (EASY_ERROR / error).square().clamp(max=MOST)
    return [(share, groups) for share, groups in zip(shares.tolist(), ids[chosen], strict=True) if share > 0]
