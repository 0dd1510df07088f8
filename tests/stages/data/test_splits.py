import numpy as np
import pandas as pd
import pytest

from brdro_pipe.cache.rows import TRAIN, Rows
from brdro_pipe.stages.data.splits import hold_out, make_split


@pytest.mark.parametrize("seed", range(10))
def test_splits_are_stratified_and_keep_equal_keys_together(seed):
    keys = np.random.default_rng(seed).integers(150, size=400)
    labels = keys % 3
    table = pd.DataFrame(
        {"key": keys, "label": labels, "split": make_split(labels, seed, keys)}
    ).drop_duplicates()
    assert table["key"].is_unique
    counts = pd.crosstab(table["label"], table["split"]).to_numpy()
    assert np.abs(counts - counts.sum(axis=1, keepdims=True) * [0.6, 0.2, 0.2]).max() <= 1


def test_a_tiny_class_fills_training_then_validation_then_test():
    labels = np.array([0, 1, 1, 2, 2, 2])
    assert pd.crosstab(labels, make_split(labels, 0)).to_numpy().tolist() == [[1, 0, 0], [1, 1, 0], [1, 1, 1]]


def test_a_rare_class_is_trained_on_even_if_its_row_repeats_another_class():
    labels, keys = np.array([0] * 9 + [1]), np.array([*range(9), 0])
    assert all(make_split(labels, seed, keys)[-1] == TRAIN for seed in range(20))


def test_the_holdout_takes_training_rows_and_leaves_each_class_one():
    labels, split = np.array([0] * 20 + [1] + [0] * 9), np.array([0] * 21 + [1] * 9)
    held = hold_out(Rows(np.arange(30), labels, split, np.empty((30, 0)), ["a", "b"], {}), 0.75, 0)
    assert (held[:20].sum(), held[20:].sum()) == (15, 0)


def test_the_split_is_unrelated_to_data_simulated_from_the_same_seed():
    is_rare = np.random.default_rng(0).random(5000) < 0.1
    split = make_split(np.arange(5000) % 2, seed=0)
    assert (split[is_rare] == TRAIN).mean() == pytest.approx(0.6, abs=0.07)
