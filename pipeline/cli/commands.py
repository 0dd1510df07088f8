"""The commands. Each hands its parameters to the function of the same name, and prints the reply."""

import sys
from collections.abc import Callable
from json import dumps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import brdro_pipe
from brdro_pipe.cli import display
from brdro_pipe.cli import options as o
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.experiment import shipped_names
from brdro_pipe.configs.launch import is_leader
from brdro_pipe.configs.layers import parse_betas
from brdro_pipe.graph import DEFAULT_WORKDIR, Reply

WORKDIR = Path(DEFAULT_WORKDIR)
app = typer.Typer(
    help="Find the groups that a classifier fails on, and repair it with Bitrate-Constrained DRO.\n\n"
    "Try `brdro-pipe run`, which needs no data and no network.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


@app.callback(invoke_without_command=True)
def _before(
    version: Annotated[bool, Option("--version", help="Print the version and exit.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(metadata.version("brdro-pipe"))
        raise typer.Exit


def _command(*examples: str, name: str | None = None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return app.command(
        name, epilog="\b\nExamples:\n" + "\n".join(f"  brdro-pipe {line}" for line in examples)
    )


def _call(function: Callable[..., Reply], show: Callable[[Reply], None], given: dict[str, Any]) -> None:
    reply = function(**o.settings_from(given))
    if is_leader() and given["json"]:
        print(dumps(reply))
    elif is_leader():
        show(reply)


@_command("run", "run --dataset digits", "run --data loans.csv --label default --attributes region")
def run(
    dataset: o.Dataset = None,
    root: o.Root = None,
    download: o.Download = None,
    data: o.Data = None,
    label: o.Label = None,
    attributes: o.Attributes = None,
    text: o.Text = None,
    image: o.Image = None,
    split: o.Split = None,
    exclude: o.Exclude = None,
    label_noise: o.LabelNoise = None,
    backbone: o.Backbone = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    lr: o.Lr = None,
    dump_every: o.DumpEvery = None,
    holdout: o.Holdout = None,
    kind: o.Kind = None,
    beta: o.Beta = None,
    select: o.Select = None,
    seed: o.Seed = None,
    config: o.Config = None,
    assignments: o.Set = None,
    device: o.Device = None,
    workers: o.Workers = None,
    workdir: o.Workdir = WORKDIR,
    json: o.Json = False,
) -> None:
    """Run all three stages; by default on the embedded Adult table."""
    _call(brdro_pipe.run, display.whole_run, locals())


@_command(
    "extract --dataset waterbirds --root data --epochs 2",
    "extract --data reviews.csv --label stars --text review --epochs 0",
    "extract --data photos/ --backbone timm/resnet18.a1_in1k",
)
def extract(
    dataset: o.Dataset = None,
    root: o.Root = None,
    download: o.Download = None,
    data: o.Data = None,
    label: o.Label = None,
    attributes: o.Attributes = None,
    text: o.Text = None,
    image: o.Image = None,
    split: o.Split = None,
    exclude: o.Exclude = None,
    label_noise: o.LabelNoise = None,
    backbone: o.Backbone = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    lr: o.Lr = None,
    weight_decay: o.WeightDecay = None,
    dump_every: o.DumpEvery = None,
    holdout: o.Holdout = None,
    seed: o.Seed = None,
    config: o.Config = None,
    assignments: o.Set = None,
    device: o.Device = None,
    workers: o.Workers = None,
    workdir: o.Workdir = WORKDIR,
    json: o.Json = False,
) -> None:
    """Stage one: train a network and dump its features.

    With --epochs 0 it dumps the pretrained backbone as it is.
    """
    _call(brdro_pipe.extract, display.extraction, locals())


@_command("import features.npz", "import features.npz --label-noise 0.2 --seed 1", name="import")
def import_features(
    file: Annotated[
        Path, Argument(help="An .npz of features and labels, with any split and attributes; or Parquet.")
    ],
    label_noise: o.LabelNoise = None,
    seed: o.Seed = None,
    device: o.Device = None,
    workdir: o.Workdir = WORKDIR,
    json: o.Json = False,
) -> None:
    """Stage one, from features that were computed elsewhere."""
    _call(brdro_pipe.import_features, display.extraction, locals())


@_command("adversary", "adversary --kind vib --snapshot all", "adversary --kind l2 --beta 1e-3:10:16")
def adversary(
    kind: o.Kind = None,
    beta: o.Beta = None,
    solver: o.Solver = None,
    snapshot: o.Snapshot = None,
    select: o.Select = None,
    group_fraction: o.GroupFraction = None,
    source: o.Source = None,
    seed: o.Seed = None,
    config: o.Config = None,
    assignments: o.Set = None,
    device: o.Device = None,
    workdir: o.Workdir = WORKDIR,
    json: o.Json = False,
) -> None:
    """Stage two: find groups and repair the head, on the cache."""
    _call(brdro_pipe.adversary, display.repair, locals())


@_command("head --method all", "head --method jtt,gdro --set jtt.upweight=[5,20]")
def head(
    method: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[,NAME]|all",
            help="erm (default) cvar gdro jtt lff rwy rwg suby subg george bpa dfr afr xrm",
        ),
    ] = None,
    snapshot: o.Snapshot = None,
    select: o.Select = None,
    group_fraction: o.GroupFraction = None,
    source: o.Source = None,
    seed: o.Seed = None,
    config: o.Config = None,
    assignments: o.Set = None,
    device: o.Device = None,
    workdir: o.Workdir = WORKDIR,
    json: o.Json = False,
) -> None:
    """Stage two with other methods, for comparison."""
    _call(brdro_pipe.head, display.heads, locals() | {"method": method or "erm"})


@_command(
    "retrain --epochs 2", "retrain --method brdro-vib --beta 0.1", "retrain --method gdro --weight-decay 1"
)
def retrain(
    method: Annotated[
        str | None, Option(metavar="NAME", help="Run live: brdro-l2, brdro-vib, or one of head's methods.")
    ] = None,
    beta: Annotated[str | None, Option(metavar="X", help="The price of a live adversary's bitrate.")] = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    lr: o.Lr = None,
    weight_decay: o.WeightDecay = None,
    select: o.Select = None,
    group_fraction: o.GroupFraction = None,
    source: o.Source = None,
    seed: o.Seed = None,
    config: o.Config = None,
    assignments: o.Set = None,
    device: o.Device = None,
    workers: o.Workers = None,
    workdir: o.Workdir = WORKDIR,
    json: o.Json = False,
) -> None:
    """Stage three: train the whole network with stage two's weights."""
    given = dict(locals())
    if given.pop("beta"):
        if not (method or "").startswith("brdro-"):
            raise UserError("--beta belongs to a live adversary.", "Add --method brdro-l2 or brdro-vib.")
        given["assignments"] = [*(assignments or []), f"{method}.beta={parse_betas(beta)}"]
    _call(brdro_pipe.retrain, display.repair, given)


@_command(
    "predict new-photos/ --out predictions.csv", "predict new-rows.csv --out scored.csv --model head-1a2b"
)
def predict(
    inputs: Annotated[
        Path, Argument(metavar="INPUT", help="A table, an image, a folder of images, or features.")
    ],
    out: Annotated[Path, Option(metavar="FILE.csv", help="Gets one row for each input, in order.")],
    model: o.Model = None,
    precision: o.Precision = "fp32",
    device: o.Device = None,
    workers: o.Workers = None,
    workdir: o.Workdir = WORKDIR,
    json: o.Json = False,
) -> None:
    """Apply the best model to new inputs."""
    _call(brdro_pipe.predict, display.predictions, locals())


@_command("evaluate march.csv", "evaluate march.csv --attributes region,age_band")
def evaluate(
    inputs: Annotated[
        Path, Argument(metavar="INPUT", help="Labelled rows, in the form of the training data.")
    ],
    label: o.Label = None,
    attributes: o.Attributes = None,
    model: o.Model = None,
    precision: o.Precision = "fp32",
    device: o.Device = None,
    workers: o.Workers = None,
    workdir: o.Workdir = WORKDIR,
    json: o.Json = False,
) -> None:
    """Score the best model by group on new labelled rows."""
    _call(brdro_pipe.evaluate, display.evaluation, locals())


@_command("report", "report --out birds.html --model adversary-1a2b")
def report(
    out: Annotated[
        Path | None, Option(metavar="FILE.html", help="Default: report.html in the work folder.")
    ] = None,
    model: o.Model = None,
    workdir: o.Workdir = WORKDIR,
    json: o.Json = False,
) -> None:
    """Show what was found and repaired, on one offline HTML page."""
    _call(brdro_pipe.report, display.report, locals())


@_command("export --out repaired/", "export --out repaired/ --model adversary-1a2b")
def export(
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    model: o.Model = None,
    workdir: o.Workdir = WORKDIR,
    json: o.Json = False,
) -> None:
    """Write the best model for use elsewhere, and the row weights."""
    _call(brdro_pipe.export, display.export, locals())


@_command(
    "experiment label-noise",
    "experiment comparison --data birds.npz --data faces.npz --seeds 5",
    "experiment my-grid.toml --cluster slurm",
)
def experiment(
    file: Annotated[
        str, Argument(metavar="FILE.toml", help=f"Your own, or one of: {', '.join(shipped_names())}.")
    ],
    data: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Features to use in place of the file's data.")
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="NAME[,NAME]", help="Data sets to use in place of the file's data.")
    ] = None,
    root: o.Root = None,
    seeds: Annotated[int | None, Option(metavar="N", min=1, help="How many seeds to run.")] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="The first seed. Default: the file's seeds.")
    ] = None,
    cluster: Annotated[str | None, Option(metavar="NAME", help="inline (default), local or slurm.")] = None,
    jobs: Annotated[int | None, Option(metavar="N", help="How many jobs to start there.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="For the table and the figure.")] = None,
    device: o.Device = None,
    workdir: o.Workdir = WORKDIR,
    json: o.Json = False,
) -> None:
    """Run a grid of methods and seeds, with its table and figure."""
    _call(brdro_pipe.run_experiment, display.experiment, locals())


@_command("status", "status --workdir runs/birds --json")
def status(workdir: o.Workdir = WORKDIR, json: o.Json = False) -> None:
    """List what is done, stale or missing, and its size."""
    _call(brdro_pipe.status, display.status, locals())


@_command("clean", "clean --yes", "clean extract-1a2b --yes", "clean --all --yes")
def clean(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Results to remove.")] = None,
    everything: Annotated[bool, Option("--all", help="Remove every result.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Remove without asking.")] = False,
    workdir: o.Workdir = WORKDIR,
    json: o.Json = False,
) -> None:
    """Free space: by default, of stale, damaged or unfinished work.

    It shows what would go, and removes it only if you agree. Files of your own are never touched.
    """
    given = {"ids": ids or [], "everything": everything, "workdir": workdir, "json": json}
    if not yes and not json and sys.stdin.isatty():
        listed = brdro_pipe.clean(ids or [], everything=everything, workdir=workdir)
        display.cleaning(listed, hint=False)
        yes = bool(listed["results"]) and typer.confirm("Remove them?")
        if not yes:
            return
        given["ids"] = [entry["id"] for entry in listed["results"]]
    _call(brdro_pipe.clean, display.cleaning, given | {"remove": yes})
