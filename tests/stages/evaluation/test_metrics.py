from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import recall_score

from brdro_pipe.cache.rows import TEST, UNKNOWN, Grouping, Rows
from brdro_pipe.stages.evaluation.groups import training_groups
from brdro_pipe.stages.evaluation.metrics import score, wilson_interval

VALUES = {"site": ["a", "b", "never"], "sex": ["f", "m"]}


def random_rows(seed, count=200):
    rng = np.random.default_rng(seed)
    labels, attributes = rng.integers(3, size=count), rng.integers(UNKNOWN, 2, (count, 2))
    rows = Rows(np.arange(count), labels, rng.integers(3, size=count), attributes, ["x", "y", "z"], VALUES)
    return rows, np.where(rng.random(count) < 0.7, labels, 0)


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_labels_crossed_with_each_attribute(seed):
    rows, predictions = random_rows(seed)
    positions = rows.of(TEST)
    scores, expected = score(rows, positions, predictions[positions]), {}
    for column, (name, values) in enumerate(VALUES.items()):
        table = pd.DataFrame(
            {"y": rows.labels, "a": rows.attributes[:, column], "hit": predictions == rows.labels}
        )
        for (y, a), hits in table.iloc[positions].query("a >= 0").groupby(["y", "a"])["hit"]:
            expected[f"{rows.class_names[y]}, {name}={values[a]}"] = (len(hits), hits.mean())
    assert {
        name: (group["n"], group["accuracy"]) for name, group in scores["groups"].items() if group["n"]
    } == expected
    assert scores["worst_group"] == min(accuracy for _, accuracy in expected.values())


def test_an_empty_group_is_reported_as_empty_and_is_never_the_worst():
    rows, _ = random_rows(0)
    scores = score(rows, np.arange(len(rows)), rows.labels)
    assert scores["groups"]["x, site=never"] == {"n": 0, "accuracy": None, "interval": None}
    assert scores["worst_group"] == 1


def test_without_attributes_the_worst_group_is_the_worst_class():
    rows, predictions = random_rows(0)
    scores = score(
        replace(rows, attributes=np.full_like(rows.attributes, UNKNOWN)), np.arange(200), predictions
    )
    assert scores["grouped_by"] == "class"
    assert scores["worst_group"] == pytest.approx(recall_score(rows.labels, predictions, average=None).min())


def test_no_rows_give_no_scores():
    assert score(random_rows(0)[0], np.arange(0), np.arange(0)) is None


@pytest.mark.parametrize(("hits", "count"), [(0, 1), (1, 1), (3, 10), (600, 642)])
def test_intervals_are_wilsons(hits, count):
    expected = binomtest(hits, count).proportion_ci(method="wilson")
    assert wilson_interval(hits / count, count) == pytest.approx(list(expected))


def test_training_groups_are_disjoint_and_keep_rows_of_unknown_attributes():
    rows, _ = random_rows(0)
    groups = training_groups(rows, np.arange(200))
    assert np.array_equal(
        groups, pd.DataFrame(np.c_[rows.labels, rows.attributes]).groupby([0, 1, 2]).ngroup()
    )
    by_sex = replace(rows, grouping=Grouping(by_label=False, training=["sex"]))
    assert np.array_equal(training_groups(by_sex, np.arange(200)), rows.attributes[:, 1] + 1)
