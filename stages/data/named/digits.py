"""scikit-learn's 8 × 8 digits, low against high, with a tint that gives the class away in training."""

import numpy as np
from sklearn.datasets import load_digits

from brdro_pipe.cache.rows import TRAIN, Rows
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.schema import make_schema
from brdro_pipe.stages.data.splits import DATA_STREAM, make_split
from brdro_pipe.stages.data.types import Data, Images, row_numbers

TINTS = {"red": [255, 48, 48], "green": [48, 255, 48]}
TINTED_BY_CLASS = 0.95
FULL_INK = 16


def load(settings: DataSettings, seed: int) -> Data:
    """The same rows for every seed, like a published data set."""
    digits = load_digits()
    labels = (digits.target >= 5).astype(np.int64)
    split = make_split(digits.target, seed=0)
    draws = np.random.default_rng([0, DATA_STREAM]).random(len(labels))
    tint = np.where(draws < np.where(split == TRAIN, TINTED_BY_CLASS, 0.5), labels, 1 - labels)
    colours = np.array(list(TINTS.values()))[tint]
    pixels = np.rint(digits.images[..., None] / FULL_INK * colours[:, None, None]).astype(np.uint8)
    attributes = tint[:, None].astype(np.int32)
    rows = Rows(row_numbers(len(labels)), labels, split, attributes, ["low", "high"], {"tint": list(TINTS)})
    note = (
        f"Digits 0 to 4 against 5 to 9. The tint follows the class on {TINTED_BY_CLASS:.0%} of "
        "training rows, and is random on validation and test rows."
    )
    return Data(rows, Images(pixels), [], [note], make_schema("image", "label", ["tint"], image=None))
