"""Runs an experiment over its seeds, and writes its table and figure."""

from collections.abc import Sequence
from pathlib import Path

from brdro_pipe.cache.fingerprint import fingerprint
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.experiment import Experiment, Launcher, Options, read_experiment
from brdro_pipe.configs.layers import split_names, validated
from brdro_pipe.experiment.cells import plan
from brdro_pipe.experiment.launching import launch
from brdro_pipe.graph import DEFAULT_WORKDIR, Graph, Reply, timed
from brdro_pipe.loading import load_result, load_snapshot
from brdro_pipe.stages.experiments.tables import Measurement, Row, each_seed, repeats, summarise, write_table

# A work folder of its own, so that `predict` never takes a model that was trained on flipped labels.
SUBFOLDER = "experiments"


@timed
def run_experiment(
    file: Path | str,
    *,
    workdir: Path | str = DEFAULT_WORKDIR,
    data: Path | str | Sequence[Path | str] | None = None,
    dataset: str | Sequence[str] | None = None,
    root: Path | str | None = None,
    seeds: int | None = None,
    seed: int | None = None,
    cluster: str | None = None,
    jobs: int | None = None,
    out: Path | str | None = None,
    device: str | None = None,
) -> Reply:
    """Runs an experiment's file, or a shipped one by name. `data` and `dataset` replace the file's data."""
    experiment = read_experiment(file, seed, seeds)
    sources = _sources(experiment, [data] if isinstance(data, Path | str) else data or [], dataset, root)
    given = {name: value for name, value in {"cluster": cluster, "jobs": jobs}.items() if value is not None}
    launcher = validated(Launcher, experiment.launcher.model_dump() | given)
    home = Graph(workdir).path / SUBFOLDER
    if out and Path(out).is_file():
        raise UserError(f"{out} is a file.", "Give --out a folder.")
    worked = launch(
        plan(experiment.model_copy(update={"data": sources}), home, device), launcher, home / "jobs"
    )
    measurements = [each for done in worked for each in done.measurements]
    skipped = list({str(lack): lack for done in worked for lack in done.skipped}.values())
    if not measurements:
        raise UserError(f"No run can work on this data: {skipped[0]['reason']}", "Give data with attributes.")

    measurements.sort(
        key=lambda each: (list(sources).index(each.data), list(experiment.runs).index(each.run))
    )
    table, name = summarise(measurements), Path(file).stem
    key = fingerprint(experiment.model_dump(exclude={"launcher"}), [each.id for each in measurements])
    folder = Path(out).expanduser().resolve() if out else home / f"{name}_{key[:8]}"
    files = [folder / f"{name}{ending}" for ending in (".csv", "-seeds.csv", ".png")]
    write_table(files[0], table)
    write_table(files[1], each_seed(measurements))
    _draw(files[2], experiment, table, measurements, home)
    notes = (f"{each.data}, {each.run}: {note}" for each in measurements for note in each.notes)
    return {
        "title": experiment.title,
        "cached": all(done.cached for done in worked),
        "table": table,
        "skipped": skipped,
        "notes": list(dict.fromkeys(notes)),
        "files": list(map(str, files)),
    }


def _sources(
    experiment: Experiment,
    files: Sequence[Path | str],
    dataset: str | Sequence[str] | None,
    root: Path | str | None,
) -> dict[str, Options]:
    stems = [Path(file).stem for file in files]
    names = stems if len(set(stems)) == len(stems) else map(str, files)
    sources: dict[str, Options] = {name: {"features": file} for name, file in zip(names, files, strict=True)}
    sources |= {name: experiment.data.get(name, {"dataset": name}) for name in split_names(dataset or [])}
    return {
        name: options | {"root": root} if root and "dataset" in options else options
        for name, options in (sources or experiment.data).items()
    }


def _draw(
    path: Path, experiment: Experiment, table: list[Row], measurements: list[Measurement], home: Path
) -> None:
    from brdro_pipe.stages.experiments import figures

    if experiment.figure != "boundaries":
        figures.DRAWERS[experiment.figure](path, experiment.title, table, list(experiment.vary))
        return
    planes = []
    for seeds in repeats(measurements):
        named = [value if name == "run" else f"{name} {value}" for name, value in seeds[0].labels.items()]
        snapshot = load_snapshot(workdir=home, source=seeds[0].source)
        models = [load_result(each.id, workdir=home).arrays for each in seeds]
        several = len({each.data for each in measurements}) > 1
        planes.append(figures.Plane(", ".join(named if several else named[1:]), snapshot, models))
    figures.draw_boundaries(path, experiment.title, planes)
