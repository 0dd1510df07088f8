"""What every reader returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from brdro_pipe.cache.rows import Rows

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Images:
    sources: list[Path] | np.ndarray  # files, or uint8 pixels [n, height, width, 3]
    upright: bool = True  # apply EXIF rotation; published data sets are read without it


@dataclass(frozen=True)
class Texts:
    columns: list[list[str]]  # one or two


@dataclass(frozen=True)
class Tokens:
    """Text that was published already tokenised."""

    arrays: dict[str, np.ndarray]  # input_ids, attention_mask and token_type_ids, each [n, length]


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame  # the input columns only: floats, or text for categories


@dataclass(frozen=True)
class Vectors:
    values: np.ndarray  # [n, d], used as they are; may be memory-mapped


Inputs = Images | Texts | Tokens | Table | Vectors


@dataclass(frozen=True)
class Data:
    rows: Rows
    inputs: Inputs
    files: list[Path]  # every file or folder whose content decides `rows` and `inputs`
    notes: list[str] = field(default_factory=list)  # what the reader understood, for the user to check
    # Plain JSON, stored with the model so that new rows are read alike: see `schema.py`.
    schema: dict[str, Any] = field(default_factory=dict)


def row_numbers(count: int) -> np.ndarray:
    """The ids of rows that have no name: their positions, from 0."""
    return np.arange(count).astype(f"U{len(str(count))}")
