"""The options that several commands share."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from brdro_pipe.configs.errors import UserError


def _option(help: str, metavar: str, *names: str, show_default: bool = False, **more: Any) -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=show_default, **more)


Workdir = Annotated[Path, _option("The folder that holds all results.", "DIR", show_default=True)]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Seed = Annotated[
    int | None, _option("Seeds every random draw. Default: 0, or that of the stage before.", "N")
]
Config = Annotated[Path | None, _option("A TOML file of settings. Options override it.", "FILE")]
Set = Annotated[
    list[str] | None, _option("Any setting, such as clip=1.0 or jtt.upweight=[5,20].", "NAME=VALUE", "--set")
]
Device = Annotated[str | None, _option("cpu, cuda or cuda:N. Default: a GPU if there is one.", "NAME")]
Workers = Annotated[
    int | None, _option("Workers that decode images. They never change a result.", "N", min=0)
]
Source = Annotated[
    str | None, _option("The result to read, as `status` lists it. Default: the newest.", "ID", "--from")
]
Model = Annotated[
    str | None, _option("The result to use, as `status` lists it. Default: the best by validation.", "ID")
]
Precision = Annotated[
    str, _option("fp32; or bf16 or auto, which are faster and less exact.", "NAME", show_default=True)
]

Dataset = Annotated[
    str | None,
    _option(
        "adult, digits, synthetic, waterbirds, celeba, civilcomments, fmow, camelyon17 or multinli.", "NAME"
    ),
]
Root = Annotated[
    Path | None, _option("The data set's folder or its parent. Default: $BRDRO_DATA, else data.", "DIR")
]
Download = Annotated[bool | None, Option("--download", help="Fetch the data set if it is not there.")]
Data = Annotated[
    Path | None, _option("Your table (CSV, TSV, Parquet, JSON Lines) or folder of class folders.", "PATH")
]
Label = Annotated[str | None, _option("The column to predict.", "COLUMN")]
Attributes = Annotated[str | None, _option("Columns that define groups. They are never inputs.", "COL,COL")]
Text = Annotated[str | None, _option("One or two columns of text to classify.", "COL[,COL]")]
Image = Annotated[str | None, _option("A column of image paths.", "COLUMN")]
Split = Annotated[str | None, _option("A column of train, val and test. Default: made 60/20/20.", "COLUMN")]
Exclude = Annotated[str | None, _option("Columns to leave out.", "COL,COL")]
LabelNoise = Annotated[
    float | None, _option("Flip this share of the training labels, as an experiment.", "P")
]

Backbone = Annotated[
    str | None, _option("mlp, cnn, or a timm or transformers model by name or folder.", "NAME")
]
Epochs = Annotated[int | None, _option("Passes over the training rows. Default: the preset's.", "N")]
BatchSize = Annotated[int | None, _option("Rows a step, over all processes.", "N")]
Lr = Annotated[float | None, _option("The learning rate.", "RATE")]
WeightDecay = Annotated[float | None, _option("The L2 penalty.", "X")]
DumpEvery = Annotated[
    int | None, _option("Epochs between snapshots. The last is always dumped. Default: 1.", "N")
]
Holdout = Annotated[
    float | None, _option("The share of training rows kept out of the fit. Default: 0.2.", "SHARE")
]

Kind = Annotated[str | None, _option("The adversary: l2 (default), vib, l1 or kernel.", "NAME")]
Beta = Annotated[
    str | None, _option("The bitrate's price: 0.1, 0.01,0.1 or log-spaced 1e-3:10:16.", "VALUES")
]
Solver = Annotated[str | None, _option("rounds (default), online (the paper's Algorithm 1) or ftrl.", "NAME")]
Snapshot = Annotated[str | None, _option("One dump, or the best of all. Default: the last.", "EPOCH|all")]
Select = Annotated[
    str | None, _option("worst-group (default), average, or no-groups to ignore attributes.", "RULE")
]
GroupFraction = Annotated[
    float | None, _option("Keep attributes on only this share of validation rows.", "P")
]


def settings_from(given: dict[str, Any]) -> dict[str, Any]:
    """A command's parameters as a function's: without `--json`, and with each `--set` as an option."""
    options = {name: value for name, value in given.items() if name not in ("json", "assignments")}
    for assignment in given.get("assignments") or []:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UserError(f"Cannot read --set {assignment}.", "Write --set NAME=VALUE.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text  # a bare word
        owner, _, key = name.replace("-", "_").rpartition(".")
        values = value if isinstance(value, list) else [value]
        if not owner:
            options[key] = value
        elif owner in ("options", "grid"):
            options.setdefault(owner, {})[key] = value if owner == "options" else values
        else:
            options.setdefault("methods", {}).setdefault(owner.replace("_", "-"), {})[key] = values
    return options
