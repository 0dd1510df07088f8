"""Stages one and three. Times leave out loading the model, on both sides."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import cosine_similarity

from benchmarks.measuring import clock, fastest, isolated
from benchmarks.plain import networks as plain
from benchmarks.rows.comparison import Bench, Comparison
from brdro_pipe.cache.rows import Rows
from brdro_pipe.configs.layers import preset_layer
from brdro_pipe.configs.settings import DataSettings, TrainSettings
from brdro_pipe.stages.data.images import check_images
from brdro_pipe.stages.data.types import Data, Images, Inputs, Texts, row_numbers
from brdro_pipe.stages.methods.weighter import Batch, Weighter
from brdro_pipe.stages.training.hardware import Hardware
from brdro_pipe.stages.training.inference import feature_blocks, frozen_features
from brdro_pipe.stages.training.loop import Training
from brdro_pipe.stages.training.networks.base import Network
from brdro_pipe.stages.training.networks.factory import create_network

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMAGES, TEXTS, STEPS = 640, 4000, 5
BASELINE_PART = 5  # a baseline gets one input in this many, and its time is multiplied to match


def image_features(bench: Bench) -> Iterator[Comparison]:
    paths, _ = _photographs(bench, IMAGES * bench.size)
    network, hardware = _resnet(bench), Hardware.find(bench.device)
    ours, features = _extract(network, Images(paths, upright=False), len(paths), hardware)
    size, model = network.inference_rows(hardware), frozen_features(network, hardware)
    [batch] = network.feed(Images(paths, upright=False)).batches([np.arange(size)], hardware)
    repeats = len(paths) // size // 2 + 1
    bare, [*_, ready] = fastest(lambda: [model(batch) for _ in range(repeats)])
    theirs, their_features = isolated(
        plain.image_features, network.settings.backbone, paths[::BASELINE_PART], bench.device
    )
    work = f"ResNet-50 features of {len(paths):,} JPEG files, {_precision(network, hardware)}"
    yield Comparison(
        work,
        "a plain fp32 loop",
        ours,
        theirs * BASELINE_PART,
        _target(network, hardware),
        *_likeness(features[::BASELINE_PART], their_features),
    )
    bare *= len(paths) / (repeats * size)
    yield Comparison(
        work, "the model on ready tensors", ours, bare, 0.85, *_likeness(features[:size], ready.cpu())
    )


def fine_tuning(bench: Bench) -> Iterator[Comparison]:
    network, hardware = _resnet(bench), Hardware.find(bench.device)
    steps, size = STEPS * bench.size, network.settings.batch_size
    paths, labels = _photographs(bench, steps * size)
    head = {name: value.cpu().clone() for name, value in network.head.state_dict().items()}
    watcher, feed = Watcher(steps), network.feed(Images(paths, upright=False))
    training = Training(network, feed, np.arange(len(paths)), labels, watcher, 0, hardware)
    training.run(bench.scratch / "checkpoint.pt", lambda epoch: {})
    order = torch.cat([batch.rows for batch in watcher.batches]).tolist()
    inputs = [paths[row] for row in order], labels[order].tolist()
    times, losses = isolated(plain.fine_tune, network.settings.backbone, head, *inputs, size, bench.device)
    gap = max(
        abs(float(batch.losses.mean()) - loss) for batch, loss in zip(watcher.batches, losses, strict=True)
    )
    yield Comparison(
        f"ResNet-50 fine-tuning, {steps - 2} steps of {size}, {_precision(network, hardware)}",
        "a plain fp32 loop",
        np.ptp(watcher.times),
        np.ptp(times),
        _target(network, hardware),
        f"a step's two losses differ by at most {gap:.4f}",
        gap < 0.05,
    )


def text_features(bench: Bench) -> Iterator[Comparison]:
    column = pd.read_csv(bench.texts, usecols=[bench.text_column], keep_default_na=False)[bench.text_column]
    texts = column.sample(TEXTS * bench.size, replace=True, random_state=0).tolist()
    train = TrainSettings(backbone=TEXT_MODEL, epochs=0, max_tokens=plain.FIXED_TOKENS)
    network, hardware = _network(bench, train, Texts([texts])), Hardware.find(bench.device)
    ours, features = _extract(network, Texts([texts]), len(texts), hardware)
    theirs, their_features = isolated(plain.text_features, TEXT_MODEL, texts[::BASELINE_PART], bench.device)
    yield Comparison(
        f"MiniLM features of {len(texts):,} texts, {_precision(network, hardware)}",
        f"padding to {plain.FIXED_TOKENS} tokens, in fp32",
        ours,
        theirs * BASELINE_PART,
        4,
        *_likeness(features[::BASELINE_PART], their_features),
    )


class Watcher(Weighter):
    """Plain training, which keeps its batches and notes the times of its second step and its last."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.timed = (1, steps - 1)
        self.times: list[float] = []
        self.batches: list[Batch] = []

    def forward(self, batch: Batch) -> torch.Tensor:
        if len(self.batches) in self.timed:
            self.times.append(clock())
        self.batches.append(batch)
        return super().forward(batch)


def _photographs(bench: Bench, count: int) -> tuple[list[Path], np.ndarray]:
    table = pd.read_csv(bench.waterbirds / "metadata.csv").sample(frac=1, random_state=0)
    table = table.iloc[np.arange(count) % len(table)]
    return [bench.waterbirds / name for name in table["img_filename"]], table["y"].to_numpy(copy=True)


def _resnet(bench: Bench) -> Network:
    recipe = preset_layer(DataSettings(dataset="waterbirds"))["train"]
    return _network(bench, TrainSettings(**recipe | {"epochs": 1}), Images([]))


def _network(bench: Bench, train: TrainSettings, inputs: Inputs) -> Network:
    none = np.zeros(0, np.int64)
    data = Data(Rows(row_numbers(0), none, none, none, ["no", "yes"], {}), inputs, [])
    network, _ = create_network(train.model_copy(update={"precision": bench.precision}), data, none, 0)
    return network.to(bench.device)


def _extract(network: Network, inputs: Inputs, count: int, hardware: Hardware) -> tuple[float, torch.Tensor]:
    """All that `extract` does between the raw inputs and the blocks that it writes."""

    def extract(count: int) -> torch.Tensor:
        if isinstance(inputs, Images):
            check_images(replace(inputs, sources=inputs.sources[:count]))
        blocks = feature_blocks(network, network.feed(inputs), np.arange(count), hardware, "Extracting")
        return torch.from_numpy(np.concatenate(list(blocks)))

    extract(4)
    return fastest(lambda: extract(count))


def _precision(network: Network, hardware: Hardware) -> str:
    return "bf16" if network.uses_bf16(hardware) else "fp32"


def _target(network: Network, hardware: Hardware) -> float:
    """Without matrix units for bf16, the aim is to be no slower."""
    if not network.uses_bf16(hardware):
        return 1
    return 2 if hardware.device.type == "cuda" else 3 if torch.cpu.get_capabilities().get("amx_bf16") else 1


def _likeness(ours: torch.Tensor, theirs: torch.Tensor) -> tuple[str, bool]:
    least = float(cosine_similarity(ours, theirs).min())
    return f"least cosine between a row's two vectors {least:.5f}", least > 0.995
