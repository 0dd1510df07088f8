"""Accuracies of validation rows' groups, under several groupings at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import embedding_bag, pad

SOFTNESS = 0.2  # groups of one row this near the worst count too. It fades as the smallest group grows
FEWEST_ROWS = 10  # smaller groups are smoothed like one of this size
PRIOR_ROWS = 2  # each group is scored as if it also had this many rows of typical accuracy


class Members(NamedTuple):
    """One grouping: row `rows[i]` is in group `ids[i]`. A row may be in several groups, or none."""

    ids: torch.Tensor
    rows: torch.Tensor

    @classmethod
    def of_each_row(cls, ids: torch.Tensor) -> "Members":
        return cls(ids, torch.arange(len(ids), device=ids.device))


class Grouped:
    """Values are [rows, trials], since sums over rows are quickest with the trials last."""

    def __init__(self, groupings: Sequence[Members], count: int) -> None:
        most = 1 + int(torch.cat([grouping.ids for grouping in groupings]).max())
        groups = torch.cat([place * most + grouping.ids for place, grouping in enumerate(groupings)])
        rows = torch.cat([grouping.rows for grouping in groupings])
        self._by_group, self._by_row = (
            _Bags.of(rows, groups, len(groupings) * most),
            _Bags.of(groups, rows, count),
        )
        self._sizes = self._by_group.bounds.diff().view(-1, most, 1)
        self._empty = self._sizes == 0
        # [groupings]: the size of each one's smallest group.
        self.fewest = self._sizes.masked_fill(self._empty, count).amin((1, 2)).clamp(min=FEWEST_ROWS)

    def worst(self, right: torch.Tensor) -> torch.Tensor:
        """[groupings, trials]"""
        return (self._sums(right) / self._sizes).masked_fill(self._empty, 1).amin(1)

    def soft_worst(self, right: torch.Tensor) -> torch.Tensor:
        """The same, smoothed so that a few lucky rows move it little."""
        accuracy = (self._sums(right) + PRIOR_ROWS * right.mean(0)) / (self._sizes + PRIOR_ROWS)
        softness = SOFTNESS / self.fewest.sqrt()[:, None]
        return -softness * (-accuracy / softness[:, None]).masked_fill(self._empty, -torch.inf).logsumexp(1)

    def _sums(self, values: torch.Tensor) -> torch.Tensor:
        return _Sums.apply(values, self._by_group, self._by_row).unflatten(0, self._sizes.shape[:2])


class _Bags(NamedTuple):
    """Bag `i` holds `items[bounds[i] : bounds[i + 1]]`."""

    items: torch.Tensor
    bounds: torch.Tensor

    @classmethod
    def of(cls, items: torch.Tensor, bags: torch.Tensor, count: int) -> "_Bags":
        return cls(items[bags.argsort(stable=True)], pad(bags.bincount(minlength=count).cumsum(0), (1, 0)))

    def sums(self, values: torch.Tensor) -> torch.Tensor:
        return embedding_bag(self.items, values.detach(), self.bounds, mode="sum", include_last_offset=True)


class _Sums(torch.autograd.Function):
    """Ten times as fast as `embedding_bag`'s own slope, which sorts the items again in every call."""

    @staticmethod
    def forward(context: Any, values: torch.Tensor, by_group: _Bags, by_row: _Bags) -> torch.Tensor:
        context.by_row = by_row
        return by_group.sums(values)

    @staticmethod
    def backward(context: Any, slopes: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return context.by_row.sums(slopes.contiguous()), None, None
