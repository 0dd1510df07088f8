"""Turns a table's columns into the numbers that a network reads."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from brdro_pipe.stages.data.categories import categorise, positions_in

MAX_CATEGORIES = 200  # of one column; rarer values are encoded like unseen ones
MAX_DEVIATIONS = 30  # one wild value must not overflow the network
STRANGE_SHARE = 0.2  # of a column's cells: more that mean nothing to the model suggest a mistake


@dataclass(frozen=True)
class _Number:
    column: str
    mean: float
    scale: float
    marks_missing: bool

    @classmethod
    def fit(cls, column: str, cells: pd.Series) -> "_Number":
        values = cells.to_numpy(np.float64, na_value=np.nan)
        known = values[np.isfinite(values)]
        varies = len(known) and known.min() < known.max()
        mean, scale = known.mean() if len(known) else 0, known.std() if varies else 1
        return cls(column, float(mean), float(scale), len(known) < len(values))

    @property
    def names(self) -> list[str]:
        return [self.column, f"{self.column} is missing"][: 1 + self.marks_missing]

    def write(self, cells: pd.Series, out: np.ndarray) -> None:
        values = (cells.to_numpy(np.float64, na_value=np.nan) - self.mean) / self.scale
        missing = ~np.isfinite(values)
        out[:, 0] = np.where(missing, 0, values.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS))
        if self.marks_missing:
            out[:, 1] = missing

    def strange_share(self, cells: pd.Series) -> float:
        return 0 if self.marks_missing else cells.isna().mean()


@dataclass(frozen=True)
class _Category:
    column: str
    values: list[str]  # empty text stands for a missing value

    @classmethod
    def fit(cls, column: str, cells: pd.Series) -> "_Category":
        found = categorise(cells)
        counts = np.bincount(found.codes + 1, minlength=len(found.names) + 1)
        commonest = np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORIES])
        values = ["", *found.names]
        return cls(column, [values[code] for code in commonest if counts[code]])

    @property
    def names(self) -> list[str]:
        return [f"{self.column}={value}" if value else f"{self.column} is missing" for value in self.values]

    def write(self, cells: pd.Series, out: np.ndarray) -> None:
        codes = positions_in(cells, self.values)
        seen = np.flatnonzero(codes >= 0)
        out[seen, codes[seen]] = 1

    def strange_share(self, cells: pd.Series) -> float:
        return 0 if len(self.values) == MAX_CATEGORIES else (positions_in(cells, self.values) < 0).mean()


@dataclass(frozen=True)
class TableEncoder:
    """Standardises numbers and one-hot encodes categories.

    A missing number becomes the mean, with a mark if training rows missed it too. An unseen category sets
    none of its column's outputs.
    """

    parts: list[_Number | _Category]

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> "TableEncoder":
        """Give it training rows only."""
        return cls(
            [
                (_Number if pd.api.types.is_numeric_dtype(cells) else _Category).fit(str(column), cells)
                for column, cells in frame.items()
            ]
        )

    @property
    def names(self) -> list[str]:
        return [name for part in self.parts for name in part.names]

    def transform(self, frame: pd.DataFrame) -> np.ndarray:
        frame = frame.rename(columns=str)
        encoded, start = np.zeros((len(frame), len(self.names)), np.float32), 0
        for part in self.parts:
            stop = start + len(part.names)
            part.write(frame[part.column], encoded[:, start:stop])
            start = stop
        return encoded

    def strange_columns(self, frame: pd.DataFrame) -> list[str]:
        """Those in which many cells are unlike any training row's, so that the model cannot use them."""
        frame = frame.rename(columns=str)
        return [part.column for part in self.parts if part.strange_share(frame[part.column]) > STRANGE_SHARE]

    def to_json(self) -> list[dict[str, Any]]:
        return [asdict(part) for part in self.parts]

    @classmethod
    def from_json(cls, parts: list[dict[str, Any]]) -> "TableEncoder":
        return cls([_Category(**part) if "values" in part else _Number(**part) for part in parts])
