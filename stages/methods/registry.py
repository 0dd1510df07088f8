"""Finds methods by file name, without importing torch."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Literal, get_args

from brdro_pipe.configs.errors import unknown
from brdro_pipe.configs.settings import Grid, Kind
from brdro_pipe.stages.methods import baselines

if TYPE_CHECKING:
    import torch

    from brdro_pipe.stages.methods.problem import Outcome, Problem
    from brdro_pipe.stages.methods.weighter import Weighter

LIVE_ADVERSARIES: dict[str, Kind] = {f"brdro-{kind}": kind for kind in get_args(Kind)}


@dataclass(frozen=True)
class Live:
    """What a method is given to weight one full network."""

    labels: torch.Tensor  # [training rows]
    classes: int
    width: int  # of the network's features
    seed: int
    params: dict[str, float]  # the user's; the method's published values fill in the rest
    groups: torch.Tensor | None  # [training rows], only for methods that need training groups
    arrays: dict[str, torch.Tensor]  # of the method's own outcome on the cache, if it is `two_phase`


@dataclass(frozen=True)
class Method:
    """Each file in `baselines/` defines one, as `METHOD`."""

    fit: Callable[[Problem, Grid], Outcome]
    live: Callable[[Live], Weighter] | None = None  # None where a full network has no meaning
    needs_groups: Literal["validation", "training"] | None = None
    two_phase: bool = False  # `live` looks up what `fit` found


def method_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(baselines.__path__) if module.name[0] != "_"]


def find_method(name: str) -> Method:
    if name not in method_names():
        raise unknown("method", name, method_names())
    return import_module(f"{baselines.__name__}.{name}").METHOD
