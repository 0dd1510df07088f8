"""Makes `Rows` from the labels, attributes and splits of a user's data, whatever file they came in."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from brdro_pipe.cache.rows import TEST, TRAIN, UNKNOWN, VAL, Rows
from brdro_pipe.configs.errors import UserError, unknown
from brdro_pipe.configs.limits import MAX_ATTRIBUTE_VALUES, MAX_CLASSES
from brdro_pipe.stages.data.categories import Categories, categorise, distinct, fold, positions_in
from brdro_pipe.stages.data.numbers import MISSING
from brdro_pipe.stages.data.splits import make_split

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
}


@dataclass(frozen=True)
class Annotations:
    """Each series has one cell for each row, and is named as the user knows it."""

    ids: np.ndarray
    labels: pd.Series
    attributes: list[pd.Series]


def training_rows(
    annotations: Annotations, split: np.ndarray | None, keys: Callable[[], np.ndarray], seed: int
) -> tuple[Rows, list[str]]:
    """Makes the splits that are missing. `keys` is equal for duplicates, and is called only then."""
    classes = _classes(annotations.labels)
    split, notes = _completed(split, classes.codes, keys, seed)
    untrained = np.setdiff1d(classes.codes, classes.codes[split == TRAIN])
    if len(untrained):
        raise UserError(
            f"No training row has the class {listed([classes.names[code] for code in untrained])}.",
            "Check the spelling, give it training rows, or remove its rows.",
        )
    if not (split == VAL).any():
        raise UserError(
            "No class has two different training rows, so none is left for validation.",
            "Check that the label is a class, or bring more rows.",
        )
    rows, attribute_notes = _rows(annotations, classes.codes, classes.names, split)
    counts = [
        f"{name} ({count:,})" for name, count in zip(classes.names, np.bincount(classes.codes), strict=True)
    ]
    notes += [
        f"{len(counts):,} classes: {listed(counts, str)}.",
        *classes.notes(str(annotations.labels.name)),
    ]
    return rows, notes + attribute_notes


def scored_rows(annotations: Annotations, class_names: list[str]) -> tuple[Rows, list[str]]:
    """New rows for a model with these classes. All are test rows."""
    labels = positions_in(annotations.labels, class_names)
    if len(strangers := np.flatnonzero(labels == UNKNOWN)):
        raise unknown("class", str(annotations.labels.iloc[strangers[0]]), class_names)
    return _rows(annotations, labels, class_names, np.full(len(labels), TEST, np.int8))


def read_split(cells: pd.Series) -> np.ndarray:
    codes, values = distinct(cells)
    known = SPLIT_WORDS | {str(split): split for split in (TRAIN, VAL, TEST)}
    split = np.array([known.get(fold(value), UNKNOWN) for value in values], np.int8)[codes]
    if len(wrong := np.flatnonzero(split == UNKNOWN)):
        raise UserError(
            f"Row {cells.index[wrong[0]] + 1:,} has the split {values[codes[wrong[0]]]!r} in {cells.name!r}.",
            "Write train, val or test (or 0, 1 or 2) in every row.",
        )
    return split


def listed(names: list[str], show: Callable[[str], str] = repr, most: int = 20) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(show, names[:most])) + more


def _classes(labels: pd.Series) -> Categories:
    classes = _limited(labels, MAX_CLASSES, "Choose a label that is a class, not an id or a measurement.")
    if len(empty := np.flatnonzero(classes.codes == UNKNOWN)):
        raise UserError(
            f"Row {empty[0] + 1:,} has no label ({len(empty):,} in all).", "Label or remove them."
        )
    if len(classes.names) < 2:
        raise UserError(f"Every row has the one class {classes.names[0]!r}.", "Bring at least two classes.")
    return classes


def _limited(cells: pd.Series, limit: int, remedy: str) -> Categories:
    if (count := cells.nunique()) > limit:
        raise UserError(
            f"{cells.name!r} has {count:,} different values, over the limit of {limit:,}.", remedy
        )
    return categorise(cells)


def _completed(
    split: np.ndarray | None, labels: np.ndarray, keys: Callable[[], np.ndarray], seed: int
) -> tuple[np.ndarray, list[str]]:
    if split is not None and ((split == VAL).any() or not (split == TRAIN).any()):
        return split, ["The splits are as given."]
    if split is None:
        note, divided, test = (
            "Splits are made at random, 60/20/20 in each class.",
            np.arange(len(labels)),
            0.2,
        )
        split = np.empty(len(labels), np.int8)
    else:
        note, divided, test = "A fifth of the training rows become validation rows.", split == TRAIN, 0
        split = split.copy()
    units = keys()[divided]
    split[divided] = make_split(labels[divided], seed, units, test=test)
    repeats = len(units) - len(pd.unique(units))
    return split, [note + (f" {repeats:,} duplicate(s) stay with the row they repeat." if repeats else "")]


def _rows(
    annotations: Annotations, labels: np.ndarray, class_names: list[str], split: np.ndarray
) -> tuple[Rows, list[str]]:
    attributes = np.empty((len(labels), len(annotations.attributes)), np.int32)
    values, notes = {}, []
    for position, cells in enumerate(annotations.attributes):
        name, found = str(cells.name), _attribute(cells)
        attributes[:, position], values[name] = found.codes, found.names
        known = (found.codes != UNKNOWN).sum()
        notes += [f"Attribute {name!r}, known on {known:,} rows: {listed(found.names, str) or 'no value'}."]
        notes += found.notes(name)
    return Rows(annotations.ids, labels.astype(np.int64), split, attributes, class_names, values), notes


def _attribute(cells: pd.Series) -> Categories:
    """An empty cell is unknown, and so is `NA` among numbers."""
    found = _limited(cells, MAX_ATTRIBUTE_VALUES, "Divide it into a few ranges, or choose another attribute.")
    others = pd.Series([name for name in found.names if name.lower() not in MISSING], dtype="str")
    if 0 < len(others) < len(found.names) and pd.to_numeric(others, errors="coerce").notna().all():
        return categorise(found.as_text().where(lambda text: text.isin(others)))
    return found
