"""Columns of names: labels, attributes and categories. One name may be spelled in several ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from brdro_pipe.cache.rows import UNKNOWN

_WHOLE_WITH_POINT = re.compile(r"^(-?\d+)\.0+$")
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")


@dataclass(frozen=True)
class Categories:
    codes: np.ndarray  # [n] positions in `names`, or UNKNOWN for an empty cell
    names: list[str]
    merged: dict[str, str]  # each spelling that was read as another

    def as_text(self) -> pd.Series:
        return pd.Series(pd.array(self.names, dtype="str").take(self.codes, allow_fill=True))

    def notes(self, column: str) -> list[str]:
        examples = ", ".join(f"{other!r} as {name!r}" for other, name in list(self.merged.items())[:3])
        return [f"In {column!r}, other spellings are read alike: {examples}."] if self.merged else []


def fold(name: str) -> str:
    """The same for spellings that differ in letter case, spacing, Unicode form, or a final `.` or `.0`."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return _WHOLE_WITH_POINT.sub(r"\1", plain).removesuffix(".") or plain


def distinct(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's position among the distinct values, as trimmed text. A missing cell is empty text."""
    codes, values = pd.factorize(cells)
    return np.where(codes < 0, len(values), codes), [*(str(value).strip() for value in values.tolist()), ""]


def categorise(cells: pd.Series) -> Categories:
    """Each name takes its commonest spelling. Names are in order: numbers by value, then text."""
    codes, values = distinct(cells)
    spellings: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for value, count in zip(values, np.bincount(codes, minlength=len(values)).tolist(), strict=True):
        if value:
            spellings[fold(value)][value] += count
    rivals = [counts for counts in spellings.values() if len(counts) > 1]
    if all(_differ_on_purpose(counts) for counts in rivals):
        rivals = []
    merged: dict[str, str] = {}
    for counts in rivals:
        name, *others = sorted(counts, key=lambda value: (-counts[value], value))
        merged |= dict.fromkeys(others, name)
    names = sorted(set(values) - {"", *merged}, key=_order)
    position = {name: code for code, name in enumerate(names)}
    recoded = np.array([position.get(merged.get(value, value), UNKNOWN) for value in values])
    return Categories(recoded[codes], names, merged)


def positions_in(cells: pd.Series, names: Sequence[str]) -> np.ndarray:
    """Each cell's position in `names`, by its exact spelling or else by a like one. Otherwise UNKNOWN."""
    exact = {name: code for code, name in enumerate(names)}
    alike = {fold(name): code for name, code in exact.items()}
    codes, values = distinct(cells)
    found = [exact[value] if value in exact else alike.get(fold(value), UNKNOWN) for value in values]
    return np.array(found)[codes]


def _differ_on_purpose(counts: dict[str, int]) -> bool:
    """Short codes that are all common, such as the letters `a` and `A`, or the genotypes `Aa` and `AA`."""
    return max(map(len, counts)) <= 2 and 5 * min(counts.values()) >= max(counts.values())


def _order(name: str) -> tuple[float, str, str]:
    return float(name) if _PLAIN_NUMBER.fullmatch(name) else np.inf, name.casefold(), name
