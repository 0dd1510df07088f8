import pytest
import torch
from sklearn.linear_model import LogisticRegression

from brdro_pipe.stages.methods.baselines.bpa import Bpa
from brdro_pipe.stages.methods.baselines.cvar import Cvar
from brdro_pipe.stages.methods.baselines.gdro import GroupDro
from brdro_pipe.stages.methods.baselines.lff import Lff
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.brdro.ftrl import Leader, tail_cuts
from brdro_pipe.stages.methods.brdro.players import ADVERSARIES
from brdro_pipe.stages.methods.grids import columns
from brdro_pipe.stages.methods.minibatch import batches, checkpoints, descend
from brdro_pipe.stages.methods.weighter import Weighter

NAMES = ("head_lr", "decay", "alpha", "q", "step_size", "adjustment", "beta", "lr", "top_fraction")
TRIALS = [
    dict(zip(NAMES, values, strict=True))
    for values in [(1, 0.01, 0.2, 0.7, 0.1, 0, 0.01, 0.3, 0.1), (0.3, 0.1, 0.5, 0.2, 0.01, 2, 0.1, 1, 0.3)]
]


@pytest.mark.parametrize("classes", [2, 3])
def test_plain_descent_reaches_scikit_learns_optimum(classes, shortcut_problem):
    problem = shortcut_problem(100, 10, classes)
    rows, labels, settings = projected(problem).train, problem.train_labels, [{"head_lr": 2, "decay": 0.05}]
    [heads] = descend(rows, labels, classes, Weighter(), columns(settings), [1500], 0)
    expected = LogisticRegression(C=1 / (0.05 * 100), tol=1e-8).fit(rows, labels).predict_proba(rows)
    assert heads.logits(rows)[0].softmax(1).numpy() == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ["cvar", "gdro", "lff", "bpa", "ftrl", *ADVERSARIES])
def test_a_stack_gives_the_heads_of_separate_runs(name, classes, shortcut_problem):
    problem = shortcut_problem(300, 10, classes)
    rows, labels = projected(problem).train, problem.train_labels
    makers = {
        "cvar": Cvar,
        "gdro": lambda settings: GroupDro(settings, problem.train_groups),
        "lff": lambda settings: Lff(settings, labels),
        "bpa": lambda settings: Bpa(settings, problem.train_groups),
        "ftrl": lambda settings: Leader(settings, tail_cuts(rows, labels, classes)),
    }
    make = makers.get(name, lambda settings: ADVERSARIES[name](settings, classes, rows.shape[1], 0))

    def logits(trials):
        [heads] = descend(rows, labels, classes, make(columns(trials)), columns(trials), [30], 0)
        return heads.logits(rows)

    separate = torch.cat([logits([trial]) for trial in TRIALS])
    torch.testing.assert_close(logits(TRIALS), separate, atol=1e-4, rtol=0)
    assert not torch.allclose(separate[0], separate[1], atol=0.01)


def test_batches_follow_the_sampling_weights():
    stream = batches(3, torch.tensor([3.0, 0.0, 1.0]), 0, torch.device("cpu"))
    drawn = torch.cat([next(stream) for _ in range(1000)])
    assert (drawn.bincount() / len(drawn)).tolist() == pytest.approx([0.75, 0, 0.25], abs=0.03)


def test_checkpoints_may_be_given_in_epochs(shortcut_problem):
    grid = {"epoch": [0.5, 3], "decay": [0.1]}
    found = checkpoints(shortcut_problem(4 * 128), {}, grid, lambda settings: Weighter())
    assert [checkpoint.trials[0]["step"] for checkpoint in found] == [2, 12]
