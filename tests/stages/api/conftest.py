import numpy as np
import pytest


@pytest.fixture(scope="session")
def shortcut():
    """Makes features, labels and places. The clean second column follows the label in `agree` of the rows."""

    def make(count, agree, seed):
        random = np.random.default_rng(seed)
        labels = random.integers(0, 2, count)
        place = np.where(random.random(count) < agree, labels, 1 - labels)
        features = random.normal(size=(count, 6))
        features[:, 0] += 2.5 * (labels - 0.5)
        features[:, 1] = 0.3 * features[:, 1] + 2 * place - 1
        return features.astype(np.float32), labels, place

    return make


@pytest.fixture(scope="session")
def worst_group():
    def score(predictions, labels, place):
        right = np.asarray(predictions) == labels
        return min(right[2 * labels + place == group].mean() for group in range(4))

    return score
