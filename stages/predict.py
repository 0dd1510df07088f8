"""Applies a finished model to new inputs."""

from pathlib import Path

import numpy as np
from scipy.special import softmax

from brdro_pipe.cache.listing import IMAGE_SUFFIXES, PARQUET
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import Precision
from brdro_pipe.stages.data.new_inputs import read_new
from brdro_pipe.stages.data.tables import JSON, OTHER_FORMATS
from brdro_pipe.stages.data.writing import write_csv
from brdro_pipe.stages.job import Machine
from brdro_pipe.stages.saved import SavedModel

NOT_CSV = (".tsv", ".gz", *JSON, *PARQUET, *OTHER_FORMATS, *IMAGE_SUFFIXES)


def write_predictions(
    saved: SavedModel, source: Path, out: Path, precision: Precision, machine: Machine
) -> int:
    """Returns the number of rows."""
    if out.suffix.lower() in NOT_CSV:
        raise UserError(f"Predictions are CSV, which {out.name} does not say.", "End --out in .csv.")
    ids, inputs = read_new(source, saved.read_schema())
    logits, classes = saved.logits(inputs, len(ids), precision, machine), saved.rows().class_names
    chances = softmax(logits.astype(np.float64), axis=1).round(6)
    columns = {"id": ids, "prediction": np.array(classes, object)[logits.argmax(1)]}
    write_csv(out, columns | {f"p_{name}": chances[:, index] for index, name in enumerate(classes)})
    return len(ids)
