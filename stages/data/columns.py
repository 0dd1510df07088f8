"""Decides which of a table's columns are numbers, which are categories, and which are no input."""

import re
from typing import Any

import numpy as np
import pandas as pd

from brdro_pipe.stages.data.numbers import NumberReader
from brdro_pipe.stages.data.schema import CATEGORY, NUMBER
from brdro_pipe.stages.data.tables import Cells, as_text, is_nested
from brdro_pipe.stages.data.types import Table

FREE_TEXT = "free text"
SAMPLE_ROWS = 20_000
FEW_VALUES = 10  # so few are never taken for ids or free text
_ID_NAME = re.compile(
    r"(?i:(^|[ _.-])(id|uuid|guid)$|^(index|idx|unnamed: \d+|__index_level_\d+__)$)|[a-z]I[dD]$"
)


def column_kinds(cells: Cells, columns: list[str], positions: np.ndarray) -> dict[str, str]:
    """NUMBER, CATEGORY or the reason to leave each column out, judged on the rows at `positions`."""
    reader, stride = NumberReader(cells), -(-len(positions) // SAMPLE_ROWS)
    return {column: _kind(reader, column, positions, stride) for column in columns}


def read_inputs(cells: Cells, kinds: dict[str, str]) -> Table:
    """The columns, under the names in `kinds`."""
    reader, columns = NumberReader(cells), dict[str, Any]()
    for name, kind in kinds.items():
        if kind == NUMBER:
            columns[name] = reader.read(cells.column(name))
        else:
            text = as_text(cells.flat(name))
            columns[name] = text.mask(text == "").array
    return Table(pd.DataFrame(columns))


def _kind(reader: NumberReader, column: str, positions: np.ndarray, stride: int) -> str:
    cells = reader.cells.frame[column]
    if is_nested(cells):
        return "lists or bytes"
    if pd.api.types.is_bool_dtype(cells):
        return CATEGORY
    text = as_text(cells.iloc[positions[::stride]])
    if stride > 1 and (text != "").sum() < SAMPLE_ROWS / 10:  # a sparse column: the sample says too little
        stride, text = 1, as_text(cells.iloc[positions])
    text = text[text != ""]
    if text.empty:
        return "empty"
    values = text.nunique()
    mostly_distinct = values > max(FEW_VALUES, len(text) / 2)
    numbers = reader.parse(column, positions[::stride])
    known = numbers.values[np.isfinite(numbers.values)]
    unreadable = numbers.unreadable.sum()
    # A few stray cells among many numbers are mistakes, which reading will name. `0, 1, 2, 3+` are names.
    has_fractions = (known % 1).any()
    has_strays = values > FEW_VALUES and unreadable <= max(1, len(text) / (2 if has_fractions else 20))
    if len(known) and (not unreadable or has_strays):
        if has_fractions:
            return NUMBER
        if _is_row_number(known, len(positions)):
            return "an id"
        is_code = _ID_NAME.search(column) or text.str.fullmatch(r"0\d+").any()
        if not is_code:
            return NUMBER
    if values > FEW_VALUES and text.str.count(r"\s+").mean() >= (2 if mostly_distinct else 5):
        return FREE_TEXT
    return "an id, or too varied" if mostly_distinct else CATEGORY


def _is_row_number(values: np.ndarray, rows: int) -> bool:
    """Whole numbers that never repeat and leave few gaps, which no measurement does."""
    return (
        len(values) > 5 * FEW_VALUES and len(np.unique(values)) == len(values) and np.ptp(values) < 3 * rows
    )
