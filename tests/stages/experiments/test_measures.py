from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

from brdro_pipe.cache.rows import Rows
from brdro_pipe.configs.errors import UserError
from brdro_pipe.stages.experiments.measures import minority_rows, recovery, top_membership

# As in CelebA: the first class is split about evenly, and the second has a rare group.
LABELS, ATTRIBUTE = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], [90, 60, 44, 6], axis=1)
ROWS = Rows(np.arange(200), LABELS, np.zeros(200), ATTRIBUTE[:, None], ["a", "b"], {"x": ["0", "1"]})
RARE = (LABELS == 1) & (ATTRIBUTE == 1)


def test_the_minority_is_rare_within_its_class_and_rightly_labelled():
    assert np.array_equal(minority_rows(ROWS), RARE)
    flipped = np.isin(np.arange(200), [0, 199])
    noisy = replace(ROWS, labels=LABELS ^ flipped, clean_labels=LABELS)
    assert np.array_equal(minority_rows(noisy), RARE & ~flipped)


def test_precision_and_recall_are_scikit_learns():
    weights = np.random.default_rng(0).random(200) + 0.5 * RARE
    top, measures = weights > np.quantile(weights, 0.9), recovery(ROWS, weights)
    assert measures["precision"] == pytest.approx(precision_score(RARE, top))
    assert measures["recall"] == pytest.approx(recall_score(RARE, top))


def test_ties_favour_no_row():
    assert top_membership(np.array([2.0] + [1.0] * 19)).tolist() == pytest.approx([1] + [1 / 19] * 19)
    measures = recovery(ROWS, np.ones(200))
    assert measures["precision"] == pytest.approx(measures["chance precision"])


def test_data_with_no_minority_is_refused():
    with pytest.raises(UserError, match="needs a minority"):
        recovery(replace(ROWS, attributes=np.full((200, 1), -1)), np.ones(200))
