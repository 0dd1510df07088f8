import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from brdro_pipe.stages.methods import basis
from brdro_pipe.stages.methods.basis import fit_basis
from brdro_pipe.stages.methods.problem import Features

CPU = torch.device("cpu")


def mixed(width, power):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, width)) / np.arange(1, width + 1) ** power
    return (rows @ np.linalg.qr(rng.normal(size=(width, width)))[0] * rng.uniform(1, 99, width) + 7).astype(
        "f4"
    )


def spectrum(rows):
    return fit_basis(Features(rows), CPU).project(Features(rows)).T.cov(correction=0).numpy()


def test_the_components_are_those_of_standardised_rows():
    rows = mixed(20, 0.3)
    variances = PCA().fit(scale(rows.astype(float))).explained_variance_
    np.testing.assert_allclose(spectrum(rows), np.diag(variances / variances[0]), atol=1e-4)


def test_wide_rows_keep_their_leading_components(monkeypatch):
    rows = mixed(120, 0.5)
    exact = spectrum(rows).diagonal()
    monkeypatch.setattr(basis, "COMPONENTS", 10)
    np.testing.assert_allclose(spectrum(rows).diagonal(), exact[:10], rtol=0.03)


def test_a_folded_head_gives_the_same_logits():
    rows = mixed(20, 1)
    rows[:, 3] = 5
    found, features = fit_basis(Features(rows), CPU), Features(rows)
    weight, bias = torch.linspace(-1, 1, 3 * 19).view(3, 19), torch.arange(3.0)
    expected = found.project(features) @ weight.T + bias
    torch.testing.assert_close(found.fold(weight, bias).logits(features), expected, atol=1e-3, rtol=0)
