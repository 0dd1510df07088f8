"""What sets some rows apart from others: an attribute, a column's values, or words."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from brdro_pipe.cache.rows import UNKNOWN, Rows

# Thousands of candidates are tried, so one must clear chance by this many standard errors.
LEAST_DEVIATIONS = 4.0
LEAST_DEVIATIONS_OF_ATTRIBUTE = 3.0
LEAST_GAP = 0.05
LEAST_WORD_RATIO = 1.8
THRESHOLDS = np.linspace(0, 1, 101)
READ_CHARACTERS = 2000


@dataclass(frozen=True)
class Trait:
    """Reads as `subject relation value`, such as `age ≤ 30`."""

    subject: str
    relation: str
    value: str
    inside: float  # the share of the group that has it
    outside: float

    @property
    def gap(self) -> float:
        return self.inside - self.outside


def attribute_traits(rows: Rows, group: np.ndarray, rest: np.ndarray) -> list[Trait]:
    traits = []
    for column, (name, values) in zip(rows.attributes.T, rows.attribute_values.items(), strict=True):
        inside, outside = (codes[codes != UNKNOWN] for codes in (column[group], column[rest]))
        if len(inside) and len(outside):
            best = _commonest_inside(name, values, inside, outside)
            traits += _clear([best], len(inside), len(outside), LEAST_DEVIATIONS_OF_ATTRIBUTE)
    return _widest_first(traits)


def column_traits(group: pd.DataFrame, rest: pd.DataFrame) -> list[Trait]:
    """At most one for each column."""
    if not (len(group) and len(rest)):
        return []
    best = (
        max(_candidates(name, group[name], rest[name]), key=lambda trait: trait.gap) for name in group.columns
    )
    return _widest_first(_clear(best, len(group), len(rest), LEAST_DEVIATIONS))


def word_traits(group: list[str], rest: list[str]) -> list[Trait]:
    """The texts' length, and words that are commoner on either side than its texts' length explains."""
    if not (group and rest):
        return []
    sides = [[re.findall(r"\w+", text[:READ_CHARACTERS].lower()) for text in side] for side in (group, rest)]
    inside, outside = (Counter(word for words in side for word in set(words)) for side in sides)
    longer = (1 + inside.total() / len(group)) / (1 + outside.total() / len(rest))
    traits = []
    for word in sorted(inside.keys() | outside.keys()):
        here, there = inside[word] / len(group), outside[word] / len(rest)
        if here >= LEAST_WORD_RATIO * there * max(1, longer) or there >= LEAST_WORD_RATIO * here / min(
            1, longer
        ):
            traits.append(Trait("", "says", word, here, there))
    length = column_traits(*(pd.DataFrame({"words": list(map(len, side))}) for side in sides))
    return _widest_first(length + _clear(traits, len(group), len(rest), LEAST_DEVIATIONS, LEAST_GAP / 2))


def number_text(value: float) -> str:
    return np.format_float_positional(value, trim="-") if value % 1 == 0 else f"{value:.6g}"


def _candidates(name: str, inside: pd.Series, outside: pd.Series) -> Iterator[Trait]:
    missing = inside.isna().mean(), outside.isna().mean()
    yield Trait(name, "is missing", "", *missing)
    yield Trait(name, "is given", "", 1 - missing[0], 1 - missing[1])
    both = pd.concat([inside, outside])
    if both.isna().all():
        return
    if not pd.api.types.is_numeric_dtype(both):
        codes, values = pd.factorize(both)
        yield _commonest_inside(name, list(values), codes[: len(inside)], codes[len(inside) :])
        return
    sides = [side.to_numpy(float)[:, None] for side in (inside, outside)]
    cuts = both.quantile(THRESHOLDS, interpolation="lower").unique()
    for relation, holds in (("≤", np.less_equal), (">", np.greater)):
        shares = [holds(side, cuts).mean(0) for side in sides]
        best = (shares[0] - shares[1]).argmax()
        yield Trait(name, relation, number_text(cuts[best]), shares[0][best], shares[1][best])


def _commonest_inside(name: str, values: list[str], inside: np.ndarray, outside: np.ndarray) -> Trait:
    """The value that the group has most in excess, or else the one that it lacks by clearly more."""
    shares = [
        np.bincount(codes + 1, minlength=len(values) + 1)[1:] / len(codes) for codes in (inside, outside)
    ]
    gaps = shares[0] - shares[1]
    had, lacked = gaps.argmax(), gaps.argmin()
    if gaps[had] + LEAST_GAP >= -gaps[lacked]:
        return Trait(name, "is", values[had], shares[0][had], shares[1][had])
    return Trait(name, "is not", values[lacked], 1 - shares[0][lacked], 1 - shares[1][lacked])


def _clear(
    traits: Iterable[Trait], inside: int, outside: int, deviations: float, least_gap: float = LEAST_GAP
) -> list[Trait]:
    """Those that pass a two-proportion test, with the continuity correction."""
    spread = 1 / inside + 1 / outside

    def is_clear(trait: Trait) -> bool:
        pooled = (trait.inside * inside + trait.outside * outside) / (inside + outside)
        by_chance = spread / 2 + deviations * max(0, pooled * (1 - pooled) * spread) ** 0.5
        return abs(trait.gap) >= max(least_gap, by_chance)

    return [trait for trait in traits if is_clear(trait)]


def _widest_first(traits: list[Trait]) -> list[Trait]:
    return sorted(traits, key=lambda trait: -abs(trait.gap))
