"""Appendix B.2 of the paper: a core feature, a cleaner spurious one, and noise to memorise rows by."""

import numpy as np
from pydantic import Field

from brdro_pipe.cache.rows import TEST, TRAIN, VAL, Rows
from brdro_pipe.configs.layers import validated
from brdro_pipe.configs.settings import Count, DataSettings, Positive, Section
from brdro_pipe.stages.data.schema import make_schema
from brdro_pipe.stages.data.splits import DATA_STREAM
from brdro_pipe.stages.data.types import Data, Vectors, row_numbers


class Options(Section):
    """`[data.options]`. The paper gives no values, so the defaults are this project's."""

    rows: int = Field(2000, ge=2)  # for training
    val_rows: Count = 1000
    test_rows: Count = 2000
    majority: float = Field(0.9, ge=0, le=1)  # the chance that a training row's attribute is its label
    core_variance: Positive = 0.5
    spurious_variance: Positive = 0.05
    noise_variance: Positive = 1.0  # in all, over the noise columns
    noise_columns: int = Field(200, ge=0)


def load(settings: DataSettings, seed: int) -> Data:
    """Column 0 is the core feature, and column 1 the spurious one. Groups are even outside training."""
    options, rng = validated(Options, settings.options), np.random.default_rng([seed, DATA_STREAM])
    split = np.repeat(
        np.array([TRAIN, VAL, TEST], np.int8), [options.rows, options.val_rows, options.test_rows]
    )
    count = len(split)
    labels = np.arange(count) % 2
    agrees = rng.random(count) < np.where(split == TRAIN, options.majority, 0.5)
    attribute = np.where(agrees, labels, 1 - labels)
    values = rng.standard_normal((count, 2 + options.noise_columns), np.float32)
    values[:, :2] *= np.sqrt([options.core_variance, options.spurious_variance])
    values[:, :2] += 2 * np.column_stack([labels, attribute]) - 1
    values[:, 2:] *= np.sqrt(options.noise_variance / max(1, options.noise_columns))
    signs = ["-1", "1"]
    rows = Rows(
        row_numbers(count), labels, split, attribute[:, None].astype(np.int32), signs, {"spurious": signs}
    )
    note = f"The spurious feature follows the label on {options.majority:.0%} of training rows."
    return Data(rows, Vectors(values), [], [note], make_schema("vectors", None, [], width=values.shape[1]))
