import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture

from brdro_pipe.stages.methods.brdro.sides import ByClass, free_boundary, separation

LABELS = 2 * (torch.arange(4000) % 2)  # class 1 has no rows
BY_CLASS = ByClass(LABELS, 3, torch.ones(4000))
NOISE = torch.randn(1, 4000, generator=torch.Generator().manual_seed(0))
MINORITY = torch.arange(4000) < 400


def test_the_cut_is_each_class_quantile():
    cuts = BY_CLASS.top_cut((NOISE + LABELS).expand(2, -1), torch.tensor([0.1, 0.4]))
    for label in (0, 2):
        expected = np.quantile(NOISE[0, label == LABELS] + label, [0.9, 0.6])
        np.testing.assert_allclose(cuts[:, label], expected, atol=0.01)


def test_a_free_boundary_finds_the_size_of_the_minority():
    scores = BY_CLASS.centred(NOISE + 5 * MINORITY)
    scores, hard = scores / scores.std(), (scores > scores.quantile(0.75)).float()
    for _ in range(7):
        hard = free_boundary(BY_CLASS, scores, hard).hard(scores, LABELS)
    assert hard.mean() == pytest.approx(0.1, abs=0.01)


def test_separation_is_the_gain_in_likelihood():
    scores = NOISE + 4 * MINORITY
    one, two = (GaussianMixture(n, covariance_type="tied", random_state=0).fit(scores.T) for n in (1, 2))
    expected = two.score(scores.T) - one.score(scores.T)
    assert separation(BY_CLASS, scores, MINORITY[None].float()) == pytest.approx(expected, abs=0.01)
    assert separation(BY_CLASS, NOISE, (NOISE > 1).float()) == 0
    assert separation(BY_CLASS, 0 * NOISE, 0 * NOISE + 0.5) == 0
