"""Scores a finished model by group on new labelled rows."""

from pathlib import Path

import numpy as np

from brdro_pipe.configs.settings import Precision
from brdro_pipe.stages.data.new_inputs import read_labelled
from brdro_pipe.stages.evaluation.metrics import score
from brdro_pipe.stages.job import Machine, Output
from brdro_pipe.stages.progress import say
from brdro_pipe.stages.saved import SavedModel


def score_new_rows(
    saved: SavedModel,
    source: Path,
    label: str | None,
    attributes: list[str] | None,
    precision: Precision,
    machine: Machine,
) -> Output:
    data = read_labelled(source, saved.read_schema(), saved.rows().class_names, label, attributes)
    for note in data.notes:
        say(note)
    logits = saved.logits(data.inputs, len(data.rows), precision, machine)
    scores = score(data.rows, np.arange(len(data.rows)), logits.argmax(1))
    assert scores
    return scores
