from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import AdversarySettings
from brdro_pipe.stages.evaluation.groups import Groups
from brdro_pipe.stages.methods.brdro import rounds
from brdro_pipe.stages.methods.brdro.rounds import sweep_rounds
from brdro_pipe.stages.methods.problem import Dump, Features, Head, Problem

DEFAULTS = AdversarySettings()
KINDS = ["vib", "l2", "l1", "kernel"]


class World:
    """Each class has a quiet mark of its own, and a loud context that most training rows keep to."""

    def __init__(self, classes=2, loud=4.0, quiet=2.2, width=16, seed=0):
        self.classes, self.rng = classes, np.random.default_rng(seed)
        axes = np.linalg.qr(self.rng.normal(size=(width, width)))[0]
        self.marks, self.contexts = quiet * axes[:classes], loud * axes[classes : 2 * classes]

    def draw(self, count, stray):
        labels = self.rng.integers(self.classes, size=count)
        strays = self.rng.random(count) < stray
        context = (labels + strays * self.rng.integers(1, self.classes, count)) % self.classes
        rows = self.marks[labels] + self.contexts[context]
        return (rows + self.rng.normal(size=rows.shape)).astype("f4"), labels, strays

    def problem(self, rows=1500, known=None):
        """Validation rows are drawn like training rows. The first `known` of them have attributes."""
        self.rows, self.labels, self.strays = self.draw(rows, 0.07)
        val, labels, strays = self.draw(1500, 0.07)
        ids = np.where(np.arange(1500) < (1500 if known is None else known), 2 * labels + strays, -1)
        groups = None if known == 0 else Groups.from_ids(ids, list(map(str, range(2 * self.classes))))
        return replace(posed(self.rows, self.labels, val, labels, self.classes), val_groups=groups)

    def worst(self, outcome=None, by_class=False):
        """On fresh rows, of the outcome's head or else of class-balanced training."""
        rows, labels, strays = self.draw(30_000, 0.5)
        if outcome is None:
            predicted = LogisticRegression(class_weight="balanced").fit(self.rows, self.labels).predict(rows)
        else:
            predicted = outcome.head.logits(Features(rows)).argmax(1).numpy()
        groups = labels if by_class else 2 * labels + strays
        return min((predicted == labels)[groups == group].mean() for group in np.unique(groups))


def posed(rows, labels, val, val_labels, classes):
    labels, val_labels = torch.as_tensor(labels), torch.as_tensor(val_labels)
    return Problem([Dump(0, Features(rows), Features(val))], classes, labels, val_labels, labels < 0, None)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_finds_the_minority_and_repairs_it(kind):
    world = World()
    outcome = sweep_rounds(world.problem(), AdversarySettings(kind=kind))
    assert world.worst() < 0.8 < 0.86 < world.worst(outcome)
    assert outcome.arrays["weight"][world.strays].sum() > 0.3
    assert outcome.arrays["adversary_score"][world.strays].median() > 2
    assert (outcome.arrays["found_group"] // 2 == torch.from_numpy(world.labels)).all()
    assert (outcome.groups_used, outcome.notes) == ("selection", [])


@pytest.mark.parametrize("known", [0, 100])
def test_found_groups_stand_in_for_missing_attributes(known):
    world = World()
    outcome = sweep_rounds(world.problem(known=known), DEFAULTS)
    assert world.worst(outcome) > 0.85
    assert len(outcome.arrays["val_judged_group"].unique()) == 4
    assert any("groups that the adversary found" in note for note in outcome.notes) == (known == 0)


def test_a_shortcut_with_no_cluster_of_its_own_falls_to_a_narrow_adversary():
    rng = np.random.default_rng(0)

    def draw(count):
        """The loudest column leans a little with the class, and its sign is the attribute."""
        labels = rng.integers(2, size=count)
        signs = 2 * labels[:, None] - 1
        rows = (rng.normal(size=(count, 30)) + signs * np.r_[0.6, [0.2] * 29]) * np.r_[1.5, [1] * 29]
        rows[:, 1] += rows[:, 0]
        return rows.astype("f4"), labels, 2 * labels + (rows[:, 0] > 0)

    (rows, labels, _), (val, val_labels, ids), (test, test_labels, groups) = map(draw, (4000, 4000, 40_000))
    problem = replace(posed(rows, labels, val, val_labels, 2), val_groups=Groups.from_ids(ids, list("abcd")))
    outcome = sweep_rounds(problem, DEFAULTS)
    predictions = [
        LogisticRegression().fit(rows, labels).predict(test),
        outcome.head.logits(Features(test)).argmax(1).numpy(),
    ]
    plain, ours = (min((each == test_labels)[groups == g].mean() for g in range(4)) for each in predictions)
    assert ours > plain + 0.08
    assert outcome.params["components"] in ("1", "1-2")


@pytest.mark.parametrize("seed", range(3))
def test_luck_alone_does_not_choose_a_repair(seed):
    outcome = sweep_rounds(World(loud=0, seed=seed).problem(known=0), DEFAULTS)
    assert outcome.params["share"] == 0


def test_a_shortcut_is_found_in_features_that_collapsed_onto_the_class():
    world = World(classes=2, width=24)
    # As in a small network's last layer: many columns repeat one prediction, and drown the rest.
    prediction = (world.marks + world.contexts)[1] - (world.marks + world.contexts)[0]
    noise = np.random.default_rng(1).normal(size=24)
    draw, copies = world.draw, np.outer(prediction / 6 + noise, np.ones(200))

    def collapsed(count, stray):
        rows, labels, strays = draw(count, stray)
        return np.c_[rows, rows @ copies].astype("f4"), labels, strays

    world.draw = collapsed
    outcome = sweep_rounds(world.problem(rows=3000, known=0), DEFAULTS)
    assert (outcome.arrays["found_group"][world.strays] % 2).float().mean() > 0.8
    assert world.worst(outcome) > 0.84


def test_six_classes():
    world = World(classes=6)
    outcome = sweep_rounds(world.problem(rows=3000), DEFAULTS)
    assert world.worst(outcome) > world.worst() + 0.15


@pytest.mark.parametrize("known", [0, None])
@pytest.mark.parametrize("classes", [2, 4])
def test_no_harm_without_a_shortcut(classes, known):
    changes = []
    for seed in range(8):  # the offsets' luck moves one seed by two points
        world = World(classes, loud=0, seed=seed)
        outcome = sweep_rounds(world.problem(rows=3000, known=known), DEFAULTS)
        changes.append(world.worst(outcome, by_class=True) - world.worst(by_class=True))
    assert np.mean(changes) > -0.01


def test_flipped_rows_are_not_upweighted():
    world = World(quiet=3.0)
    problem = world.problem(rows=3000)
    flipped = torch.from_numpy(world.rng.random(3000) < 0.15)
    outcome = sweep_rounds(replace(problem, train_labels=problem.train_labels ^ flipped), DEFAULTS)
    upweighted = (outcome.arrays["weight"] > 1 / 3000).float()
    assert upweighted[flipped].mean() <= upweighted[~flipped].mean()
    assert outcome.facts["flip_rate"] == pytest.approx(0.15, abs=0.03)
    assert outcome.arrays["mislabelled"][flipped].mean() > 0.8
    assert world.worst(outcome) > 0.9


@pytest.mark.parametrize(("held_out", "learnt"), [(0, False), (300, False), (300, True)])
def test_an_early_snapshot_shows_memorised_flips_but_not_a_late_learnt_minority(held_out, learnt):
    world = World(quiet=3.0)
    problem, holdout = world.problem(), torch.arange(1500) < held_out
    labels = problem.train_labels ^ torch.from_numpy(world.rng.random(1500) < 0.15)
    # The last snapshot gains a column that gives the label away: on fitted rows, or on all.
    known = torch.where(holdout & (not learnt), problem.train_labels, labels)
    late = Features(np.c_[world.rows, 2 * known - 1]), Features(np.zeros((1500, 17)))
    head = Head(torch.eye(17)[-2:] * torch.tensor([[0.0], [1]]), torch.zeros(2))
    problem = replace(
        problem, dumps=[*problem.dumps, Dump(9, *late, head)], train_labels=labels, holdout=holdout
    )
    assert sweep_rounds(problem, DEFAULTS).facts["flip_rate"] == pytest.approx(
        0 if learnt else 0.15, abs=0.03
    )


def test_a_search_on_a_sample_answers_for_every_row(monkeypatch):
    monkeypatch.setattr(rounds, "SEARCH_ROWS", 1000)
    world = World()
    outcome = sweep_rounds(world.problem(rows=5000), DEFAULTS)
    assert (outcome.arrays["weight"] > 0).sum() == 5000
    assert outcome.arrays["weight"][world.strays].sum() > 0.3
    assert world.worst(outcome) > 0.86


def test_a_seed_gives_one_result():
    first, second = (sweep_rounds(World().problem(rows=300), DEFAULTS) for _ in range(2))
    assert torch.equal(first.head.weight, second.head.weight)
    assert first.trials == second.trials


@pytest.mark.parametrize("kind", KINDS)
def test_the_users_grid_is_swept_and_bits_fall_along_it(kind):
    steps, betas = [], [0.01, 0.1, 0.6]
    problem = replace(World().problem(rows=600), report_progress=lambda *step: steps.append(step))
    grid = {"top_fraction": [0.07], "share": [0.5], "decay": [0.02]}
    trials = sweep_rounds(problem, AdversarySettings(kind=kind, beta=betas, grid=grid)).trials
    assert {(trial["share"], trial["decay"]) for trial in trials} == {(0, 0.02), (0.5, 0.02)}
    wide = [trial for trial in trials if not trial["components"]]
    bits = {trial["beta"]: trial["bits"] for trial in wide if trial["group_size"] == "held"}
    assert bits[0.01] > bits[0.1] > bits[0.6]
    assert steps == sorted(steps)
    assert steps[-1][0] == steps[-1][1]


@pytest.mark.parametrize("grid", [{"size": [0.1]}, {"share": [2.0]}, {"decay": []}])
def test_a_bad_grid_is_refused(grid):
    with pytest.raises(UserError):
        sweep_rounds(World().problem(rows=50), AdversarySettings(grid=grid))


ODD = {
    "two rows": ([0, 1], [0, 1], 2),
    "one class": ([1] * 9, [0, 1, 1], 2),
    "a class of one row": ([0] * 30 + [1], [0, 0, 1], 2),
    "missing classes": ([0, 0, 0, 2, 2, 3], [0, 1, 2, 2], 5),
    "one validation row": ([0, 1, 2] * 9, [1], 3),
    "62 classes": (list(range(62)) + list(range(20)) * 6, list(range(0, 62, 2)), 62),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("case", "spread"), [*((case, 1) for case in ODD), ("missing classes", 0)])
def test_odd_input_gives_a_finite_result(case, spread, kind):
    labels, val_labels, classes = ODD[case]
    rng = np.random.default_rng(0)
    rows, val = (spread * (rng.normal(size=(len(y), 3)) + np.c_[y]) for y in (labels, val_labels))
    settings = AdversarySettings(kind=kind, beta=[0.1, 50], grid={"top_fraction": [0.1, 1], "share": [0.5]})
    outcome = sweep_rounds(posed(rows, labels, val, val_labels, classes), settings)
    assert all(
        part.isfinite().all() for part in (outcome.head.weight, outcome.head.bias, *outcome.arrays.values())
    )
    assert np.isfinite([[trial["score"], trial["bits"]] for trial in outcome.trials]).all()
    assert outcome.arrays["weight"].sum() == pytest.approx(1, abs=1e-5)
    assert set(outcome.head.logits(Features(val)).argmax(1).tolist()) <= set(labels)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", KINDS)
def test_cuda_agrees_with_the_cpu(kind):
    problem, settings, cuda = World().problem(), AdversarySettings(kind=kind), torch.device("cuda")
    moved = {name: getattr(problem, name).to(cuda) for name in ("train_labels", "val_labels", "holdout")}
    theirs = sweep_rounds(replace(problem, device=cuda, shared={}, **moved), settings).head.logits(
        problem.val
    )
    ours = sweep_rounds(problem, settings).head.logits(problem.val)
    assert (theirs.argmax(1).cpu() == ours.argmax(1)).float().mean() > 0.97
