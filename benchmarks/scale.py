"""Time and peak private memory of the commands on generated data, which is deleted after each case."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.generated import Shape, write_features
from benchmarks.measuring import Run, print_table, run_command, worst_group

SHAPES = {
    "100k": Shape(100_000, 10_000, 10_000, 2048),
    "1m": Shape(1_000_000, 100_000, 100_000, 2048),
    "celeba": Shape(162_770, 19_867, 19_962, 2048),
    "civilcomments": Shape(269_038, 45_180, 133_782, 768),
    "fmow": Shape(76_863, 19_915, 22_108, 1024, classes=62),
}
EXTRACT_ROWS, EXTRACT_WIDTH = (40_000, 400_000), 2048
HEADER = ["Case", "Training rows × features", "Command", "Seconds", "Private GB", "Test worst group"]


def sweep(name: str, scratch: Path, device: str) -> Iterator[list[str]]:
    shape, file = SHAPES[name], scratch / "features.npz"
    write_features(file, shape)
    for words in (["import", file], ["adversary"]):
        run = run_command(*words, "--workdir", scratch / "work", "--device", device)
        yield _line(name, f"{shape.train:,} × {shape.width:,}", str(words[0]), run)


def extract(scratch: Path, device: str) -> Iterator[list[str]]:
    """A narrow table under a wide network, so that the features far outweigh the inputs."""
    for count in EXTRACT_ROWS:
        values = np.random.default_rng(0).normal(size=(count, 4))
        table = pd.DataFrame(values, columns=list("abcd")).assign(label=values.sum(1) > 0)
        table.to_parquet(file := scratch / f"{count}.parquet")
        data = ["--data", file, "--label", "label", "--epochs", 1, "--set", f"hidden=[{EXTRACT_WIDTH}]"]
        run = run_command("extract", *data, "--workdir", scratch / "work", "--device", device)
        yield _line("extract", f"{count:,} × {EXTRACT_WIDTH:,}, in all splits", "extract", run)


def _line(case: str, size: str, command: str, run: Run) -> list[str]:
    figures = [f"{run.seconds:.1f}", f"{run.private_bytes / 1e9:.2f}", f"{worst_group(run.reply):.1f}"]
    return [case, size, f"`{command}`", *figures]


def main() -> None:
    cases = [*SHAPES, "extract"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("cases", nargs="*", default=cases, metavar="CASE", help=", ".join(cases))
    parser.add_argument("--scratch", type=Path, help="a folder on a disk with 10 GB free")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"Unknown case {unknown.pop()}. Choose from: {', '.join(cases)}.")

    def lines() -> Iterator[list[str]]:
        for case in options.cases:
            with TemporaryDirectory(dir=options.scratch) as scratch:
                where = Path(scratch), options.device
                yield from extract(*where) if case == "extract" else sweep(case, *where)

    print_table(options.device, HEADER, lines())


if __name__ == "__main__":
    main()
