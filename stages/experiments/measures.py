"""The figures that an experiment takes from one result."""

from dataclasses import replace
from typing import Any

import numpy as np

from brdro_pipe.cache.rows import TRAIN, Rows
from brdro_pipe.configs.errors import UserError
from brdro_pipe.stages.evaluation.groups import training_groups

TOP_SHARE = 0.1
ACCURACIES = ("worst_group", "average", "train_weighted_average", "worst_pair_group")
Measures = dict[str, float]


def accuracies(result: dict[str, Any]) -> Measures:
    split = "test" if result["test"] else "val"
    return {
        f"{split} {name.replace('_', ' ')}": result[split][name]
        for name in ACCURACIES
        if name in result[split]
    }


def by_group(result: dict[str, Any]) -> Measures:
    """Training accuracy beside unseen accuracy: of the worst group, and of each group that has rows."""
    measures = {"train worst group": result["train"]["worst_group"]} | accuracies(result)
    for split in ("train", "test" if result["test"] else "val"):
        groups = result[split]["groups"].items()
        measures |= {f"{split}: {name}": group["accuracy"] for name, group in groups if group["n"]}
    return measures


def minority_rows(rows: Rows) -> np.ndarray:
    """[training rows]: rightly labelled, and in a group with under half of an even share of its class."""
    train, clean = rows.of(TRAIN), rows.labels if rows.clean_labels is None else rows.clean_labels
    grouping = replace(rows.grouping, by_label=True)
    groups = training_groups(replace(rows, labels=clean, grouping=grouping), train)
    if groups is None:
        return np.zeros(len(train), bool)
    labels, first_rows = clean[train], np.unique(groups, return_index=True)[1]
    even_size = np.bincount(labels)[labels] / np.bincount(labels[first_rows])[labels]
    return (np.bincount(groups)[groups] < even_size / 2) & (labels == rows.labels[train])


def top_membership(weights: np.ndarray) -> np.ndarray:
    """Each row's chance of being in the top tenth, where ties are broken at random."""
    count = max(1, round(TOP_SHARE * len(weights)))
    edge = np.sort(weights)[-count]
    above, tied = weights > edge, weights == edge
    return above + tied * (count - above.sum()) / tied.sum()


def recovery(rows: Rows, weights: np.ndarray) -> Measures:
    """How well the heaviest tenth of the training rows matches the minority."""
    minority, top = minority_rows(rows), top_membership(weights)
    if not minority.any():
        raise UserError(
            "This experiment needs a minority among the training rows, and their attributes show none.",
            "Use data whose training rows have attributes, with a group that is rare in its class.",
        )
    hits = top[minority].sum()
    measures = {
        "precision": hits / top.sum(),
        "recall": hits / minority.sum(),
        "chance precision": minority.mean(),
    }
    if rows.clean_labels is not None:
        measures["mislabelled"] = top[(rows.labels != rows.clean_labels)[rows.of(TRAIN)]].sum() / top.sum()
    return {name: float(value) for name, value in measures.items()}


def boundary(head_weight: np.ndarray, head_bias: np.ndarray) -> np.ndarray:
    """(a, b, c) of the line a * column 0 + b * column 1 + c = 0, where the other columns are 0."""
    if len(head_bias) != 2 or head_weight.shape[1] < 2:
        raise UserError("A boundary needs two classes and two columns.", "Use the synthetic data set.")
    return np.append(head_weight[1, :2] - head_weight[0, :2], head_bias[1] - head_bias[0])


def spurious_share(line: np.ndarray) -> Measures:
    """0 where the boundary uses the core column alone, and 1 where it uses the spurious one alone."""
    return {"spurious share": float(abs(line[1]) / max(abs(line[0]) + abs(line[1]), 1e-30))}
