"""Times the product against what a competent user would write, and checks that both give the same answer.

Without row names it runs every row whose data was given.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

from benchmarks.measuring import print_table
from benchmarks.rows.comparison import Bench

# Each row's function, and the arguments that it needs. By name, so that a baseline imports only its own.
ROWS = {
    "online": ("sweeps:online", ["features"]),
    "betas": ("sweeps:betas", ["features"]),
    "heads": ("sweeps:heads", ["features"]),
    "xrm": ("sweeps:against_xrm", ["features", "xrm"]),
    "images": ("networks:image_features", ["waterbirds"]),
    "fine-tuning": ("networks:fine_tuning", ["waterbirds"]),
    "text": ("networks:text_features", ["texts"]),
    "start-up": ("startup:commands", ["features"]),
    "snapshot": ("startup:snapshot", ["features"]),
}
HEADER = ["Work", "Against", "Ours, s", "Theirs, s", "Speed", "Target", "", "Answers"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--features", type=Path, help="an .npz of two classes, with splits and attributes")
    parser.add_argument("--waterbirds", type=Path, help="the data set's folder")
    parser.add_argument("--texts", type=Path, help="a CSV file")
    parser.add_argument("--text-column", default="comment")
    parser.add_argument("--xrm", type=Path, help="your own checkout of facebookresearch/XRM")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="auto", choices=["auto", "fp32", "bf16"], help="the product's")
    parser.add_argument("--size", type=int, default=1, help="multiplies the networks' work; try 20 on a GPU")
    options = vars(parser.parse_args())
    possible = [name for name, (_, needs) in ROWS.items() if all(options[need] for need in needs)]
    names = options.pop("rows") or possible
    if not names or set(names) - set(possible):
        needs = "; ".join(f"{name}: --{' --'.join(needs)}" for name, (_, needs) in ROWS.items())
        parser.error(f"Give the data that each row needs. {needs}")

    found = []

    def lines(bench: Bench) -> Iterator[list[str]]:
        for row in (row for name in names for row in resolve_name(f"benchmarks.rows.{ROWS[name][0]}")(bench)):
            found.append(row)
            figures = [f"{row.ours:.3g}", f"{row.theirs:.3g}", f"{row.speed:.3g}×", f"{row.target:.3g}×"]
            yield [row.work, row.against, *figures, row.verdict, row.agreement]

    with TemporaryDirectory() as scratch:
        print_table(options["device"], HEADER, lines(Bench(Path(scratch), **options)))
    sys.exit(not all(row.agrees for row in found))


if __name__ == "__main__":
    main()
