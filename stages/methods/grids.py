"""A method's trials: its default values, with the user's in their place."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import torch

from brdro_pipe.configs.errors import UserError, unknown
from brdro_pipe.configs.limits import MAX_TRIALS
from brdro_pipe.configs.settings import Grid

Trial = dict[str, float]
Defaults = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Domain:
    description: str
    holds: Callable[[float], bool]


POSITIVE = Domain("above 0", lambda value: value > 0)
NOT_NEGATIVE = Domain("0 or more", lambda value: value >= 0)
FRACTION = Domain("above 0 and at most 1", lambda value: 0 < value <= 1)
COUNT = Domain("a whole number above 0", lambda value: value >= 1 and value == int(value))
# Parameters that are not named here are positive.
DOMAINS = {
    "adjustment": NOT_NEGATIVE,
    "gamma": NOT_NEGATIVE,
    "step_size": NOT_NEGATIVE,
    "alpha": FRACTION,
    "q": FRACTION,
    "top_fraction": FRACTION,
    "share": FRACTION,
    "clusters": COUNT,
    "step": COUNT,
}


def expand(defaults: Defaults, given: Defaults) -> list[Trial]:
    """Every combination of the values. The last parameter varies fastest."""
    for name, values in given.items():
        if name not in defaults:
            raise unknown("parameter", name, defaults)
        domain = DOMAINS.get(name, POSITIVE)
        if not values or not all(math.isfinite(value) and domain.holds(value) for value in values):
            raise UserError(f"{name} cannot be {list(values)}.", f"Each value must be {domain.description}.")
    grid = {**defaults, **given}
    count = math.prod(map(len, grid.values()))
    if count > MAX_TRIALS:
        raise UserError(f"The grid has {count:,} trials.", f"Give fewer values: the limit is {MAX_TRIALS:,}.")
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def one_trial(defaults: Trial, given: Trial) -> Trial:
    """The same for a full network, which has a single value of each parameter."""
    return expand(*({name: [value] for name, value in trial.items()} for trial in (defaults, given)))[0]


def columns(trials: Sequence[Trial], device: torch.device | str = "cpu") -> dict[str, torch.Tensor]:
    """Each parameter's values along the trial axis."""
    return {
        name: torch.tensor([trial[name] for trial in trials], dtype=torch.float32, device=device)
        for name in trials[0]
    }


def first_phase(name: str, values: Sequence[float], given: Grid) -> tuple[list[float], Grid]:
    """Parts the values of a two-phase method's first parameter from the rest of its grid."""
    trials = expand({name: values}, {name: given[name]} if name in given else {})
    return [trial[name] for trial in trials], {other: given[other] for other in given if other != name}


def second_phase(defaults: Trial, given: Trial) -> Trial:
    """A two-phase method's trial on a full network. The other parameters were its first phase's."""
    return one_trial(defaults, {name: given[name] for name in given if name in defaults})
