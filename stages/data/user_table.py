"""A user's table: numbers and categories, one or two text columns, or image paths."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from brdro_pipe.cache.listing import IMAGE_SUFFIXES
from brdro_pipe.cache.rows import TRAIN
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.limits import MAX_TEXT_CHARACTERS
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.categories import categorise, distinct, fold
from brdro_pipe.stages.data.columns import FREE_TEXT, column_kinds, read_inputs
from brdro_pipe.stages.data.duplicates import duplicate_keys
from brdro_pipe.stages.data.labelling import SPLIT_WORDS, Annotations, listed, read_split, training_rows
from brdro_pipe.stages.data.schema import CATEGORY, NUMBER, make_schema
from brdro_pipe.stages.data.tables import Cells, as_text, is_nested, read_cells
from brdro_pipe.stages.data.types import Data, Images, Table, Texts, row_numbers

_IMAGE_PATH = rf"(?i).*({'|'.join(map(re.escape, IMAGE_SUFFIXES))})"


def load_table(path: Path, settings: DataSettings, seed: int) -> Data:
    named = [settings.label, settings.split, settings.image, *settings.attributes, *settings.text]
    cells = read_cells(path, [name for name in named if name])
    if settings.label is None:
        raise UserError("A table needs --label.", f"Its columns are {listed(list(cells.frame.columns))}.")
    roles = _with_real_names(settings, cells)
    assert roles.label is not None
    cells = labelled_only(cells, roles.label)
    split = read_split(cells.frame[roles.split]) if roles.split else None
    schema, notes = _understand(cells, roles, split)
    ids, inputs, input_notes = table_inputs(cells, schema)
    annotations = annotate(cells, ids, roles.label, roles.attributes)
    rows, row_notes = training_rows(annotations, split, lambda: duplicate_keys(inputs), seed)
    images = list(inputs.sources) if isinstance(inputs, Images) else []
    return Data(rows, inputs, [path, *images], [*cells.notes, *notes, *input_notes, *row_notes], schema)


def table_inputs(
    cells: Cells, schema: dict[str, Any]
) -> tuple[np.ndarray, Table | Texts | Images, list[str]]:
    """The rows' ids, their inputs, and notes."""
    ids = row_numbers(cells.frame.index[-1] + 1)[cells.frame.index]
    if schema["kind"] == "table":
        return ids, read_inputs(cells, schema["columns"]), []
    if schema["kind"] == "text":
        return ids, Texts([_texts(cells, name) for name in schema["text"]]), []
    column = (
        cells.find(schema["image"] or "") or _image_column(cells) or cells.column(schema["image"] or "image")
    )
    names = as_text(cells.frame[column])
    if (empty := names == "").any():
        raise UserError(
            f"Row {names.index[empty][0] + 1:,} has no image in {column!r}.", "Give every row a path."
        )
    folder = cells.path.absolute().parent
    paths = [folder / name for name in names.str.replace("\\", "/").tolist()]
    return names.to_numpy(str), Images(paths), [f"Relative image paths start at {folder}."]


def labelled_only(cells: Cells, label: str) -> Cells:
    """Rows keep their numbers."""
    codes, values = distinct(cells.flat(label))
    labelled = np.array([bool(value) for value in values])[codes]
    if not labelled.any():
        raise UserError(f"The column {label!r} is empty.", "Name the column of classes with --label.")
    if labelled.all():
        return cells
    note = f"{(~labelled).sum():,} row(s) with no {label!r} are left out."
    return replace(cells, frame=cells.frame[labelled], notes=[*cells.notes, note])


def annotate(cells: Cells, ids: np.ndarray, label: str, attributes: list[str]) -> Annotations:
    return Annotations(ids, cells.flat(label), [cells.flat(name) for name in attributes])


def _with_real_names(settings: DataSettings, cells: Cells) -> DataSettings:
    """The settings with each column named as the file spells it."""
    if settings.text and settings.image:
        raise UserError("A model reads either texts or images.", "Give --text or --image, not both.")
    single = {role: getattr(settings, role) for role in ("label", "image", "split")}
    several = {role: getattr(settings, role) for role in ("attributes", "text", "exclude")}
    roles = settings.model_copy(
        update={role: name and cells.column(name) for role, name in single.items()}
        | {role: list(dict.fromkeys(map(cells.column, names))) for role, names in several.items()}
    )
    used = [name for name in [roles.label, roles.image, roles.split, *roles.attributes, *roles.text] if name]
    if twice := [name for name in used if used.count(name) > 1]:
        raise UserError(
            f"The column {twice[0]!r} is given two roles.",
            "Name it in only one of --label, --attributes, --text, --image and --split.",
        )
    column = cells.find("split")
    if roles.split is None and column and column not in used + roles.exclude:
        values = {fold(value) for value in distinct(cells.flat(column))[1]} - {""}
        if values & SPLIT_WORDS.keys():
            cells.notes.append(f"The column {column!r} gives the splits. Use --exclude to pass over it.")
            return roles.model_copy(update={"split": column})
    return roles


def _understand(
    cells: Cells, roles: DataSettings, split: np.ndarray | None
) -> tuple[dict[str, Any], list[str]]:
    """The schema. Where splits are given, only training rows decide it."""
    if roles.text or roles.image:
        note = f"The only input is {listed(roles.text or [str(roles.image)])}."
        if roles.text:
            return make_schema("text", roles.label, roles.attributes, text=roles.text), [note]
        return make_schema("image", roles.label, roles.attributes, image=roles.image), [note]
    taken = {roles.label, roles.split, *roles.attributes, *roles.exclude}
    judged = (
        np.arange(len(cells.frame)) if split is None or TRAIN not in split else np.flatnonzero(split == TRAIN)
    )
    kinds = column_kinds(cells, [name for name in cells.frame.columns if name not in taken], judged)
    columns = {name: kind for name, kind in kinds.items() if kind in (NUMBER, CATEGORY)}
    groups = {
        "Numbers": [repr(name) for name, kind in columns.items() if kind == NUMBER],
        "Categories": [repr(name) for name, kind in columns.items() if kind == CATEGORY],
        "Left out": [f"{name!r} ({kind})" for name, kind in kinds.items() if name not in columns],
    }
    notes = [f"{title}: {listed(names, str)}." for title, names in groups.items() if names]
    notes += [
        f"To train on {name!r}, add --text {name}." for name, kind in kinds.items() if kind == FREE_TEXT
    ]
    if image := _image_column(cells):
        notes += [f"To train on the images in {image!r}, add --image {image}."]
    for name in (name for name, kind in columns.items() if kind == CATEGORY):
        notes += categorise(cells.frame[name]).notes(name)
    if not columns:
        raise UserError(f"No column of {cells.path} can be an input.", " ".join(notes) or "Add some.")
    return make_schema("table", roles.label, roles.attributes, columns=columns), notes


def _texts(cells: Cells, column: str) -> list[str]:
    texts = as_text(cells.flat(column))
    lengths = texts.str.len()
    if len(over := lengths[lengths > MAX_TEXT_CHARACTERS]):
        raise UserError(
            f"Row {over.index[0] + 1:,} of {column!r} has {over.iloc[0]:,} characters, over the limit of "
            f"{MAX_TEXT_CHARACTERS:,}.",
            "Shorten it: a model reads only a text's start.",
        )
    return texts.tolist()


def _image_column(cells: Cells) -> str | None:
    """The only column that holds paths of images."""
    head = cells.frame.head()
    found = [
        name
        for name in head.columns
        if not is_nested(head[name]) and as_text(head[name]).str.fullmatch(_IMAGE_PATH).all()
    ]
    return found[0] if len(found) == 1 else None
