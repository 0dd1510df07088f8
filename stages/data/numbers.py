"""Reads numbers as people write them: `1,5`, `1,234.5`, `$3`, `NA`."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa

from brdro_pipe.configs.errors import UserError
from brdro_pipe.stages.data.tables import Cells, as_text

# These mean "missing" among numbers only. Among names they are names.
MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil", "?", "-", "--", "—", "–", "."]
SAMPLE_CELLS = 50_000
_GROUPING = {".": ", '’", ",": ". '’"}  # by decimal mark
_PATTERNS = {
    mark: rf"[+-]?((\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?"
    for mark, grouping in _GROUPING.items()
}


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # NaN where a cell is missing or unreadable
    unreadable: np.ndarray  # [n] bool


class NumberReader:
    """One for each file, because one column can show what `1,234` means in another."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells

    def parse(self, column: str, positions: np.ndarray | slice = slice(None)) -> Numbers:
        cells = self.cells.flat(column).iloc[positions]
        if pd.api.types.is_numeric_dtype(cells):
            values = cells.to_numpy(np.float64, na_value=np.nan)
            return Numbers(values, np.isinf(values))
        if self._file_mark == ".":
            with suppress(pa.ArrowException):  # most columns of numbers are plain
                values = _to_floats(cells.mask(cells == ""))
                return Numbers(values, np.isinf(values))
        codes, spellings = pd.factorize(cells, use_na_sentinel=False)
        text = _tidy(pd.Series(spellings))
        missing = text.str.lower().isin(MISSING).to_numpy()
        fits = _fits(text)
        mark = _shown_mark(fits) or self._file_mark or self._default_mark(column, text, fits)
        plain = text.where(fits[mark]).str.replace(f"[{_GROUPING[mark]}]", "", regex=True)
        values = _to_floats(plain.str.replace(",", "."))
        return Numbers(values[codes], (~np.isfinite(values) & ~missing)[codes])

    def read(self, column: str) -> np.ndarray:
        """Refuses a cell that is neither a finite number nor missing."""
        numbers = self.parse(column)
        if len(wrong := np.flatnonzero(numbers.unreadable)):
            cells = self.cells.frame[column].iloc[wrong]
            raise UserError(
                f"The column {column!r} holds numbers, but row {cells.index[0] + 1:,} of {self.cells.path} "
                f"has {str(cells.iloc[0])[:80]!r} ({len(cells):,} such cell(s) in all).",
                "Correct or empty those cells, or leave the column out with `extract --exclude`.",
            )
        return numbers.values

    @cached_property
    def _file_mark(self) -> str | None:
        """The decimal mark, if the first rows' numbers agree on one."""
        if self.cells.separator is None:
            return "."
        frame = self.cells.frame
        sample = frame.head(SAMPLE_CELLS // frame.shape[1] + 1).to_numpy().ravel()
        fits = _fits(_tidy(pd.Series(pd.unique(sample))))
        shown = [mark for mark, other in permutations(fits) if (fits[mark] & ~fits[other]).any()]
        return shown[0] if len(shown) == 1 else "." if self.cells.separator == "," else None

    def _default_mark(self, column: str, text: pd.Series, fits: dict[str, pd.Series]) -> str:
        doubtful = text[
            fits["."] & fits[","] & text.str.contains("[.,]" if self.cells.separator == ";" else ",")
        ]
        if len(doubtful) and fits["."].mean() > 0.5:
            raise UserError(
                f"In the column {column!r}, the mark in {doubtful.iloc[0]!r} could set off decimals or "
                "thousands, and no other number shows which.",
                "Save the table with commas between cells, decimal points and no thousands marks.",
            )
        return "."


def _tidy(cells: pd.Series) -> pd.Series:
    text = as_text(cells)
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC").str.replace("−", "-")
    text = text.str.replace(r"^(-?)[$€£¥] ?| ?[%€$£]$", r"\1", regex=True)
    return text.str.replace(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)  # accountants' negatives


def _fits(text: pd.Series) -> dict[str, pd.Series]:
    return {mark: text.str.fullmatch(pattern) for mark, pattern in _PATTERNS.items()}


def _shown_mark(fits: dict[str, pd.Series]) -> str | None:
    """The decimal mark under which more of the cells are numbers."""
    lead = fits["."].sum() - fits[","].sum()
    return None if lead == 0 else "." if lead > 0 else ","


def _to_floats(text: pd.Series) -> np.ndarray:
    return np.asarray(pa.array(text).cast(pa.float64()), np.float64)
