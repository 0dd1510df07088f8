from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from brdro_pipe.configs.errors import UserError
from brdro_pipe.stages.methods.problem import Dump, Features
from brdro_pipe.stages.methods.registry import Live, find_method, method_names
from brdro_pipe.stages.methods.weighter import Batch

SHORT = {"step": [4, 16], "decay": [0.01]}
STEPPED = {"afr", "bpa", "cvar", "gdro", "george", "lff", "xrm"}
LIVE = [name for name in method_names() if find_method(name).live]


def quickly(name, problem):
    return find_method(name).fit(problem, SHORT if name in STEPPED else {"decay": [0.01]})


def test_the_fourteen_methods_are_found():
    assert " ".join(method_names()) == "afr bpa cvar dfr erm gdro george jtt lff rwg rwy subg suby xrm"


@pytest.mark.parametrize("name", ["gdro", "rwg", "subg", "dfr", "jtt", "afr", "xrm"])
def test_it_beats_plain_training_on_the_worst_group(name, shortcut_problem, worst_val_group):
    problem = shortcut_problem()
    plain, robust = (worst_val_group(problem, find_method(n).fit(problem, {})) for n in ("erm", name))
    assert robust > plain + 0.1


@pytest.mark.parametrize("name", method_names())
@pytest.mark.parametrize(
    "shape",
    [
        {"rows": 2, "val_rows": 1},
        {"rows": 1, "val_rows": 3, "width": 1},
        {"rows": 9, "val_rows": 4, "present": 1},
        {"rows": 20, "val_rows": 30, "classes": 5, "present": 3, "width": 40},
        {"rows": 50, "val_rows": 70, "classes": 62},
    ],
    ids=str,
)
def test_odd_shapes_give_a_finite_head_that_predicts_no_empty_class(name, shape, shortcut_problem):
    problem = shortcut_problem(**shape)
    outcome = quickly(name, problem)
    logits = outcome.head.logits(problem.val)
    seen = problem.val_labels if name == "dfr" else problem.train_labels
    assert logits.shape == (shape["val_rows"], problem.classes)
    assert logits.isfinite().all()
    assert torch.isin(logits.argmax(1), seen).all()
    assert all(array.isfinite().all() for array in outcome.arrays.values())
    if "weight" in outcome.arrays:
        assert float(outcome.arrays["weight"].sum()) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("name", method_names())
def test_constant_features_give_a_finite_head(name, shortcut_problem):
    ones = Features(np.ones((30, 5), np.float32))
    problem = replace(shortcut_problem(30, 30), dumps=[Dump(0, ones, ones)])
    assert quickly(name, problem).head.logits(ones).isfinite().all()


@pytest.mark.parametrize("name", method_names())
def test_without_attributes_it_runs_or_says_what_it_lacks(name, shortcut_problem):
    problem = replace(shortcut_problem(80, 40), val_groups=None, train_groups=None)
    if find_method(name).needs_groups:
        with pytest.raises(UserError, match="attributes"):
            quickly(name, problem)
    else:
        assert quickly(name, problem).groups_used == "none"


@pytest.mark.parametrize("name", method_names())
def test_it_reports_the_groups_that_it_used(name, shortcut_problem):
    expected = find_method(name).needs_groups or ("none" if name in ("erm", "xrm") else "selection")
    assert quickly(name, shortcut_problem(80, 40)).groups_used == expected


@pytest.mark.parametrize("name", method_names())
def test_a_trial_scores_the_same_alone_as_in_its_stack(name, shortcut_problem):
    problem, fit = shortcut_problem(200, 100), find_method(name).fit
    grid = {"decay": [0.003, 0.1]} | ({"step": [20]} if name in STEPPED else {})
    stack = fit(problem, grid).trials
    for trial in (stack[0], stack[len(stack) // 2], stack[-1]):
        own = {key: [value] for key, value in trial.items() if key != "score" and not key.startswith("val_")}
        [alone] = fit(problem, own).trials
        assert alone["score"] == pytest.approx(trial["score"], abs=2e-3)


@pytest.mark.parametrize("name", method_names())
def test_a_mistyped_parameter_is_refused(name, shortcut_problem):
    with pytest.raises(UserError, match="Did you mean 'decay'"):
        find_method(name).fit(shortcut_problem(20, 20), {"decai": [0.1]})


@pytest.mark.parametrize("name", LIVE)
def test_a_live_weighter_resumes_from_its_state(name, shortcut_problem):
    problem, method = shortcut_problem(80, 40), find_method(name)
    arrays = quickly(name, problem).arrays if method.two_phase else {}
    live = Live(problem.train_labels, 2, 12, 0, {}, problem.train_groups, arrays)
    running, resumed, generator = method.live(live), method.live(live), torch.Generator().manual_seed(0)

    def batch():
        rows = torch.randperm(80, generator=generator)[:32]
        losses = torch.rand(running.learners_per_trial, 32, generator=generator)
        return Batch(losses, problem.train_labels[rows], rows, torch.zeros(32, 12))

    for _ in range(5):
        running(batch())
    resumed.load_state_dict(deepcopy(running.state_dict()))
    last = batch()
    weights = running(last)
    assert weights.shape == last.losses.shape
    assert weights.min() >= 0 and weights.sum() > 0
    assert torch.equal(weights, resumed(last))
    # Tensors on this device hold no values, so any step that reads one fails.
    running.to("meta")(Batch(*(tensor.to("meta") for tensor in vars(last).values())))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", method_names())
def test_cuda_agrees_with_the_cpu(name, shortcut_problem):
    problem, cuda = shortcut_problem(), torch.device("cuda")
    tensors = {key: value.to(cuda) for key, value in vars(problem).items() if torch.is_tensor(value)}
    there = quickly(name, replace(problem, **tensors, device=cuda, shared={})).trials
    here = quickly(name, problem).trials
    assert [trial["score"] for trial in there] == pytest.approx([trial["score"] for trial in here], abs=0.02)
