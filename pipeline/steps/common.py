"""What the stages' functions share: inherited settings, and the reply."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from brdro_pipe.cache.workdir import Record
from brdro_pipe.configs.errors import unknown
from brdro_pipe.configs.layers import (
    Layer,
    merged,
    preset_layer,
    validated,
)
from brdro_pipe.configs.settings import DataSettings, Settings
from brdro_pipe.graph import Made, Reply


def preset_of(source: Record) -> Layer:
    return preset_layer(
        validated(DataSettings, source.settings["data"]), "learner" if "learner" in source.settings else None
    )


def inherit(preset: Layer, source: Record, user: Layer) -> Settings:
    """A later stage's settings. Its data is always the extraction's."""
    earlier: Layer = {name: source.settings[name] for name in ("seed", "train") if name in source.settings}
    return validated(Settings, merged(preset, earlier, user) | {"data": source.settings["data"]})


def decisive(settings: Settings, *sections: str) -> dict[str, Any]:
    return settings.model_dump(mode="json", include={"seed", *sections}, exclude={"data": {"download"}})


def check_methods(names: Sequence[str] | Layer, known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown("method", name, known)


def reply_of(made: list[Made], with_plain: bool = False) -> Reply:
    results = [each.result for each in made]
    plain = [{"id": result["source"], "baseline": True} | result.pop("plain", {}) for result in results]
    return {"cached": all(each.cached for each in made), "results": results + (plain if with_plain else [])}
