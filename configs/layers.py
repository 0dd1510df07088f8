"""Builds settings from layers: presets, then a `--config` file, then options."""

import math
import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from brdro_pipe.configs.errors import UserError, unknown
from brdro_pipe.configs.limits import MAX_TRIALS
from brdro_pipe.configs.settings import DataSettings, Section, Settings

PRESETS = Path(__file__).parent / "presets"
KINDS = ("image", "text", "table", "learner")
SECTIONS: dict[str, type[Section]] = {
    name: field.annotation
    for name, field in Settings.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}
Layer = dict[str, Any]
Config = Path | str | Layer | None  # a TOML file, or its content
Model = TypeVar("Model", bound=BaseModel)


def read_toml(path: Path | str) -> Layer:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}.", "Give the path of a TOML file.") from error


def user_layer(config: Config, options: dict[str, Any], sections: Iterable[str] = SECTIONS) -> Layer:
    """The config under the options. An option is the bare name of a setting in `sections`; None is unset."""
    homes = {name: section for section in sections for name in SECTIONS[section].model_fields}
    layer: Layer = {}
    for name, value in options.items():
        if value is None:
            continue
        if name in ("seed", "methods"):
            layer[name] = value
        elif name in homes:
            value = os.fspath(value) if isinstance(value, Path) else value
            layer.setdefault(homes[name], {})[name] = value
        else:
            raise unknown("setting", name, ["seed", "methods", *homes])
    layer = merged(read_toml(config) if isinstance(config, Path | str) else config or {}, layer)
    for section, name, parse in [
        ("adversary", "beta", parse_betas),
        *(("data", name, split_names) for name in ("attributes", "text", "exclude")),
    ]:
        if isinstance(layer.get(section), dict) and name in layer[section]:
            layer[section][name] = parse(layer[section][name])
    # Paths are made absolute, so that later stages find the files from any folder.
    backbone = Path(validated(Settings, layer).train.backbone).expanduser()
    if "backbone" in layer.get("train", {}) and (backbone / "config.json").is_file():
        layer["train"]["backbone"] = str(backbone.resolve())
    return layer


def preset_layer(data: DataSettings, kind: str | None = None) -> Layer:
    """The defaults for this kind of input, under the data set's published recipe if it has one."""
    if data.dataset is None:
        is_folder = data.data is not None and data.data.is_dir()
        kind = kind or ("text" if data.text else "image" if data.image or is_folder else "table")
        return read_toml(PRESETS / f"{kind}.toml")
    if data.dataset not in dataset_names():
        raise unknown("data set", data.dataset, dataset_names())
    preset = read_toml(PRESETS / f"{data.dataset}.toml")
    return merged(read_toml(PRESETS / f"{preset.pop('kind')}.toml"), preset)


def dataset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml") if path.stem not in KINDS)


def located(data: DataSettings) -> DataSettings:
    """With absolute paths, so that later stages find the data from any folder."""
    root = (data.root or Path(os.environ.get("BRDRO_DATA", "data"))) if data.dataset else None
    paths = {"root": root, "data": data.data}
    return data.model_copy(
        update={name: path and path.expanduser().resolve() for name, path in paths.items()}
    )


def merged(*layers: Layer) -> Layer:
    result: Layer = {}
    for layer in layers:
        for name, value in layer.items():
            below = result.get(name)
            result[name] = (
                merged(below if isinstance(below, dict) else {}, value) if isinstance(value, dict) else value
            )
    return result


def validated(model: type[Model], layer: Layer) -> Model:
    try:
        return model.model_validate(layer)
    except ValidationError as failure:
        error = failure.errors()[0]
        *tables, name = (str(part) for part in error["loc"] or ["settings"])
        if error["type"] == "extra_forbidden":
            owner = SECTIONS.get(tables[-1], model) if tables else model
            raise unknown("setting", name, owner.model_fields) from None
        where = ".".join([*tables, name])
        raise UserError(f"The setting {where} cannot be {error['input']!r}.", f"{error['msg']}.") from None


def split_names(names: Any) -> Any:
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names


def parse_betas(betas: Any) -> Any:
    """Reads `0.1`, `0.01,0.1` or the log-spaced `1e-3:10:16`."""
    if not isinstance(betas, str):
        return [betas] if isinstance(betas, int | float) else list(betas)
    try:
        if ":" not in betas:
            return [float(beta) for beta in betas.split(",")]
        first, last, count = betas.split(":")
        low, high, steps = math.log(float(first)), math.log(float(last)), int(count)
    except ValueError:
        raise UserError(
            f"Cannot read β from {betas!r}.", "Write 0.1, 0.01,0.1 or 1e-3:10:16, all above 0."
        ) from None
    if not 1 <= steps <= MAX_TRIALS:
        raise UserError(f"{betas!r} asks for {steps:,} values of β.", f"Ask for 1 to {MAX_TRIALS:,}.")
    return [float(f"{math.exp(low + (high - low) * step / max(1, steps - 1)):.6g}") for step in range(steps)]
