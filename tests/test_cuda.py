"""CUDA against the CPU, in all three stages and for every method.

Each test runs on a real GPU, which skips without one, and on a pretended one. That computes on the CPU, but
refuses what CUDA refuses: tensors of two devices in one operation, and numpy's view of a device's tensor.
"""

from contextlib import contextmanager, nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

import brdro_pipe
from brdro_pipe.stages.methods.registry import LIVE_ADVERSARIES, find_method, method_names
from brdro_pipe.stages.training.loop import Training

CPU, GPU = torch.device("cpu"), torch.device("cuda:0")
SYNTHETIC = {
    "dataset": "synthetic",
    "options": {"rows": 400, "val_rows": 400, "test_rows": 400, "noise_columns": 6},
    "hidden": [12],
    "epochs": 2,
    "batch_size": 64,
    "label_noise": 0.1,
}
SHORT = {"step": [16, 48]}
BY_MINIBATCH = ["afr", "bpa", "cvar", "gdro", "george", "lff", "xrm"]
LIVE = [*LIVE_ADVERSARIES, *(name for name in method_names() if find_method(name).live)]

pytestmark = pytest.mark.filterwarnings("ignore:.*pin_memory")


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def placed(result, gpu):
    for tensor in tree_leaves(result):
        if isinstance(tensor, torch.Tensor):
            tensor.untyped_storage().on_gpu = gpu
    return result


def is_device(value):
    return isinstance(value, torch.device | str) and str(value) in ("cpu", "cuda", "cuda:0")


class PretendedGpu(TorchFunctionMode):
    """Marks the storages that would be on the GPU."""

    WAITING = frozenset(
        {"item", "tolist", "nonzero", "unique", "bincount", "__bool__", "__float__", "__int__"}
    )
    may_wait = True

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, options or {}
        if name == "__get__":
            return self._attribute(function, arguments[0])
        if name in ("_parse_to", "device", "__set__", "untyped_storage", "_has_compatible_shallow_copy_type"):
            return function(*arguments, **options)
        if name in ("to", "cpu"):
            return self._moved(*arguments, *([CPU] if name == "cpu" else []), **options)
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        gpu = any(map(on_gpu, tensors))
        if gpu:
            self._check(name, tensors, arguments, options)
        if is_device(options.get("device")):
            gpu, options = torch.device(options["device"]) != CPU, options | {"device": CPU}
            return placed(function(*arguments, **options).clone(), gpu)
        result = function(*arguments, **options)
        return placed(result, True) if gpu and name != "copy_" else result

    def _attribute(self, getter, tensor):
        name, value = getter.__self__.__name__, getter(tensor)
        if not on_gpu(tensor):
            return value
        return {"device": GPU, "is_cuda": True, "is_cpu": False}.get(name, placed(value, True))

    def _moved(self, tensor, *arguments, **options):
        given, gpu = [*arguments, *options.values()], on_gpu(tensor)
        targets = [on_gpu(each) for each in given if isinstance(each, torch.Tensor)]
        targets += [torch.device(each) != CPU for each in given if is_device(each)]
        arguments, options = tree_map(lambda each: CPU if is_device(each) else each, (arguments, options))
        if targets and targets[0] != gpu:
            assert self.may_wait or options.get("non_blocking"), "A copy makes the host wait."
            options["copy"] = True
        return placed(tensor.to(*arguments, **options), targets[0] if targets else gpu)

    def _check(self, name, tensors, arguments, options):
        assert name not in ("numpy", "__array__"), "numpy cannot see a tensor on the GPU."
        assert options.get("generator") is None, "The CPU's generator cannot draw on the GPU."
        assert self.may_wait or name not in self.WAITING, f"{name} makes the host wait."
        if name in ("__getitem__", "__setitem__"):
            masks = [part for part in tree_leaves(arguments[1]) if getattr(part, "dtype", None) == torch.bool]
            assert self.may_wait or not masks, "A mask makes the host wait."
            # Positions may come from the CPU.
            tensors = [part for part in (arguments[0], *arguments[2:]) if isinstance(part, torch.Tensor)]
        strays = [tensor for tensor in tensors if tensor.ndim and not on_gpu(tensor)]
        assert name == "copy_" or not strays, f"{name} was given tensors of two devices."


class Gpu:
    def __init__(self, real):
        self.real, self.mode = real, nullcontext() if real else PretendedGpu()

    def __call__(self, command, *arguments, **options):
        with self.mode:
            return command(*arguments, device="cuda", **options)

    @contextmanager
    def never_waiting(self):
        self._allow_waiting(False)
        try:
            yield
        finally:
            self._allow_waiting(True)

    def _allow_waiting(self, allowed):
        if self.real:
            torch.cuda.set_sync_debug_mode("default" if allowed else "error")
        self.mode.may_wait = allowed


@pytest.fixture(params=["real", "pretended"])
def gpu(request, monkeypatch):
    real = request.param == "real"
    if real != torch.cuda.is_available():
        pytest.skip("needs a CUDA device" if real else "a real device runs these")
    if not real:
        autocast = torch.autocast
        monkeypatch.setattr(
            torch, "autocast", lambda device_type, *rest, **more: autocast("cpu", *rest, **more)
        )
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **options: True)
        monkeypatch.setattr(torch.cuda, "default_generators", (torch.default_generator,))
    return Gpu(real)


@pytest.fixture
def both(gpu, tmp_path):
    """Runs a command in two work folders, the second on the GPU, and gives each result's id and folder."""

    def run(command, *arguments, device_differs=True, **options):
        cpu, other = tmp_path / "cpu", tmp_path / "gpu"
        first = command(*arguments, device="cpu", workdir=cpu, **options)
        if device_differs:
            second = gpu(command, *arguments, workdir=other, **options)
        else:
            second = command(*arguments, device="cpu", workdir=other, **options)
        assert not second["cached"]
        return [(first["results"][0]["id"], cpu), (second["results"][0]["id"], other)]

    return run


def assert_same_features(pair):
    first, second = (brdro_pipe.load_snapshot(source=id, workdir=folder) for id, folder in pair)
    assert np.linalg.norm(first.features - second.features) < 0.03 * np.linalg.norm(first.features)
    assert np.mean(first.logits.argmax(1) == second.logits.argmax(1)) > 0.97


def assert_same_model(pair):
    """Rounding may tip selection to another trial that is as good, so predictions need only mostly agree."""
    first, second = (brdro_pipe.load_result(id, workdir=folder) for id, folder in pair)
    assert first.arrays.keys() == second.arrays.keys()
    assert np.mean(first.arrays["predictions"] == second.arrays["predictions"]) > 0.93
    assert second.summary["val"]["average"] == pytest.approx(first.summary["val"]["average"], abs=0.04)


def test_the_pretended_gpu_refuses_what_cuda_does():
    with PretendedGpu() as mode:
        there, here = torch.ones(3, device=GPU) * 2, torch.arange(3)
        assert there.device == GPU and there[here].cpu().numpy().sum() == 6
        mode.may_wait = False
        for mistake in (
            lambda: there + here,
            lambda: here[there.long()],
            there.numpy,
            there.tolist,
            there.cpu,
        ):
            with pytest.raises(AssertionError):
                mistake()


@pytest.mark.parametrize(
    "options",
    [SYNTHETIC, SYNTHETIC | {"epochs": 0}, {"dataset": "digits", "epochs": 1, "lr": 1e-3}],
    ids=["vectors", "untrained", "images"],
)
def test_extract(both, options):
    assert_same_features(both(brdro_pipe.extract, **options))


def test_extract_with_a_timm_backbone(both, miniatures):
    network = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "resize": 32, "epochs": 0}
    assert_same_features(both(brdro_pipe.extract, dataset="waterbirds", root=miniatures, **network))


def test_extract_with_a_text_backbone(both, miniatures, tiny_bert):
    data = {"dataset": "civilcomments", "root": miniatures}
    assert_same_features(both(brdro_pipe.extract, **data, backbone=str(tiny_bert), epochs=1))


@pytest.mark.parametrize("classes", [2, 3])
def test_import_and_the_default_sweep_without_groups(both, tmp_path, classes):
    random = np.random.default_rng(1)
    labels = np.arange(900) % classes
    np.savez(tmp_path / "f.npz", features=random.normal(size=(900, 8)) + 3 * np.eye(8)[labels], labels=labels)
    assert_same_features(both(brdro_pipe.import_features, tmp_path / "f.npz", label_noise=0.2))
    assert_same_model(both(brdro_pipe.adversary))


@pytest.mark.parametrize(
    ("solver", "kind"),
    [
        ("ftrl", "l2"),
        *((solver, kind) for solver in ("rounds", "online") for kind in LIVE_ADVERSARIES.values()),
    ],
)
def test_adversary(both, solver, kind):
    both(brdro_pipe.extract, device_differs=False, **SYNTHETIC)
    options = {"snapshot": "all" if kind == "l2" else None, "grid": {} if solver == "rounds" else SHORT}
    assert_same_model(both(brdro_pipe.adversary, solver=solver, kind=kind, **options))


@pytest.mark.parametrize("method", method_names())
def test_head(both, method):
    both(brdro_pipe.extract, device_differs=False, **SYNTHETIC)
    assert_same_model(both(brdro_pipe.head, method, methods=dict.fromkeys(BY_MINIBATCH, SHORT)))


@pytest.mark.parametrize("method", [None, *LIVE])
def test_retrain_never_waits_inside_a_step(both, gpu, monkeypatch, method):
    def step(training, *arguments, plainly=Training._train_step):
        # The first step makes the optimiser's state.
        with gpu.never_waiting() if training.step and training.hardware.device != CPU else nullcontext():
            plainly(training, *arguments)

    both(brdro_pipe.extract, device_differs=False, **SYNTHETIC)
    if method is None:
        both(brdro_pipe.adversary, device_differs=False)
    monkeypatch.setattr(Training, "_train_step", step)
    grids = {method: SHORT} if method in ("bpa", "george", "xrm") else {}
    assert_same_model(both(brdro_pipe.retrain, method, methods=grids))


def test_predict(gpu, tmp_path):
    values = np.random.default_rng(1).normal(size=(300, 3))
    table, where = tmp_path / "rows.csv", {"workdir": tmp_path / "work"}
    pd.DataFrame(values, columns=list("abc")).assign(label=values.sum(1) > 0).to_csv(table, index=False)
    gpu(brdro_pipe.run, data=table, label="label", epochs=2, **where)
    brdro_pipe.predict(table, tmp_path / "cpu.csv", device="cpu", **where)
    gpu(brdro_pipe.predict, table, tmp_path / "gpu.csv", **where)
    first, second = (pd.read_csv(tmp_path / name).iloc[:, 2:] for name in ("cpu.csv", "gpu.csv"))
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_the_classifier(gpu):
    values = np.random.default_rng(1).normal(size=(600, 5))
    labels = values.sum(1) > 0

    def predictions(device):
        return brdro_pipe.BRDROClassifier(device=device).fit(values, labels).predict(values)

    assert np.mean(gpu(predictions) == predictions("cpu")) > 0.97


@pytest.mark.parametrize("kind", LIVE_ADVERSARIES.values())
def test_the_loss(gpu, kind):
    def last_weights(device):
        torch.manual_seed(0)
        inputs, layer = torch.randn(64, 6).to(device), torch.nn.Linear(6, 2).to(device)
        loss = brdro_pipe.BRDROLoss(layer, kind)
        for _ in range(10):
            loss(layer(inputs), inputs[:, 0] > 0).backward()
        return loss.weights.cpu()

    torch.testing.assert_close(gpu(last_weights), last_weights("cpu"), rtol=1e-3, atol=1e-6)
