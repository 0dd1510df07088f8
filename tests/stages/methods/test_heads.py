import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy

from brdro_pipe.stages.methods import heads
from brdro_pipe.stages.methods.basis import fit_basis
from brdro_pipe.stages.methods.heads import class_balanced, fit_heads, plain_head
from brdro_pipe.stages.methods.problem import Features


def draw(classes, rows=300, trials=4):
    generator = torch.Generator().manual_seed(classes)
    labels = torch.arange(rows) % classes
    centres = torch.randn(classes, 8, generator=generator) / 2
    features = (centres[labels] + torch.randn(rows, 8, generator=generator)) / torch.arange(1, 9)
    return features, labels, torch.rand(trials, rows, generator=generator) ** 3


@pytest.mark.parametrize("classes", [2, 5])
def test_heads_agree_with_scikit_learn(classes):
    rows, labels, weights = draw(classes)
    decays = [0.0003, 0.003, 0.03, 0.3]
    ours = fit_heads(rows, labels, classes, weights, decays, tolerance=1e-7).logits(rows).softmax(2)
    for trial, decay in enumerate(decays):
        shares = (weights[trial] / weights[trial].sum()).double().numpy()
        theirs = LogisticRegression(C=max(1, classes / 4) / decay, tol=1e-9, max_iter=1000)
        theirs.fit(rows.double(), labels, shares)
        np.testing.assert_allclose(ours[trial], theirs.predict_proba(rows.double()), atol=3e-3)


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("case", ["plain", "separable", "outliers", "a wrong start"])
def test_the_default_tolerance_reaches_scikit_learns_objective(case, classes, bf16, monkeypatch):
    monkeypatch.setattr(heads, "BF16_VALUES", (0, np.inf))
    monkeypatch.setattr(heads, "has_fast_bf16", lambda device: bf16)
    rows, labels, weights = draw(classes, rows=2000, trials=1)
    if case == "separable":
        rows[:, 0] += 12 * labels - 6 * (classes - 1)
    if case == "outliers":
        rows[:5] *= 200
    start = None
    if case == "a wrong start":
        start = fit_heads(rows, labels, classes, weights, 1e-3)
        start = heads.Heads(-100 * start.weight, start.bias)
    ours = fit_heads(rows, labels, classes, weights, 1e-3, start)
    shares = (weights[0] / weights.sum()).double().numpy()
    theirs = LogisticRegression(C=1e3, tol=1e-9, max_iter=5000).fit(rows.double(), labels, shares)

    def objective(logits, weight):
        return -shares @ log_softmax(logits, 1)[np.arange(2000), labels] + 1e-3 / 2 * np.square(weight).sum()

    logits, weight = theirs.decision_function(rows.double()), ours.weight[0].numpy()
    if classes == 2:
        logits, weight = np.c_[0 * logits, logits], weight[1] - weight[0]
    assert objective(ours.logits(rows)[0].numpy(), weight) < 1.01 * objective(logits, theirs.coef_)


def test_a_few_huge_rows_do_not_end_the_search_early():
    labels = torch.arange(4400) % 4
    raw = np.random.default_rng(0).normal(size=(4400, 64)) + 5 * np.eye(64)[labels]
    raw[1:4] *= 1000
    rows = fit_basis(Features(raw), torch.device("cpu")).project(Features(raw))
    quick, exact = (
        cross_entropy(
            fit_heads(rows, labels, 4, torch.ones(1, 4400), 1e-4, None, tolerance).logits(rows)[0], labels
        )
        for tolerance in (1e-3, 1e-7)
    )
    assert quick < 1.05 * exact


@pytest.mark.parametrize("classes", [2, 3])
def test_a_trial_does_not_depend_on_its_neighbours(classes, monkeypatch):
    rows, labels, weights = draw(classes)
    decays = [0.0003, 0.003, 0.03, 0.3]
    together = fit_heads(rows, labels, classes, weights, decays)
    monkeypatch.setattr(heads, "STACK_VALUES", 1)
    apart = fit_heads(rows, labels, classes, weights, decays)
    torch.testing.assert_close(together.weight, apart.weight, atol=2e-3, rtol=0)


def test_a_class_without_weight_is_never_predicted():
    rows, labels, weights = draw(3)
    weights[0, labels == 1] = 0
    predicted = fit_heads(rows, labels, 4, weights, 0.01).logits(rows).argmax(2)
    assert set(predicted[0].tolist()) == {0, 2}
    assert set(predicted[1].tolist()) == {0, 1, 2}


def test_class_balance_ignores_empty_classes():
    weights = class_balanced(torch.tensor([1.0, 3.0, 5.0, 0.0]), torch.tensor([0, 0, 2, 3]), 5)
    assert weights.tolist() == [0.125, 0.375, 0.5, 0]


def test_the_plain_head_works_on_raw_features(shortcut_problem):
    problem = shortcut_problem()
    rows = problem.train.load(problem.device)
    theirs = LogisticRegression().fit(rows, problem.train_labels).predict(rows)
    assert (plain_head(problem).logits(problem.train).argmax(1).numpy() == theirs).mean() > 0.97
