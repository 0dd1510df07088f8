"""Divides rows at random. No draw depends on an attribute."""

import numpy as np

from brdro_pipe.cache.rows import TEST, TRAIN, VAL, Rows

# Each use of the one seed has its own stream, so that the rows they pick are unrelated.
# None is 0: that is numpy's stream for the bare seed, from which a user may have simulated the data.
HOLDOUT_STREAM, NOISE_STREAM, DATA_STREAM, SPLIT_STREAM = range(1, 5)


def make_split(
    labels: np.ndarray, seed: int, keys: np.ndarray | None = None, val: float = 0.2, test: float = 0.2
) -> np.ndarray:
    """Stratified by label. Rows with equal `keys` stay together, and count as one.

    A class's first row goes to training, its second to validation and its third to test.
    """
    keys = np.arange(len(labels)) if keys is None else keys
    draws = np.random.default_rng([seed, SPLIT_STREAM]).random(len(labels))
    # Duplicates that disagree count for their rarest class, which could otherwise miss a split.
    by_rarity = np.argsort(np.bincount(labels)[labels], kind="stable")
    _, first, unit = np.unique(keys[by_rarity], return_index=True, return_inverse=True)
    rank, size = _shuffled_ranks(labels[by_rarity[first]], draws[by_rarity[first]])
    to_val = np.where(size >= 2, np.maximum(1, np.rint(val * size)), 0)
    to_test = np.where((size >= 3) & (test > 0), np.maximum(1, np.rint(test * size)), 0)
    split = np.empty(len(labels), np.int8)
    split[by_rarity] = np.select([rank < to_val, rank < to_val + to_test], [VAL, TEST], TRAIN)[unit]
    return split


def hold_out(rows: Rows, share: float, seed: int) -> np.ndarray:
    """Marks `share` of each class's training rows, always leaving the class one row to be fitted on."""
    training = rows.of(TRAIN)
    draws = np.random.default_rng([seed, HOLDOUT_STREAM]).random(len(training))
    rank, size = _shuffled_ranks(rows.labels[training], draws)
    held = np.zeros(len(rows), bool)
    held[training] = rank < np.minimum(np.rint(share * size), size - 1)
    return held


def _shuffled_ranks(labels: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place in its class when ordered by `draws`, and the size of that class."""
    order = np.lexsort((draws, labels))
    sizes = np.bincount(labels)
    rank = np.empty(len(labels), np.int64)
    rank[order] = np.arange(len(labels)) - (sizes.cumsum() - sizes)[labels[order]]
    return rank, sizes[labels]
