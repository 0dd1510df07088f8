import pytest

from brdro_pipe.configs.settings import AdversarySettings
from brdro_pipe.stages.methods.brdro.ftrl import sweep_ftrl
from brdro_pipe.stages.methods.brdro.online import sweep_online
from brdro_pipe.stages.methods.registry import find_method

GAMES = [(sweep_online, kind) for kind in ("l2", "vib", "l1", "kernel")] + [(sweep_ftrl, "l2")]


@pytest.mark.parametrize(("sweep", "kind"), GAMES)
def test_the_adversary_favours_the_minority_and_repairs_the_head(
    sweep, kind, shortcut_problem, worst_val_group
):
    problem = shortcut_problem()
    outcome = sweep(problem, AdversarySettings(kind=kind, grid={"step": [300]}))
    weights, minority = outcome.arrays["weight"], problem.train_groups % 2 != problem.train_labels
    assert weights[minority].mean() > 2 * weights[~minority].mean()
    plain = worst_val_group(problem, find_method("erm").fit(problem, {}))
    assert worst_val_group(problem, outcome) > plain + 0.1


@pytest.mark.parametrize(("sweep", "kind"), GAMES)
def test_a_larger_beta_buys_fewer_bits(sweep, kind, shortcut_problem):
    grid = {"step": [100], "lr": [0.3], "top_fraction": [0.1], "decay": [0.01]}
    settings = AdversarySettings(kind=kind, beta=[1e-4, 1e-2, 1, 1e4], grid=grid)
    bits = [trial["bits"] for trial in sweep(shortcut_problem(), settings).trials]
    assert bits[0] > bits[1] >= bits[2] >= bits[3] - 1e-6
    assert bits[3] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(("sweep", "kind"), GAMES)
@pytest.mark.parametrize(
    "shape",
    [{"rows": 1, "val_rows": 2, "width": 1}, {"rows": 5, "val_rows": 1}, {"rows": 50, "classes": 62}],
    ids=str,
)
def test_odd_shapes_give_finite_results(sweep, kind, shape, shortcut_problem):
    problem = shortcut_problem(**shape)
    outcome = sweep(problem, AdversarySettings(kind=kind, beta=[0.01], grid={"step": [10]}))
    assert outcome.head.logits(problem.val).isfinite().all()
    assert all(array.isfinite().all() for array in outcome.arrays.values())
    assert float(outcome.arrays["weight"].sum()) == pytest.approx(1)
