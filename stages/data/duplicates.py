"""Finds rows with the same inputs, which must not be split between training and testing."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash

from brdro_pipe.stages.data.categories import categorise
from brdro_pipe.stages.data.types import Images, Table, Texts, Vectors


def duplicate_keys(inputs: Table | Texts | Images | Vectors) -> np.ndarray:
    """A number for each row, equal for duplicates."""
    match inputs:
        case Table(frame):
            return _table_keys(frame)
        case Texts(columns):
            keys = (_key("\0".join(texts).lower().encode()) for texts in zip(*columns, strict=True))
        case Images(list() as paths):
            with ThreadPoolExecutor() as pool:
                return np.fromiter(pool.map(_file_key, paths), np.uint64)
        case Images(np.ndarray() as values) | Vectors(values):
            keys = (_key(row.tobytes()) for row in values)
    return np.fromiter(keys, np.uint64)


def _table_keys(frame: pd.DataFrame) -> np.ndarray:
    frame = pd.DataFrame(
        {name: categorise(cells).codes if cells.dtype == "str" else cells for name, cells in frame.items()}
    )
    # Where every combination of values is bound to recur, equal rows are different observations.
    if 4 * math.prod(frame.nunique(dropna=False).tolist()) <= len(frame):
        return np.arange(len(frame))
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _key(content: bytes) -> int:
    return xxhash.xxh3_64_intdigest(content)


def _file_key(path: Path) -> int:
    try:
        return _key(path.read_bytes())
    except (OSError, ValueError):  # `check_images` names it, with all the others
        return _key(ascii(path).encode())
