import random
import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import brdro_pipe
from brdro_pipe import Learner, UserError
from brdro_pipe.stages.job import Machine

TRAINING = {"epochs": 2, "lr": 0.02, "batch_size": 64}
SWEEP = {"beta": 0.1, "grid": {"top_fraction": [0.1], "share": [0.5], "decay": [0.01]}}


class Net(nn.Module):
    """Has what trips up a wrapper: batch norm, `view` after a convolution, a step after the last layer."""

    def __init__(self, outputs=2, bias=True):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm = nn.Conv2d(1, 4, 1), nn.BatchNorm2d(4)
        self.mix, self.hidden = nn.Conv2d(4, 4, 1), nn.Linear(24, 8)
        self.fc, self.temperature = nn.Linear(8, outputs, bias), 2.0

    def forward(self, rows):
        maps = self.mix(self.norm(self.conv(rows.view(-1, 1, 2, 3))))
        return self.fc(self.hidden(maps.view(len(rows), -1)).relu()) / self.temperature


class Jittered:
    def __init__(self, rows, noise=lambda: torch.randn(6) + np.random.randn() + random.random()):
        self.rows, self.noise = rows, noise

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        inputs, *rest = self.rows[row]
        return inputs + 0.1 * self.noise(), *rest


@pytest.fixture
def sets(shortcut):
    made = {"train": shortcut(300, 0.9, 0), "val": shortcut(150, 0.5, 1), "test": shortcut(150, 0.5, 2)}
    return {name: TensorDataset(*map(torch.from_numpy, rows)) for name, rows in made.items()}


@pytest.mark.parametrize("layer", [{}, {"outputs": 1}, {"outputs": 10, "bias": False}])
def test_hands_back_the_module_that_was_scored_and_leaves_the_original(sets, tmp_path, layer):
    model = Net(**layer)
    before = deepcopy(model.state_dict())
    reply = brdro_pipe.run(learner=Learner(model, "fc", **sets), workdir=tmp_path, **TRAINING, **SWEEP)
    for result in reply["results"][:2]:
        repaired = brdro_pipe.load_repaired(model, result["id"], workdir=tmp_path)
        logits = repaired(sets["test"].tensors[0])
        predictions = logits[:, 0] > 0 if layer.get("outputs") == 1 else logits.argmax(1)
        stored = brdro_pipe.load_result(result["id"], workdir=tmp_path).arrays["predictions"]
        assert type(repaired) is Net and np.array_equal(predictions, stored[-150:])
        assert result["test"]["average"] > 0.7 and len(result["test"]["groups"]) == 4
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and not model.fc._forward_hooks


@pytest.mark.parametrize("outputs", [1, 2])
def test_with_no_epochs_the_plain_model_is_theirs(sets, tmp_path, outputs):
    model = Net(outputs).eval()
    brdro_pipe.extract(learner=Learner(model, "fc", **sets), workdir=tmp_path, epochs=0)
    theirs = 2 * model(sets["test"].tensors[0]).detach().numpy()
    margins = np.diff(brdro_pipe.load_snapshot(workdir=tmp_path).logits[-150:])
    np.testing.assert_allclose(margins, np.diff(theirs) if outputs == 2 else theirs, atol=1e-5)


def test_the_fingerprint_follows_weights_settings_code_and_rows(sets):
    def another_forward(learner):
        learner.model.__class__ = type(
            "Net", (Net,), {"forward": lambda self, rows: Net.forward(self, -rows)}
        )

    small = TensorDataset(*(part[:20] for part in sets["train"].tensors))
    learner = Learner(Net(), "fc", small)
    seen = [learner.fingerprint(Machine())]
    assert Learner(Net().eval(), "fc", deepcopy(small)).fingerprint(Machine()) == seen[0]
    for change in [
        lambda learner: learner.model.conv.bias.data.add_(1),
        lambda learner: learner.model.norm.running_mean.add_(1),
        lambda learner: learner.model.conv.requires_grad_(False),
        lambda learner: setattr(learner.model, "temperature", 1.0),
        another_forward,
        *(lambda _, part=part: part[-1].add_(1) for part in small.tensors),
    ]:
        change(learner)
        seen.append(learner.fingerprint(Machine()))
    assert len(set(seen)) == len(seen)


def test_a_repeat_is_cached_and_a_changed_learner_cannot_retrain(sets, tmp_path):
    learner = Learner(Net(), "fc", **sets)
    assert [brdro_pipe.extract(learner=learner, workdir=tmp_path, **TRAINING)["cached"] for _ in "12"] == [
        False,
        True,
    ]
    brdro_pipe.adversary(workdir=tmp_path, **SWEEP)
    assert (
        brdro_pipe.retrain(learner=learner, workdir=tmp_path, start="repaired")["results"][0]["test"][
            "average"
        ]
        > 0.7
    )
    sets["train"].tensors[0][7, 0] += 1
    for given in (learner, None):
        with pytest.raises(UserError, match="same `learner`"):
            brdro_pipe.retrain(learner=given, workdir=tmp_path)
    for command in (
        lambda: brdro_pipe.predict("x.csv", "y.csv", workdir=tmp_path),
        lambda: brdro_pipe.evaluate("x.csv", workdir=tmp_path),
    ):
        with pytest.raises(UserError, match="load_repaired"):
            command()
    with pytest.raises(UserError, match="do not fit"):
        brdro_pipe.load_repaired(nn.ModuleDict({"fc": nn.Linear(8, 2)}), workdir=tmp_path)


def test_workers_change_nothing_and_augmentation_is_for_training_only(sets, tmp_path):
    def features(name, train, workers):
        learner = Learner(Net(), "fc", train, sets["val"], unaugmented=sets["train"])
        brdro_pipe.extract(
            learner=learner, workdir=tmp_path / name, workers=workers, dump_every=2, **TRAINING
        )
        return brdro_pipe.load_snapshot(workdir=tmp_path / name)

    alone, helped = (features(str(workers), Jittered(sets["train"]), workers) for workers in (0, 2))
    assert np.array_equal(alone.features, helped.features)
    assert not np.array_equal(alone.features, features("plain", sets["train"], 0).features)
    model = brdro_pipe.load_repaired(Net(), workdir=tmp_path / "0")
    np.testing.assert_allclose(alone.logits[:300], 2 * model(sets["train"].tensors[0]).detach(), atol=1e-4)


def test_takes_named_labels_and_keyword_inputs_of_any_length(tmp_path):
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.out = nn.Embedding(9, 4, padding_idx=0), nn.Linear(4, 3)

        def forward(self, *, ids):
            return {"logits": self.out(self.words(ids).sum(1)).log_softmax(1)}

    def collate(texts):
        return {"ids": nn.utils.rnn.pad_sequence(list(map(torch.tensor, texts)), batch_first=True)}

    rows = [([1 + row % 3] * (1 + row % 20), "cab"[row % 3], {"long": row % 20 > 9}) for row in range(120)]
    learner = Learner(Bag(), "out", rows, collate=collate)
    result = brdro_pipe.extract(learner=learner, workdir=tmp_path, workers=0, epochs=5, lr=0.1)["results"][0]
    assert result["classes"] == ["a", "b", "c"] and "b, long=True" in result["val"]["groups"]
    assert result["val"]["average"] == 1 and result["test"] is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda rows: Learner(Net(), "fcc", rows), "Did you mean 'fc'"),
        (lambda rows: Learner(Net(), "hidden", rows), "does not give the module's predictions"),
        (lambda rows: Learner(Net(), "fc", DataLoader(rows)), "give its `dataset`"),
        (lambda rows: Learner(Net(), "fc", list(rows.tensors[0])), r"not \(inputs, label\)"),
        (lambda rows: Learner(Net(), "fc", [("text", 0)]), "`collate`"),
        (lambda rows: Learner(Net(), "fc", [(torch.ones(6), torch.eye(2)[0])]), "several values"),
        (lambda rows: Learner(Net(), "fc", [(torch.ones(6), -1)]), "Unknown class '-1'"),
        (
            lambda rows: Learner(Net(), "fc", Jittered(rows, np.random.default_rng().random)),
            "other inputs each",
        ),
    ],
)
def test_refuses_mistakes(sets, tmp_path, make, message):
    with pytest.raises(UserError, match=message):
        brdro_pipe.extract(learner=make(sets["val"]), workdir=tmp_path, workers=0)


def test_refuses_settings_that_would_do_nothing(sets, tmp_path):
    with pytest.raises(UserError, match="`augment` has no effect"):
        brdro_pipe.extract(learner=Learner(Net(), "fc", sets["val"]), workdir=tmp_path, augment=True)


def test_imports_only_what_it_needs_and_another_process_finds_its_result(tmp_path):
    code = """
import sys, brdro_pipe
assert "torch" not in sys.modules and "Learner" in dir(brdro_pipe)
import torch
torch.manual_seed(0)
rows = torch.utils.data.TensorDataset(torch.randn(40, 3), torch.arange(40) % 2)
class Own(torch.nn.Sequential):
    def forward(self, rows):
        return self[0](rows) if "a" in {"a", "b"} else [row for row in rows]
model = Own(torch.nn.Linear(3, 2))
print(brdro_pipe.extract(learner=brdro_pipe.Learner(model, "0", rows), epochs=0)["cached"])
brdro_pipe.load_repaired(model)
assert not {"timm", "torchvision", "transformers"} & set(sys.modules)
"""
    outputs = [subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) for _ in "12"]
    assert outputs == ["False\n", "True\n"]
