"""Each rule against its published form, written out with plain loops."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from brdro_pipe.stages.methods.baselines import afr, bpa, cvar, gdro, jtt, lff, xrm
from brdro_pipe.stages.methods.baselines._balance import reweighted, subsampled
from brdro_pipe.stages.methods.grids import columns
from brdro_pipe.stages.methods.problem import Dump, Features, Head
from brdro_pipe.stages.methods.registry import find_method
from brdro_pipe.stages.methods.weighter import Batch

CELLS = torch.tensor([0] * 40 + [1] * 17 + [3] * 3)


def random_batches(learners, replacement, steps=12):
    rng = np.random.default_rng(0)
    for _ in range(steps):
        rows = torch.from_numpy(rng.choice(len(CELLS), 16, replace=replacement))
        # A row that is drawn twice has one loss.
        losses = torch.from_numpy(rng.exponential(size=(learners, len(CELLS)))).float()[:, rows]
        yield Batch(losses, CELLS[rows], rows, torch.empty(16, 0))


@pytest.mark.parametrize("alpha", [0.01, 0.2, 0.33, 1.0])
def test_cvar_weights_solve_its_linear_programme(alpha):
    losses = torch.rand(20, generator=torch.Generator().manual_seed(0))
    best = linprog(-losses.numpy(), A_eq=np.ones((1, 20)), b_eq=[1], bounds=(0, 1 / (alpha * 20)))
    assert cvar.top_weights(losses, alpha).numpy() == pytest.approx(best.x, abs=1e-6)


def test_cvar_reports_the_weights_that_it_trained_with_whatever_the_offsets(shortcut_problem):
    problem, grid = shortcut_problem(), {"alpha": [0.1], "head_lr": [0.3], "decay": [0.01], "step": [20]}
    # Validation rows of one class alone make the tuned offset large.
    problem = replace(problem, val_labels=torch.ones_like(problem.val_labels), val_groups=None)
    untuned = replace(problem, selection=problem.selection.model_copy(update={"offsets": False}))
    tuned, plain = cvar.fit(problem, grid), cvar.fit(untuned, grid)
    assert not torch.allclose(tuned.head.bias, plain.head.bias)
    assert torch.equal(tuned.arrays["weight"], plain.arrays["weight"])


def test_group_dro_follows_its_update_and_adjusts_absent_groups_too():
    weighter = gdro.GroupDro(columns([{"step_size": 0.3, "adjustment": 2}]), CELLS)
    shares = dict.fromkeys([0, 1, 3], 1 / 3)
    for batch in random_batches(1, replacement=True):
        risks = {g: float(batch.losses[0, batch.labels == g].mean().nan_to_num()) for g in shares}
        grown = {g: shares[g] * np.exp(0.3 * (risks[g] + 2 / int((g == CELLS).sum()) ** 0.5)) for g in shares}
        shares = {g: grown[g] / sum(grown.values()) for g in shares}
        expected = sum(shares[g] * risks[g] for g in shares)
        assert float((weighter(batch) * batch.losses).sum()) == pytest.approx(expected, rel=1e-4)


def test_lff_weights_are_relative_difficulties():
    weighter, running = lff.Lff(columns([{"q": 0.7}]), CELLS), torch.zeros(2, len(CELLS))
    for batch in random_batches(2, replacement=False):
        before = running[:, batch.rows]
        running[:, batch.rows] = torch.where(before == 0, batch.losses, 0.7 * before + 0.3 * batch.losses)
        largest = torch.stack([running[:, label == CELLS].amax(1) for label in batch.labels], 1)
        debiased, biased = running[:, batch.rows] / largest
        expected = torch.stack([biased / (biased + debiased), 0.7 * (-batch.losses[1]).exp() ** 0.7]) / 16
        torch.testing.assert_close(weighter(batch), expected)


def test_bpa_weights_clusters_by_mean_loss_over_size():
    weighter, latest = bpa.Bpa(columns([{"step_size": 0.05}]), CELLS), torch.ones(len(CELLS))
    for batch in random_batches(1, replacement=True):
        ratio = torch.stack([latest[cell == CELLS].mean() / (cell == CELLS).sum() for cell in batch.labels])
        ratio = ratio / ratio.mean()
        expected = ratio * (0.05 * ratio).exp()
        torch.testing.assert_close(weighter(batch)[0], expected / expected.sum())
        latest[batch.rows] = batch.losses[0]


def test_balancing_gives_each_cell_the_same_total():
    assert CELLS.bincount(reweighted(CELLS, 0)).tolist() == pytest.approx([1, 1, 0, 1])
    assert CELLS.bincount(subsampled(CELLS, 0)).tolist() == [3, 3, 0, 3]
    assert not torch.equal(subsampled(CELLS, 0), subsampled(CELLS, 1))


def test_afr_weights_follow_the_formula_and_survive_a_huge_gamma():
    chances, held = torch.linspace(0.05, 1, len(CELLS)), torch.arange(len(CELLS)) % 2 == 0
    weights = afr.held_out_weights(chances, CELLS, held, torch.tensor([3.0, 1e5]))
    expected = held * (-3 * chances).exp() / CELLS[held].bincount()[CELLS]
    torch.testing.assert_close(weights[0], expected / expected.sum())
    assert weights[1].tolist() == [1] + [0] * (len(CELLS) - 1)


def test_afr_starts_from_the_networks_head_and_uses_held_out_rows_alone(shortcut_problem):
    problem = shortcut_problem()
    network = Head(torch.randn(2, 12, generator=torch.Generator().manual_seed(0)), torch.tensor([0.5, 0.0]))
    problem = replace(
        problem,
        dumps=[replace(problem.dumps[0], head=network)],
        holdout=torch.arange(600) % 5 == 0,
        selection=problem.selection.model_copy(update={"offsets": False}),
    )
    outcome = afr.fit(problem, {"head_lr": [1e-8], "step": [1]})
    torch.testing.assert_close(
        outcome.head.logits(problem.val), network.logits(problem.val), atol=1e-3, rtol=0
    )
    assert torch.equal(outcome.arrays["weight"] > 0, problem.holdout)


def test_jtt_upweights_exactly_its_error_set(shortcut_problem):
    outcome = jtt.fit(shortcut_problem(), {"upweight": [7]})
    weights, errors = outcome.arrays["weight"], outcome.arrays["found_group"] % 2
    assert 0 < errors.sum() == outcome.facts["error_set"]
    torch.testing.assert_close(weights / weights.min(), 1.0 + 6 * errors)
    assert not outcome.notes


def test_jtt_says_when_its_error_set_is_empty(shortcut_problem):
    problem = shortcut_problem(40, 40)
    train, val = (Features(y[:, None].float().numpy()) for y in (problem.train_labels, problem.val_labels))
    [note] = jtt.fit(replace(problem, dumps=[Dump(0, train, val)]), {}).notes
    assert "error set is empty" in note


def test_xrm_finds_the_minority_with_no_attribute(shortcut_problem):
    problem = shortcut_problem()
    minority = problem.train_groups % 2 != problem.train_labels
    found = xrm.fit(replace(problem, train_groups=None, val_groups=None), {"step": [4]}).arrays["found_group"]
    assert ((found % 2 == 1) == minority).float().mean() > 0.97


def test_dfr_never_judges_a_row_by_a_head_that_saw_it(shortcut_problem):
    # With more columns than rows, a head that saw its rows would get all these random labels right.
    problem = shortcut_problem(300, 60, width=200)
    problem = replace(problem, val_labels=torch.from_numpy(np.random.default_rng(1).integers(2, size=60)))
    outcome = find_method("dfr").fit(problem, {"decay": [1e-4]})
    seen, unseen = outcome.head.logits(problem.val), outcome.arrays["val_unseen_logits"]
    assert (seen.argmax(1) == problem.val_labels).float().mean() > 0.9
    assert (unseen.argmax(1) == problem.val_labels).float().mean() < 0.7
