"""An experiment's file: the data, the runs to compare, and the settings to vary."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from brdro_pipe.configs.errors import UserError, unknown
from brdro_pipe.configs.layers import read_toml, validated
from brdro_pipe.configs.settings import Count, Grid, Section

SHIPPED = Path(__file__).parent / "experiments"
Options = dict[str, Any]  # settings by bare name, as the Python functions take them


class Run(Section):
    method: str  # one of `head`'s, or brdro-l2, brdro-vib, brdro-l1 or brdro-kernel
    # On the cache; on the full network with the method live; or there with the cache's weights replayed.
    stage: Literal["cache", "network", "replay"] = "cache"
    options: Options = Field(default={})
    grid: Grid = Field(default={})
    constant: bool = False  # only those of the varied settings that change the data apply to it


class Launcher(Section):
    cluster: Literal["inline", "local", "slurm"] = "inline"
    jobs: Count | None = None  # at once. Default: a job a core, or on Slurm a job a cell
    parameters: Options = Field(default={})  # for submitit's `update_parameters`


class Experiment(Section):
    title: str
    figure: Literal["bars", "lines", "minority", "boundaries", "groups"] = "bars"
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field(default=[0, 1, 2], min_length=1)
    data: Annotated[dict[str, Options], Field(min_length=1)]  # by name: `extract`'s options, or `features`
    options: Options = Field(default={})  # under each run's own
    vary: dict[str, Annotated[list[int | float | str], Field(min_length=1)]] = Field(default={})
    runs: Annotated[dict[str, Run], Field(min_length=1)]  # by the name that the table gives each
    launcher: Launcher = Field(default_factory=Launcher)


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def read_experiment(file: Path | str, first_seed: int | None = None, seeds: int | None = None) -> Experiment:
    """Reads a file, or the shipped experiment of that name. Either number replaces its seeds by a range."""
    path = Path(file).expanduser()
    if not path.is_file() and path.name == str(file):
        if path.stem not in shipped_names():
            raise unknown("experiment", str(file), shipped_names())
        path = SHIPPED / f"{path.stem}.toml"
    layer = read_toml(path)
    if missing := [name for name in ("title", "data", "runs") if name not in layer]:
        raise UserError(f"{file} has no {' or '.join(missing)}.", f"See the examples in {SHIPPED}.")
    # Checked alone, so that a mistyped key is matched against its own table's.
    for run in layer["runs"].values() if isinstance(layer["runs"], dict) else []:
        validated(Run, run)
    validated(Launcher, layer.get("launcher", {}))
    experiment = validated(Experiment, layer)
    if (first_seed, seeds) != (None, None):
        first, count = first_seed or 0, len(experiment.seeds) if seeds is None else seeds
        experiment = validated(Experiment, layer | {"seeds": range(first, first + count)})
    axes: Options = {"seeds": experiment.seeds, **experiment.vary}
    for name, values in axes.items():
        if len(set(values)) < len(values):
            raise UserError(f"{name} repeats a value.", "A repeat would make the standard errors too small.")
    if experiment.figure in ("lines", "minority") and not experiment.vary:
        raise UserError(f"A {experiment.figure} figure needs a setting to vary.", "Add a [vary] table.")
    return experiment
