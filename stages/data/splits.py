"""Divides rows at random. No draw depends on an attribute."""

import numpy as np

from brdro_pipe.cache.rows import TRAIN, Rows

# Each use of the one seed has its own stream, so that the rows they pick are unrelated.
SPLIT_STREAM, HOLDOUT_STREAM, NOISE_STREAM = range(3)


def hold_out(rows: Rows, share: float, seed: int) -> np.ndarray:
    """Marks `share` of each class's training rows, always leaving the class one row to be fitted on."""
    training = rows.of(TRAIN)
    labels = rows.labels[training]
    rank, size = _shuffled_ranks(labels, np.random.default_rng([seed, HOLDOUT_STREAM]))
    held = np.zeros(len(rows), bool)
    held[training] = rank < np.minimum(np.rint(share * size), size - 1)
    return held


def _shuffled_ranks(labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place in a random order of its class, and the size of that class."""
    order = np.lexsort((rng.random(len(labels)), labels))
    sizes = np.bincount(labels)
    rank = np.empty(len(labels), np.int64)
    rank[order] = np.arange(len(labels)) - (sizes.cumsum() - sizes)[labels[order]]
    return rank, sizes[labels]
