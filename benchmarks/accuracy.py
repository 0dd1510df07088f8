"""Test accuracy of stage two on files of features: the main table, further checks, and an ablation."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import brdro_pipe
from benchmarks.ablation import ABLATED, ablation, snapshots
from benchmarks.cases import CELEBA, FINETUNED, FROZEN, HATEXPLAIN, KINDS, Case, mean_and_error
from benchmarks.measuring import print_table, worst_group

SELECTS = {"worst-group": "validation", "no-groups": "none"}
# Each file and flip rate, with the ways of selecting that are measured on it.
ROWS = [
    (FROZEN, 0.0, SELECTS),
    (FROZEN, 0.1, ["worst-group"]),
    (FROZEN, 0.2, SELECTS),
    (FINETUNED, 0.0, SELECTS),
    (CELEBA, 0.0, SELECTS),
    (HATEXPLAIN, 0.0, SELECTS),
]
COLUMNS = ["l2", "vib", "Online l2", "Class-balanced", "Oracle RWG"]
Table = Iterator[list[str]]


def main_table(folder: Path, seeds: range) -> Table:
    """Through the commands' own functions, with their defaults."""
    for name, noise, selects in ROWS:
        scores = defaultdict(list)
        for seed in seeds:
            with TemporaryDirectory() as work:
                brdro_pipe.import_features(
                    folder / name, workdir=work, label_noise=noise, seed=seed, device="cpu"
                )
                for select in selects:
                    common = {"workdir": work, "select": select, "seed": seed, "device": "cpu"}
                    replies = [brdro_pipe.adversary(kind=kind, **common) for kind in KINDS]
                    replies += [brdro_pipe.adversary(kind="l2", solver="online", **common)]
                    replies += [brdro_pipe.head(method, **common) for method in ("rwy", "rwg")]
                    scores[select].append([worst_group(reply) for reply in replies])
        for select in selects:
            yield [name, SELECTS[select], f"{noise:.0%}", *map(mean_and_error, np.transpose(scores[select]))]


def checks(folder: Path, seeds: range) -> Table:
    for check in (_few_labels, _adult, _no_harm, _flips):
        yield from check(folder, seeds)


def _few_labels(folder: Path, seeds: range) -> Table:
    cases = (Case.of_file(folder / FROZEN, seed=seed) for seed in seeds)
    scores = [[case.worst_group(case.sweep(kind, labelled=100)) for kind in KINDS] for case in cases]
    yield [f"{FROZEN}, attributes on 100 validation rows", *map(mean_and_error, np.transpose(scores)), ""]


def _adult(folder: Path, seeds: range) -> Table:
    scores = []
    for seed in seeds:
        case = Case.of_adult(seed)
        outcomes = [*(case.sweep(kind, labelled=0) for kind in KINDS), case.balanced(labelled=0)]
        scores.append([case.worst_group(outcome) for outcome in outcomes])
    yield ["Adult's encoded columns, no attributes", *map(mean_and_error, np.transpose(scores))]
    scores = []
    for seed in seeds:
        with TemporaryDirectory() as work:
            brdro_pipe.extract(dataset="adult", workdir=work, seed=seed, device="cpu")
            common = {"workdir": work, "select": "no-groups", "seed": seed, "device": "cpu"}
            replies = [
                *(brdro_pipe.adversary(kind=kind, **common) for kind in KINDS),
                brdro_pipe.head("rwy", **common),
            ]
            scores.append([worst_group(reply) for reply in replies])
    yield ["Adult through its MLP, no attributes", *map(mean_and_error, np.transpose(scores))]


def _no_harm(folder: Path, seeds: range) -> Table:
    for name in (FROZEN, HATEXPLAIN):
        scores = defaultdict(list)
        for seed in seeds:
            case = Case.of_file(folder / name, seed=seed).without_shortcut()
            for labelled in (None, 0):
                outcomes = [*(case.sweep(kind, labelled) for kind in KINDS), case.balanced(labelled)]
                scores[labelled].append([case.worst_class(outcome) for outcome in outcomes])
        for labelled, words in ((None, "validation attributes"), (0, "no attributes")):
            title = f"{name} without its shortcut, {words}: worst class"
            yield [title, *map(mean_and_error, np.transpose(scores[labelled]))]


def _flips(folder: Path, seeds: range) -> Table:
    for noise in (0.1, 0.2):
        figures = []
        for seed in seeds:
            case = Case.of_file(folder / FROZEN, noise, seed)
            figures.append([case.flip_figures(case.sweep(kind)) for kind in KINDS])
        titles = ["estimated flip rate", "flipped rows upweighted", "clean rows upweighted"]
        for title, values in zip(titles, np.transpose(figures), strict=True):
            yield [f"{FROZEN}, {noise:.0%} flipped: {title}", *map(mean_and_error, values), ""]


def main() -> None:
    tables = {
        "table": (main_table, ["File", "Group labels", "Flipped", *COLUMNS]),
        "checks": (checks, ["Check", *KINDS, "Class-balanced"]),
        "ablation": (ablation, ["Solver", *ABLATED]),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="holds " + ", ".join([FROZEN, FINETUNED, CELEBA, HATEXPLAIN])
    )
    parser.add_argument("--only", nargs="*", choices=tables, default=list(tables))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--snapshots", type=Path, help="an extraction's folder, to compare the uses of its dumps"
    )
    given = parser.parse_args()
    for name in given.only:
        rows, header = tables[name]
        print_table("cpu", header, rows(given.folder, range(given.seeds)))
    if given.snapshots:
        print_table(
            "cpu", ["Use of the snapshots", "Validation groups", "No groups"], snapshots(given.snapshots)
        )


if __name__ == "__main__":
    main()
