"""Reads new rows for a trained model, as its `schema` says that the training rows were read."""

from pathlib import Path
from typing import Any

import numpy as np

from brdro_pipe.cache.listing import IMAGE_SUFFIXES
from brdro_pipe.configs.errors import UserError
from brdro_pipe.stages.data.features import FeatureFile
from brdro_pipe.stages.data.folders import images_in, read_class_folders, refuse_columns
from brdro_pipe.stages.data.labelling import Annotations, listed, scored_rows
from brdro_pipe.stages.data.tables import Cells, read_cells
from brdro_pipe.stages.data.types import Data, Images, Inputs
from brdro_pipe.stages.data.user_table import annotate, labelled_only, table_inputs

Schema = dict[str, Any]


def read_new(path: Path, schema: Schema) -> tuple[np.ndarray, Inputs]:
    """An id and the inputs for each row, in order."""
    path = Path(path).expanduser()
    if schema["kind"] == "vectors":
        file = _feature_file(path, schema)
        return file.ids(), file.vectors
    if schema["kind"] == "image" and path.is_dir():
        ids, paths = images_in(path)
        return ids, Images(paths)
    if schema["kind"] == "image" and path.suffix.lower() in IMAGE_SUFFIXES:
        return np.array([path.name]), Images([path.absolute()])
    return table_inputs(_cells(path, schema, []), schema)[:2]


def read_labelled(
    path: Path, schema: Schema, class_names: list[str], label: str | None, attributes: list[str] | None
) -> Data:
    """All rows are test rows. `label` and `attributes` default to the columns used in training."""
    path, notes = Path(path).expanduser(), list[str]()
    inputs: Inputs
    annotations: Annotations
    if schema["kind"] == "vectors":
        file = _feature_file(path, schema)
        names = file.attribute_names() if attributes is None else attributes
        annotations, inputs = file.annotations(label, names), file.vectors
    elif schema["kind"] == "image" and path.is_dir():
        refuse_columns(path, [*(attributes or [])])
        annotations, inputs, _, notes = read_class_folders(path)
    else:
        label = label or schema["label"] or "label"
        cells = _cells(path, schema, [label])
        cells = labelled_only(cells, cells.column(label))
        if attributes is None:
            attributes = [name for name in schema["attributes"] if cells.find(name)]
            if absent := [name for name in schema["attributes"] if name not in attributes]:
                notes += [
                    f"The table lacks the attribute(s) {listed(absent)}, so their groups are not scored."
                ]
        ids, inputs, input_notes = table_inputs(cells, schema)
        annotations = annotate(
            cells, ids, cells.column(label), list(dict.fromkeys(map(cells.column, attributes)))
        )
        notes += cells.notes + input_notes
    rows, row_notes = scored_rows(annotations, class_names)
    return Data(rows, inputs, [path], notes + row_notes, schema)


def _feature_file(path: Path, schema: Schema) -> FeatureFile:
    file = FeatureFile(path)
    if (width := file.vectors.values.shape[1]) != schema["width"]:
        raise UserError(
            f"{path} has {width:,} features in a row, and the model reads {schema['width']:,}.",
            "Compute them as the training features were computed.",
        )
    return file


def _cells(path: Path, schema: Schema, labels: list[str]) -> Cells:
    needed = [*schema.get("columns", []), *schema.get("text", [])]
    wanted = [name for name in [*needed, schema.get("image"), *labels] if name]
    if path.suffix.lower() in IMAGE_SUFFIXES or (path.is_dir() and path.suffix.lower() != ".parquet"):
        raise UserError(f"{path} is not a table.", f"Give a table with the column(s) {listed(wanted)}.")
    cells = read_cells(path, wanted)
    present = f"It has {listed(list(cells.frame.columns))}."
    if absent := [name for name in needed if not cells.find(name)]:
        raise UserError(
            f"{path} lacks the column(s) {listed(absent)}, which the model reads. {present}",
            "Add or rename them.",
        )
    if absent := [name for name in labels if not cells.find(name)]:
        raise UserError(
            f"{path} has no column of labels {listed(absent)}. {present}",
            "Name it with --label, or use `predict` for rows without labels.",
        )
    return cells
