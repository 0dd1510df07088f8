"""Derives groups from labels and attributes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse

from brdro_pipe.cache.rows import UNKNOWN, Rows


@dataclass(frozen=True)
class Groups:
    """Named sets of rows. They may overlap, be empty, or leave rows out."""

    names: list[str]
    members: sparse.csr_array  # [groups, rows], 1 for a member

    @classmethod
    def from_ids(cls, ids: np.ndarray, names: list[str]) -> "Groups":
        """Disjoint groups, from each row's position in `names`, or UNKNOWN."""
        known = np.flatnonzero(ids != UNKNOWN)
        ones = np.ones(len(known), np.float32)
        return cls(names, sparse.csr_array((ones, (ids[known], known)), shape=(len(names), len(ids))))

    @classmethod
    def joined(cls, parts: list["Groups"]) -> "Groups":
        names = [name for part in parts for name in part.names]
        return cls(names, sparse.vstack([part.members for part in parts], format="csr"))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.members.indptr)


def attribute_groups(rows: Rows, positions: np.ndarray, order: int = 1) -> Groups | None:
    """The scored groups of `order` attributes at once. None if no row there is in any."""
    parts = []
    for names in combinations(_scored(rows), order):
        cells = list(_cells(rows, positions, names))
        ids, titles = np.zeros(len(positions), np.int64), [""]
        for codes, values in cells:
            ids = np.where((ids == UNKNOWN) | (codes == UNKNOWN), UNKNOWN, ids * len(values) + codes)
            titles = [f"{title}, {value}" if title else value for title in titles for value in values]
        parts.append(Groups.from_ids(ids, titles))
    return Groups.joined(parts) if any(part.members.nnz for part in parts) else None


def training_groups(rows: Rows, positions: np.ndarray) -> np.ndarray | None:
    """A disjoint group for each row, numbered from 0 without gaps. None if no attribute is known.

    Rows whose attributes are unknown form groups of their own, so that no method drops them.
    """
    names = list(rows.attribute_values)
    columns = [names.index(name) for name in rows.grouping.training or _scored(rows)]
    keys = rows.attributes[positions][:, columns]
    if not (keys != UNKNOWN).any():
        return None
    if rows.grouping.by_label:
        keys = np.column_stack([rows.labels[positions], keys])
    return np.unique(keys, axis=0, return_inverse=True)[1].reshape(-1)


def _scored(rows: Rows) -> list[str]:
    return rows.grouping.scored or list(rows.attribute_values)


def _cells(
    rows: Rows, positions: np.ndarray, names: tuple[str, ...]
) -> Iterator[tuple[np.ndarray, list[str]]]:
    """The factors that a group crosses: each row's code in the factor, and the codes' titles."""
    if rows.grouping.by_label:
        yield rows.labels[positions], rows.class_names
    for name in names:
        values = rows.attribute_values[name]
        kept = np.array([value not in rows.grouping.skipped_values for value in values], bool)
        # The extra last entry maps UNKNOWN to itself.
        recoded = np.append(np.where(kept, kept.cumsum() - 1, UNKNOWN), UNKNOWN)
        column = rows.attributes[positions, list(rows.attribute_values).index(name)]
        yield recoded[column], [f"{name}={values[code]}" for code in np.flatnonzero(kept)]
