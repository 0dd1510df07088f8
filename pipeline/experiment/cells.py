"""An experiment's unit of work: one extraction at one seed, and every run on it."""

from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from brdro_pipe import steps
from brdro_pipe.configs.errors import Lacking, UserError, unknown
from brdro_pipe.configs.experiment import Experiment, Options, Run
from brdro_pipe.configs.layers import SECTIONS, user_layer
from brdro_pipe.graph import Reply
from brdro_pipe.loading import load_result, load_snapshot
from brdro_pipe.stages.experiments.tables import Measurement
from brdro_pipe.stages.methods.registry import LIVE_ADVERSARIES, find_method, method_names
from brdro_pipe.stages.progress import say

SOURCE_SECTIONS = ("data", "train", "extract")
RUN_SECTIONS = {"cache": ["selection"], "network": ["selection", "train", "retrain"]}


def _settings_of(*sections: str) -> set[str]:
    return {name for section in sections for name in SECTIONS[section].model_fields}


@dataclass(frozen=True)
class Task:
    """A run at one value of each varied setting."""

    name: str
    run: Run  # with those values in place
    varied: Options


@dataclass
class Done:
    measurements: list[Measurement] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)
    cached: bool = True

    def first(self, reply: Reply) -> dict[str, Any]:
        self.cached &= reply["cached"]
        return reply["results"][0]


@dataclass(frozen=True)
class Cell:
    data: str
    source: Options
    seed: int
    tasks: list[Task]
    figure: str
    workdir: Path
    device: str | None

    def work(self) -> Done:
        done, options = Done(), dict(self.source)
        say(f"Experiment: {self.data}, seed {self.seed}.")
        common: Options = {"workdir": self.workdir, "device": self.device, "seed": self.seed}
        if "features" in options:
            source = done.first(steps.import_features(options.pop("features"), **common, **options))
        else:
            source = done.first(steps.extract(**common, **options))
        common["source"] = source["id"]
        self._fit_heads_together(done, common)
        for task in self.tasks:
            try:
                result = _fit(task.run, done, common)
            except Lacking as lack:
                done.skipped.append({"data": self.data, "run": task.name, "reason": lack.cause})
                continue
            known = {name: result[name] for name in ("source", "id", "groups_used", "notes")}
            measures = self._measure(task, result)
            done.measurements.append(
                Measurement(self.data, task.name, task.varied, self.seed, **known, measures=measures)
            )
        return done

    def _fit_heads_together(self, done: Done, common: Options) -> None:
        """One `head` command projects the features once for all. Each task then finds its result made."""
        heads = [task.run for task in self.tasks if task.run.stage == "cache"]
        heads = [run for run in heads if run.method not in LIVE_ADVERSARIES]
        while heads:
            together = {run.method: run for run in heads if run.options == heads[-1].options}
            if len(together) > 1:
                grids = {method: run.grid for method, run in together.items()}
                done.cached &= steps.head(list(together), methods=grids, **common, **heads[-1].options)[
                    "cached"
                ]
            heads = [run for run in heads if run != together.get(run.method)]

    def _measure(self, task: Task, result: dict[str, Any]) -> dict[str, float]:
        from brdro_pipe.stages.experiments import measures

        if self.figure == "groups":
            return measures.by_group(result)
        if self.figure not in ("minority", "boundaries"):
            return measures.accuracies(result)
        rows = load_snapshot(workdir=self.workdir, source=result["source"]).rows
        arrays = load_result(result["id"], workdir=self.workdir).arrays
        found = measures.accuracies(result)
        if "weight" in arrays:
            found |= measures.recovery(rows, arrays["weight"])
        elif self.figure == "minority":
            raise UserError(
                f"The run {task.name!r} gives rows no weights.", "Leave it out of this experiment."
            )
        if self.figure == "boundaries":
            found |= measures.spurious_share(measures.boundary(arrays["head_weight"], arrays["head_bias"]))
        return found


def plan(experiment: Experiment, workdir: Path, device: str | None) -> list[Cell]:
    """Every cell of the grid. Mistyped methods and settings are refused here, before any work."""
    of_source = _settings_of(*SOURCE_SECTIONS)
    before = {name: values for name, values in experiment.vary.items() if name in of_source}
    after = {name: values for name, values in experiment.vary.items() if name not in of_source}
    cells = []
    for (data, options), early, seed in product(
        experiment.data.items(), _combinations(before), experiment.seeds
    ):
        _check_source(options | early)
        tasks = [
            Task(name, _varied(run, experiment.options, late), early | late)
            for name, run in experiment.runs.items()
            for late in _combinations({} if run.constant else after)
        ]
        cells.append(Cell(data, options | early, seed, tasks, experiment.figure, workdir, device))
    return cells


def _combinations(axes: dict[str, list[Any]]) -> list[Options]:
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _check_source(options: Options) -> None:
    allowed = {"features", "label_noise"} if "features" in options else _settings_of(*SOURCE_SECTIONS)
    for name in options.keys() - allowed:
        raise unknown("setting for this data", name, sorted(allowed))
    user_layer(None, {name: value for name, value in options.items() if name != "features"})


def _varied(run: Run, shared: Options, values: Options) -> Run:
    """The run with those values: a setting goes to its options, and any other name to its grid."""
    if run.method not in (known := [*method_names(), *LIVE_ADVERSARIES]):
        raise unknown("method", run.method, known)
    sections = RUN_SECTIONS["cache" if run.stage == "cache" else "network"]
    allowed = _settings_of(*sections)
    if run.stage != "network":
        allowed |= {"snapshot", *(["solver", "beta"] if run.method in LIVE_ADVERSARIES else [])}
    options = shared | run.options | {name: value for name, value in values.items() if name in allowed}
    for name in options.keys() - allowed:
        raise unknown(f"setting of {run.method}", name, sorted(allowed))
    grid = run.grid | {name: [value] for name, value in values.items() if name not in allowed}
    user_layer(None, {name: options[name] for name in options if name != "snapshot"} | {"grid": grid})
    if run.stage == "network" and run.method in method_names() and not find_method(run.method).live:
        raise UserError(f"{run.method} has no meaning for a full network.", 'Give it stage = "cache".')
    return run.model_copy(update={"options": options, "grid": grid})


def _fit(run: Run, done: Done, common: Options) -> dict[str, Any]:
    if run.stage == "network":
        return done.first(steps.retrain(run.method, methods={run.method: run.grid}, **common, **run.options))
    later = {name: run.options[name] for name in run.options.keys() & _settings_of("train", "retrain")}
    options = common | {name: value for name, value in run.options.items() if name not in later}
    if run.method in LIVE_ADVERSARIES:
        result = done.first(steps.adversary(kind=LIVE_ADVERSARIES[run.method], grid=run.grid, **options))
    else:
        result = done.first(steps.head(run.method, methods={run.method: run.grid}, **options))
    if run.stage == "replay":
        return done.first(steps.retrain(**common | {"source": result["id"]}, **later))
    return result
