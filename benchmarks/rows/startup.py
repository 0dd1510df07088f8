"""What should take no time: commands with nothing to compute, and reading the cache."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import brdro_pipe
from benchmarks.measuring import COMMAND, fastest, isolated
from benchmarks.rows.comparison import Bench, Comparison

Arrays = dict[str, np.ndarray]
REPEATS = 7
LARGE_ARRAYS, ROW_ARRAYS = ("features", "logits", "losses"), ("labels", "split", "attributes")


def commands(bench: Bench) -> Iterator[Comparison]:
    brdro_pipe.import_features(bench.features, workdir=bench.scratch, device=bench.device)
    made = brdro_pipe.adversary(workdir=bench.scratch, device=bench.device)["results"][0]["id"]
    theirs, _ = _process([sys.executable, "-c", "import torch"])
    here = ["--workdir", str(bench.scratch)]
    for work, words, expected in [
        ("`--help`", ["--help"], "adversary"),
        ("`status`", ["status", *here], made),
        ("a cached `adversary`", ["adversary", *here], made),
        ("a cached `adversary --json`", ["adversary", *here, "--json"], json.dumps({"cached": True})[1:-1]),
    ]:
        ours, printed = _process([*COMMAND, *words])
        yield Comparison(work, "`import torch`", ours, theirs, 4, f"prints {expected}", expected in printed)


def snapshot(bench: Bench) -> Iterator[Comparison]:
    brdro_pipe.import_features(bench.features, workdir=bench.scratch, device=bench.device)
    for name, array in _load_snapshot(bench.scratch).items():
        np.save(bench.scratch / f"{name}.npy", array)
    for work, copies in [
        ("a snapshot, with every byte read", False),
        ("a snapshot, copied into memory", True),
    ]:
        ours, theirs, same = isolated(_time_loading, bench.scratch, copies)
        yield Comparison(work, "`np.load` of .npy files", ours, theirs, 1 / 1.2, "equal arrays", same)


def _process(command: list[str]) -> tuple[float, str]:
    return fastest(
        lambda: subprocess.run(command, capture_output=True, text=True, check=True).stdout, REPEATS
    )


def _load_snapshot(workdir: Path) -> Arrays:
    loaded = brdro_pipe.load_snapshot(workdir=workdir)
    large = {name: getattr(loaded, name) for name in LARGE_ARRAYS}
    return large | {name: getattr(loaded.rows, name) for name in ROW_ARRAYS}


def _time_loading(workdir: Path, copies: bool) -> tuple[float, float, bool]:
    """A snapshot is only mapped, so it must be used before there is anything to time."""

    def load_plainly() -> Arrays:
        return {name: np.load(workdir / f"{name}.npy") for name in LARGE_ARRAYS + ROW_ARRAYS}

    def read(arrays: Arrays) -> Arrays:
        for array in arrays.values():
            array.view(np.uint8).max()
        return arrays

    def copied(arrays: Arrays) -> Arrays:
        return {name: array.copy() for name, array in arrays.items()}

    ours, our_arrays = fastest(lambda: (copied if copies else read)(_load_snapshot(workdir)), 3 * REPEATS)
    theirs, arrays = fastest(lambda: load_plainly() if copies else read(load_plainly()), 3 * REPEATS)
    return ours, theirs, all(np.array_equal(our_arrays[name], arrays[name]) for name in arrays)
