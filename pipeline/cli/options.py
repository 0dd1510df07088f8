"""The options that several commands share."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from brdro_pipe.configs.errors import UserError, unknown
from brdro_pipe.configs.layers import SECTIONS, split_names
from brdro_pipe.stages.methods.registry import LIVE_ADVERSARIES, method_names

LISTS = ("attributes", "text", "exclude", "beta", "method")  # repeating one of these options adds to it


def _option(help: str, metavar: str, *names: str, show_default: bool = False, **more: Any) -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=show_default, **more)


Workdir = Annotated[Path, _option("The folder that holds all results.", "DIR", show_default=True)]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Seed = Annotated[
    int | None, _option("Seeds every random draw. Default: 0, or that of the stage before.", "N")
]
Config = Annotated[Path | None, _option("A TOML file of settings. Options override it.", "FILE")]
Set = Annotated[
    list[str] | None,
    _option("Any setting, such as clip=1.0, grid.share=0.5 or jtt.upweight=[5,20].", "NAME=VALUE", "--set"),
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
Attributes = Annotated[
    list[str] | None, _option("Columns that define groups. They are never inputs.", "COL,COL")
]
Text = Annotated[list[str] | None, _option("One or two columns of text to classify.", "COL[,COL]")]
Image = Annotated[str | None, _option("A column of image paths.", "COLUMN")]
Split = Annotated[str | None, _option("A column of train, val and test. Default: made 60/20/20.", "COLUMN")]
Exclude = Annotated[list[str] | None, _option("Columns to leave out.", "COL,COL")]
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
    float | None, _option("The share of training rows kept out of the fit. Default: 0.", "SHARE")
]

Kind = Annotated[str | None, _option("The adversary: l2 (default), vib, l1 or kernel.", "NAME")]
Beta = Annotated[
    list[str] | None, _option("The bitrate's price: 0.1, 0.01,0.1 or log-spaced 1e-3:10:16.", "VALUES")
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
    options |= {name: ",".join(options[name]) for name in LISTS if isinstance(options.get(name), list)}
    for assignment in given.get("assignments") or []:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UserError(f"Cannot read --set {assignment}.", "Write --set NAME=VALUE.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text  # a bare word
        *tables, key = name.replace("-", "_").split(".")
        owner, values = tables[-1] if tables else "", value if isinstance(value, list) else [value]
        if owner in SECTIONS and key not in SECTIONS[owner].model_fields:
            raise unknown("setting", key, SECTIONS[owner].model_fields)
        if not owner or owner in SECTIONS:
            options[key] = value
        elif owner in ("options", "grid"):
            options.setdefault(owner, {})[key] = value if owner == "options" else values
        else:
            method = _method_in_use(owner.replace("_", "-"), options.get("method") or "")
            options.setdefault("methods", {}).setdefault(method, {})[key] = values
    return options


def _method_in_use(name: str, asked: str) -> str:
    """A value for a method that the command does not run would be passed over in silence."""
    methods, running = [*method_names(), *LIVE_ADVERSARIES], split_names(asked.lower())
    if name not in methods:
        raise unknown("table of settings", name, [*SECTIONS, "grid", "options", *methods])
    if name not in running and not ("all" in running and name in method_names()):
        raise UserError(
            f"This command does not run {name}, so its --set would have no effect.",
            f"Give --method {name} to `head` or `retrain`. `adversary` takes --set grid.NAME=VALUES.",
        )
    return name
