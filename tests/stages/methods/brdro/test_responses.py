import numpy as np
import pytest
import torch
from sklearn.linear_model import Lasso, Ridge
from sklearn.metrics.pairwise import rbf_kernel

from brdro_pipe.stages.methods.brdro.responses import Adversary


def posed(kind, classes=2):
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(240) % classes
    rows = torch.randn(240, 6, generator=generator) * torch.linspace(1, 0.2, 6) + labels[:, None]
    targets = rows[:, :3].sum(1) * (2 * (labels % 2) - 1) + torch.randn(240, generator=generator)
    targets -= targets.view(-1, classes).mean(0)[labels]
    logits = torch.randn(240, classes, generator=generator)
    return Adversary(kind, rows, labels, torch.ones(240), logits, generator), rows, labels, targets


@pytest.mark.parametrize(("first", "last"), [(1, 6), (1, 2), (3, 3)])
@pytest.mark.parametrize("kind", ["l2", "l1"])
def test_a_linear_response_is_the_penalised_regression_on_its_components(kind, first, last):
    adversary, rows, labels, targets = posed(kind)
    weight, _ = adversary.respond(targets[None], torch.tensor([0.2]), torch.tensor([[first, last]]))
    centred = (rows - rows.view(-1, 2, 6).mean(0)[labels]).double().numpy()
    _, sizes, axes = np.linalg.svd(centred / 240**0.5, full_matrices=False)
    inputs = (
        centred @ axes[first - 1 : last].T / min(sizes[0], 2 * sizes[-1]) * (2 * labels.numpy()[:, None] - 1)
    )
    wanted = (targets / targets.std(correction=0)).numpy()
    strongest = np.abs(wanted @ inputs / 240).max()
    model = (
        Ridge(0.2 * 240, fit_intercept=False) if kind == "l2" else Lasso(0.2 * strongest, fit_intercept=False)
    )
    # Its one column stands for two classes, whose lessons are equal and opposite.
    expected = model.fit(inputs, wanted).predict(inputs)
    np.testing.assert_allclose(adversary.scores(weight, rows, labels)[0], expected, atol=1e-3)


def test_the_kernel_is_gaussian_on_few_rows():
    adversary, rows, _, _ = posed("kernel")
    features = adversary.encode(rows)
    expected = rbf_kernel(rows, gamma=float(1 / (4 * rows.var(0, correction=0).sum())))
    np.testing.assert_allclose(features @ features.T, expected, atol=2e-3)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kind", ["vib", "l2", "l1", "kernel"])
def test_bits_fall_as_beta_rises(kind, classes):
    adversary, _, _, targets = posed(kind, classes)
    _, bits = adversary.respond(
        targets.expand(8, -1), torch.logspace(-3, -0.1, 8), torch.tensor([[1, adversary.width]])
    )
    assert (bits.diff() < 0).all()
    assert bits[-1] > 0
