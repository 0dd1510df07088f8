"""Fetches rows' own images, texts or cells, but only from files that are as they were at extraction."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brdro_pipe.cache.fingerprint import MISSING
from brdro_pipe.cache.layout import SCHEMA
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.layers import validated
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.types import Images, Inputs, Table, Texts, Vectors
from brdro_pipe.stages.report.evidence import Evidence

MOST_FEATURES = 32  # that are shown like a table's columns; more are an embedding
Originals = Images | Texts | Table


class Unavailable(Exception):
    """Says why rows can be shown only by their ids."""


def read_originals(evidence: Evidence, positions: np.ndarray) -> Originals:
    """The inputs of the rows at `positions`, in that order."""
    source = evidence.source
    if "learner" in source.settings:
        raise Unavailable("The rows came from data sets in Python, which the work folder does not hold.")
    if source.stage == "import":
        return _taken(Vectors(evidence.snapshot.features), positions)
    settings = validated(DataSettings, source.settings["data"])
    schema = json.loads((evidence.workdir.folder(source.id) / SCHEMA).read_bytes())
    digests = evidence.workdir.inputs(source)
    try:
        if schema["kind"] == "image" and settings.dataset != "digits":  # which has no files
            return _image_files(evidence, settings, digests, positions)
        if settings.data:
            _check(evidence, digests, [settings.data])
            return _taken(_table_inputs(settings.data, schema), positions)
        return _taken(_named_inputs(evidence, settings, digests), positions)
    except UserError as error:
        raise Unavailable("The data can no longer be read where it was.") from error


def _image_files(
    evidence: Evidence, settings: DataSettings, digests: dict[str, str], positions: np.ndarray
) -> Images:
    """An image's id is its path, from the class folders' parent or from beside the table that lists it."""
    first = Path(next(iter(digests)))
    in_folders = settings.data is not None and settings.image is None
    folder = first if in_folders else first.parent
    ids = evidence.snapshot.rows.ids[positions].tolist()
    paths = [folder / (id if in_folders else id.replace("\\", "/")) for id in ids]
    _check(evidence, digests, [folder] if in_folders else paths)
    return Images(paths, upright=settings.dataset is None)


def _table_inputs(path: Path, schema: dict[str, Any]) -> Inputs:
    from brdro_pipe.stages.data.tables import read_cells
    from brdro_pipe.stages.data.user_table import labelled_only, table_inputs

    cells = read_cells(path, [schema["label"], *schema["attributes"], *schema.get("text", [])])
    return table_inputs(labelled_only(cells, schema["label"]), schema)[1]


def _named_inputs(evidence: Evidence, settings: DataSettings, digests: dict[str, str]) -> Inputs:
    from brdro_pipe.stages.data.load import load_data

    data = load_data(settings, evidence.source.settings["seed"])
    _check(evidence, digests, data.files)
    if not np.array_equal(data.rows.labels, evidence.snapshot.rows.labels):
        raise Unavailable("The data set no longer has the rows that were extracted.")
    return data.inputs


def _check(evidence: Evidence, digests: dict[str, str], paths: list[Path]) -> None:
    for path, digest in zip(paths, evidence.workdir.digests.of(paths), strict=True):
        if digest != digests.get(str(path)):
            fate = "has been moved or removed" if digest == MISSING else "has changed"
            raise Unavailable(f"“{path.name}” {fate} since the extraction.")


def _taken(inputs: Inputs, positions: np.ndarray) -> Originals:
    match inputs:
        case Images(np.ndarray() as pixels):
            return replace(inputs, sources=pixels[positions])
        case Texts(columns):
            return Texts([[column[position] for position in positions] for column in columns])
        case Table(frame):
            return Table(frame.iloc[positions])
        case Vectors(values) if values.shape[1] <= MOST_FEATURES:
            return Table(pd.DataFrame(values[positions].astype(float)).add_prefix("feature "))
    raise Unavailable("The rows came as features or tokens, with no image or text to show.")
