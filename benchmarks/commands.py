"""Times every command, every method and the Python interface, on small and large generated inputs.

A command's time is that of its whole process. The methods and the Python interface run in this one.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import numpy as np
import pandas as pd
import torch

import brdro_pipe
from benchmarks.generated import Shape, write_features
from benchmarks.measuring import clock, print_table, run_command
from brdro_pipe.cache.rows import TRAIN
from brdro_pipe.configs.settings import Kind
from brdro_pipe.stages.methods.registry import method_names

TABLE_ROWS = {"small": 2_000, "large": 500_000}
FEATURES = {"small": Shape(1_200, 400, 400, 384, classes=3), "large": Shape(100_000, 20_000, 20_000, 1024, 3)}
LOSS_BATCHES, LOSS_CALLS = {"small": 32, "large": 1024}, 1000
Works = Iterator[tuple[str, Callable[[], object]]]


def commands(size: str, scratch: Path, device: str) -> Works:
    table, here, on = scratch / "table.csv", ["--workdir", scratch / "work"], ["--device", device]
    _write_table(table, TABLE_ROWS[size])
    for words in (
        ["extract", "--data", table, "--label", "repaid", "--attributes", "region", *on],
        ["adversary", *on],
        ["head", *on],
        ["retrain", *on],
        ["predict", table, "--out", scratch / "predictions.csv", *on],
        ["evaluate", table, *on],
        ["report"],
        ["export", "--out", scratch / "exported"],
        ["status"],
        ["clean", "--all", "--yes"],
    ):
        yield f"`{words[0]}`", partial(run_command, *words, *here)


def methods(size: str, scratch: Path, device: str) -> Works:
    write_features(scratch / "features.npz", FEATURES[size])
    where = {"workdir": scratch / "work", "device": device}
    yield "`import`", partial(brdro_pipe.import_features, scratch / "features.npz", **where)
    for kind in get_args(Kind):
        yield f"`adversary --kind {kind}`", partial(brdro_pipe.adversary, kind=kind, **where)
    for solver in ("online", "ftrl"):
        yield f"`adversary --solver {solver}`", partial(brdro_pipe.adversary, solver=solver, **where)
    for name in method_names():
        yield f"`head --method {name}`", partial(brdro_pipe.head, name, **where)


def python(size: str, scratch: Path, device: str) -> Works:
    shape = FEATURES[size]
    write_features(scratch / "features.npz", shape)
    with np.load(scratch / "features.npz") as file:
        chosen = file["split"] == TRAIN
        values, labels = file["features"][chosen].astype(np.float32), file["labels"][chosen]
    classifier = brdro_pipe.BRDROClassifier(device=device)
    yield "`BRDROClassifier.fit`", partial(classifier.fit, values, labels)
    yield "`BRDROClassifier.predict`", partial(classifier.predict, values)

    inputs, own = (torch.from_numpy(part[: LOSS_BATCHES[size]]).to(device) for part in (values, labels))
    layer = torch.nn.Linear(shape.width, shape.classes, device=device)
    loss = brdro_pipe.BRDROLoss(layer)
    calls = range(LOSS_CALLS)
    yield f"`BRDROLoss`, {len(calls):,} batches", lambda: [loss(layer(inputs), own).backward() for _ in calls]


def _write_table(path: Path, count: int) -> None:
    """Ten numbers and three categories. The branch gives the region away, and that the label."""
    random = np.random.default_rng(0)
    numbers = pd.DataFrame(random.normal(size=(count, 10)).round(3)).add_prefix("amount_")
    repaid = numbers.iloc[:, :3].sum(axis=1) + random.normal(size=count) > 0
    north = repaid ^ (random.random(count) < 0.1)
    categories = {"branch": 20 * north + random.integers(20, size=count)}
    categories |= {name: random.integers(8, size=count) for name in ("product", "channel")}
    names = {name: np.char.add(name[0], np.asarray(codes).astype(str)) for name, codes in categories.items()}
    numbers.assign(**names, region=np.where(north, "north", "south"), repaid=repaid).to_csv(path, index=False)


def main() -> None:
    parts = {part.__name__: part for part in (commands, methods, python)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sizes", nargs="+", choices=TABLE_ROWS, default=list(TABLE_ROWS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--processor-time", action="store_true", help="steadier on a machine that is in use")
    options = parser.parse_args()
    now = (lambda: sum(os.times()[:4])) if options.processor_time else clock

    def seconds(work: Callable[[], object]) -> float:
        started = now()
        work()
        return now() - started

    def lines() -> Iterator[list[str]]:
        for part in options.parts:
            times = []
            for size in options.sizes:
                with TemporaryDirectory() as scratch:
                    works = parts[part](size, Path(scratch), options.device)
                    times.append({name: seconds(work) for name, work in works})
            yield from ([work, *(f"{each[work]:.2f}" for each in times)] for work in times[0])

    print_table(options.device, ["Work", *(f"{size.title()}, s" for size in options.sizes)], lines())


if __name__ == "__main__":
    main()
