"""Accuracy by group, with counts and intervals."""

from dataclasses import replace
from typing import Any

import numpy as np

from brdro_pipe.cache.rows import TRAIN, Rows
from brdro_pipe.stages.evaluation.groups import Groups, attribute_groups

Z_95 = 1.959963984540054


def wilson_interval(accuracy: float, n: float) -> list[float]:
    spread = Z_95 * np.sqrt(accuracy * (1 - accuracy) / n + Z_95**2 / (4 * n**2))
    centre, scale = accuracy + Z_95**2 / (2 * n), 1 + Z_95**2 / n
    return [max(0.0, float((centre - spread) / scale)), min(1.0, float((centre + spread) / scale))]


def score(rows: Rows, positions: np.ndarray, predictions: np.ndarray) -> dict[str, Any] | None:
    """Scores the predicted classes of the rows at `positions`. None if there are no such rows."""
    if not len(positions):
        return None
    correct = (predictions == rows.labels[positions]).astype(np.float64)
    classes = _by_group(Groups.from_ids(rows.labels[positions], rows.class_names), correct)
    groups = attribute_groups(rows, positions)
    by_group = _by_group(groups, correct) if groups else classes
    worst = _worst(by_group)
    scores = {
        "n": len(positions),
        "average": float(correct.mean()),
        "average_interval": wilson_interval(correct.mean(), len(positions)),
        "worst_group": by_group[worst]["accuracy"],
        "worst_group_name": worst,
        "worst_class": classes[_worst(classes)]["accuracy"],
        "grouped_by": "attribute" if groups else "class",
        "groups": by_group,
    }
    if groups and rows.grouping.train_weighted:
        scores |= _train_weighted(rows, by_group)
    if groups and rows.grouping.pairs and (pairs := attribute_groups(rows, positions, order=2)):
        with_pairs = by_group | _by_group(pairs, correct)
        scores["worst_pair_group"] = with_pairs[_worst(with_pairs)]["accuracy"]
        scores["pair_groups"] = with_pairs
    return scores


def score_splits(rows: Rows, predictions: np.ndarray) -> dict[str, dict[str, Any] | None]:
    """Scores every split by name, from a prediction for every row."""
    splits = {name: rows.of(split) for split, name in enumerate(rows.split_names)}
    return {name: score(rows, positions, predictions[positions]) for name, positions in splits.items()}


def _by_group(groups: Groups, correct: np.ndarray) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "n": int(n),
            "accuracy": float(hits / n) if n else None,
            "interval": wilson_interval(hits / n, n) if n else None,
        }
        for name, n, hits in zip(groups.names, groups.sizes, groups.members @ correct, strict=True)
    }


def _worst(by_group: dict[str, dict[str, Any]]) -> str:
    return min(
        (name for name in by_group if by_group[name]["n"]), key=lambda name: by_group[name]["accuracy"]
    )


def _train_weighted(rows: Rows, by_group: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The average that the training rows' mix of groups would get. Empty groups are left out of it."""
    clean = rows if rows.clean_labels is None else replace(rows, labels=rows.clean_labels)
    training = attribute_groups(clean, rows.of(TRAIN))
    counts = np.array([group["n"] for group in by_group.values()])
    if training is None or not training.sizes[counts > 0].any():
        return {}
    shares = training.sizes[counts > 0] / training.sizes[counts > 0].sum()
    average = float(shares @ [group["accuracy"] for group in by_group.values() if group["n"]])
    effective_n = 1 / (shares**2 / counts[counts > 0]).sum()
    return {
        "train_weighted_average": average,
        "train_weighted_interval": wilson_interval(average, effective_n),
    }
