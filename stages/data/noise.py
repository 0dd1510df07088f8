"""Flips training labels, to measure how methods bear mislabelled rows."""

from dataclasses import replace

import numpy as np

from brdro_pipe.cache.rows import TRAIN
from brdro_pipe.stages.data.splits import NOISE_STREAM
from brdro_pipe.stages.data.types import Data


def with_label_noise(data: Data, rate: float, seed: int) -> Data:
    """Gives each training row, with probability `rate`, a label drawn evenly from the other classes."""
    if not rate:
        return data
    rows, rng = data.rows, np.random.default_rng([seed, NOISE_STREAM])
    training, classes = rows.of(TRAIN), len(rows.class_names)
    flipped = training[rng.random(len(training)) < rate]
    labels = rows.labels.copy()
    labels[flipped] = (labels[flipped] + rng.integers(1, classes, len(flipped))) % classes
    note = f"Label noise: {len(flipped):,} of {len(training):,} training labels were flipped."
    return replace(
        data, rows=replace(rows, labels=labels, clean_labels=rows.labels), notes=[*data.notes, note]
    )
