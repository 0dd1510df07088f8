"""The stages as functions. Each returns what its command prints with `--json`.

Any setting may be given by its bare name, such as `epochs=2`, over a `config` file. A stage's own module is
imported only once there is work to do, so that a repeat returns at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brdro_pipe.cache.layout import MODEL, snapshot_path, weights_path
from brdro_pipe.cache.workdir import Record
from brdro_pipe.configs.errors import Lacking, UserError, unknown
from brdro_pipe.configs.layers import (
    SECTIONS,
    Config,
    Layer,
    located,
    merged,
    preset_layer,
    split_names,
    user_layer,
    validated,
)
from brdro_pipe.configs.settings import DataSettings, Settings
from brdro_pipe.graph import DEFAULT_WORKDIR, Graph, Made, Reply, timed
from brdro_pipe.stages.job import Job, Machine
from brdro_pipe.stages.methods.registry import LIVE_ADVERSARIES, find_method, method_names
from brdro_pipe.stages.progress import say

if TYPE_CHECKING:
    from brdro_pipe.stages.fitting import Cache
    from brdro_pipe.stages.learning import OwnLearner

Workdir = Path | str


@timed
def extract(
    *,
    workdir: Workdir = DEFAULT_WORKDIR,
    config: Config = None,
    device: str | None = None,
    workers: int | None = None,
    learner: OwnLearner | None = None,
    **options: Any,
) -> Reply:
    """Stage one: trains a network on `dataset`, `data` or a `learner` of your own, and dumps its features."""
    graph, user = Graph(workdir), user_layer(config, options, ["data", "train", "extract"])
    data = located(validated(DataSettings, user.get("data", {})))
    if [data.dataset, data.data, learner].count(None) != 2:
        raise UserError(
            "Name one source of rows.", "Give --dataset NAME, or --data PATH with --label COLUMN."
        )
    preset = preset_layer(data, "image" if learner else None)
    settings = validated(Settings, merged(preset, user, {"data": data.model_dump(exclude_unset=True)}))

    def find_twin(key: str) -> Path | None:
        twins = (r for r in graph.records("extract") if r.output and r.output["network_key"] == key)
        return next((graph.folder(twin.id) for twin in twins if not graph.damaged(twin)), None)

    def prepare() -> Job:
        from brdro_pipe.stages import extract, learning

        return extract.prepare(
            settings, Machine(device, workers), learner or learning.Configured(), graph.digests, find_twin
        )

    own = {"learner": learner.fingerprint()} if learner else {}
    return _reply([graph.make("extract", _decisive(settings, "data", "train", "extract") | own, prepare)])


@timed
def import_features(
    file: Path | str,
    *,
    workdir: Workdir = DEFAULT_WORKDIR,
    device: str | None = None,
    label_noise: float | None = None,
    seed: int | None = None,
) -> Reply:
    """Stage one without a network: makes the cache from an `.npz` or Parquet file of features."""
    path = Path(file).expanduser().resolve()
    settings = validated(Settings, user_layer(None, {"data": path, "label_noise": label_noise, "seed": seed}))

    def prepare() -> Job:
        from brdro_pipe.stages import importing

        return importing.prepare(path, settings, Machine(device))

    return _reply([Graph(workdir).make("import", _decisive(settings, "data"), prepare)])


@timed
def adversary(
    *,
    workdir: Workdir = DEFAULT_WORKDIR,
    source: str | None = None,
    snapshot: int | str | None = None,
    config: Config = None,
    device: str | None = None,
    **options: Any,
) -> Reply:
    """Stage two: sweeps BR-DRO on the cache. The selected result comes first, and plain training's second."""
    two = StageTwo(
        Graph(workdir), source, snapshot, user_layer(config, options, ["adversary", "selection"]), device
    )

    def prepare() -> Job:
        from brdro_pipe.stages import adversary

        return adversary.prepare(two.cache(), two.settings.adversary)

    return _reply([two.make("adversary", _decisive(two.settings, "adversary"), prepare)], with_plain=True)


@timed
def head(
    method: str | Sequence[str] = "erm",
    *,
    workdir: Workdir = DEFAULT_WORKDIR,
    source: str | None = None,
    snapshot: int | str | None = None,
    config: Config = None,
    device: str | None = None,
    **options: Any,
) -> Reply:
    """Stage two with other methods, by name or `all`. Those that cannot run here are listed in `skipped`."""
    asked = [name.lower() for name in split_names(method)]
    names = method_names() if "all" in asked else list(dict.fromkeys(asked))
    user = user_layer(config, options, ["selection"])
    _check_methods(names or [""], method_names())
    _check_methods(user.get("methods", {}), [*method_names(), *LIVE_ADVERSARIES])
    two = StageTwo(Graph(workdir), source, snapshot, user, device)
    made, skipped = [], []
    for name in names:
        try:
            made.append(two.head(name))
        except Lacking as lack:
            if len(names) == 1:
                raise
            skipped.append({"method": name, "reason": lack.cause})
    return _reply(made) | {"skipped": skipped}


@timed
def retrain(
    method: str | None = None,
    *,
    workdir: Workdir = DEFAULT_WORKDIR,
    source: str | None = None,
    config: Config = None,
    device: str | None = None,
    workers: int | None = None,
    learner: OwnLearner | None = None,
    **options: Any,
) -> Reply:
    """Stage three: trains the whole network with stage two's weights, or with `method` running live."""
    graph, user = Graph(workdir), user_layer(config, options, ["train", "selection", "retrain"])
    named = graph.record(source, "extract", "import", "adversary", "head") if source else None
    origin = graph.source(named and named.source)
    _check_retrainable(graph, origin, learner)
    earlier = named if named and named.upstream else None
    if method is None:
        earlier = earlier or next(reversed(graph.models(origin, "adversary")), None)
        if earlier is None:
            raise UserError(
                "There are no weights to replay.", "Run `brdro-pipe adversary` first, or give --method."
            )
    else:
        _check_methods([method, *user.get("methods", {})], [*method_names(), *LIVE_ADVERSARIES])
        if method not in LIVE_ADVERSARIES and find_method(method).live is None:
            raise UserError(
                f"{method} has no meaning for a full network.", f"Run `brdro-pipe head --method {method}`."
            )
        if method not in LIVE_ADVERSARIES and find_method(method).two_phase:
            earlier = StageTwo(graph, origin.id, None, user, device).head(method).record
    # The result that is replayed was selected under some rule; the epoch is selected under the same.
    inherited = {name: earlier.settings[name] for name in ("seed", "selection")} if earlier else {}
    preset = _preset(origin)
    settings = _inherit(preset, origin, merged(inherited, user))
    if not settings.train.epochs:
        if "epochs" in user.get("train", {}):
            raise UserError("`retrain` trains for at least one epoch.", "Raise --epochs.")
        settings = _inherit(
            preset, origin, merged(inherited, user, {"train": {"epochs": preset["train"]["epochs"]}})
        )
    found = (earlier and earlier.output) or {}
    name, epoch = method or found["method"], found.get("snapshot", graph.epochs(origin)[-1])
    params = {
        key: values[0] for key, values in settings.methods.get(method or "", {}).items() if len(values) == 1
    }
    if method and not earlier and len(params) < len(settings.methods.get(method, {})):
        raise UserError(
            "A full network takes one value of each parameter.", f"Give one each in [methods.{method}]."
        )
    say(
        f"Retraining {origin.id}"
        + (f" with the weights of {earlier.id}." if earlier else f" with {name} live.")
    )

    def prepare() -> Job:
        from brdro_pipe.stages import learning, retrain

        plan = retrain.Plan(
            source=graph.folder(origin.id),
            data_seed=origin.settings["seed"],
            snapshot=epoch,
            method=name,
            replay=method is None,
            params=params,
            earlier=graph.folder(earlier.id) if earlier else None,
            groups_used=found.get("groups_used", "none"),
        )
        return retrain.prepare(plan, settings, Machine(device, workers), learner or learning.Configured())

    reads = [place(graph.folder(origin.id), epoch) for place in (snapshot_path, weights_path)]
    reads += [graph.folder(earlier.id) / MODEL] if earlier else []
    decisive = _decisive(settings, "train", "selection", "retrain") | {"method": method, "params": params}
    upstream = [origin, earlier] if earlier else [origin]
    return _reply([graph.make("retrain", decisive, prepare, upstream, reads)], with_plain=True)


@timed
def run(
    *,
    workdir: Workdir = DEFAULT_WORKDIR,
    config: Config = None,
    device: str | None = None,
    workers: int | None = None,
    learner: OwnLearner | None = None,
    **options: Any,
) -> Reply:
    """All three stages; with no data given, on the embedded Adult table. The better model comes first."""
    user = user_layer(config, options, SECTIONS)
    if not learner and not {"dataset", "data"} & set(user.get("data", {})):
        user = merged(user, {"data": {"dataset": "adult"}})
    common: dict[str, Any] = {"workdir": workdir, "config": user, "device": device}
    one = extract(workers=workers, learner=learner, **common)
    two = adversary(source=one["results"][0]["id"], **common)
    stages, results = {"extract": one, "adversary": two}, two["results"]
    # With no epochs the user asked for a frozen backbone.
    if user.get("train", {}).get("epochs") != 0:
        stages["retrain"] = retrain(source=results[0]["id"], workers=workers, learner=learner, **common)
        network = stages["retrain"]["results"][0]
        results.insert(1 if network["loses_to_head"] else 0, network)
    steps = {name: {key: reply[key] for key in ("cached", "seconds")} for name, reply in stages.items()}
    return {"cached": all(reply["cached"] for reply in stages.values()), "results": results, "stages": steps}


class StageTwo:
    """The snapshots that a command reads, which are opened only if some method has work to do."""

    def __init__(
        self, graph: Graph, id: str | None, snapshot: int | str | None, user: Layer, device: str | None
    ) -> None:
        self.graph, self.source, self.user, self.device = graph, graph.source(id), user, device
        self.settings = _inherit(_preset(self.source), self.source, user)
        self.epochs, self.each = graph.epochs(self.source), snapshot == "all"
        if snapshot not in (None, "all"):
            self.epochs = [epoch for epoch in self.epochs if str(epoch) == str(snapshot)]
            if not self.epochs:
                raise unknown("snapshot", str(snapshot), ["all", *map(str, graph.epochs(self.source))])
        if not self.epochs:
            raise UserError(f"{self.source.id} has no snapshot yet.", "Wait for it, or repeat its `extract`.")
        unfinished = "" if self.source.output else ", which is unfinished"
        say(f"Reading {self.source.id}{unfinished}: epoch {', '.join(map(str, self.epochs))}.")
        self.cache = cache(self._open)

    def make(self, stage: str, own: dict[str, Any], prepare: Any) -> Made:
        settings = _decisive(self.settings, "selection") | own | {"each_snapshot": self.each}
        reads = [snapshot_path(self.graph.folder(self.source.id), epoch) for epoch in self.epochs]
        return self.graph.make(stage, settings, prepare, [self.source], reads)

    def head(self, name: str) -> Made:
        # A preset's values are for full networks; the cache keeps each method's own grid.
        grid = validated(Settings, self.user).methods.get(name, {})

        def prepare() -> Job:
            from brdro_pipe.stages import head

            return head.prepare(self.cache(), name, grid)

        return self.make("head", {"method": name, "grid": grid}, prepare)

    def _open(self) -> Cache:
        from brdro_pipe.stages.fitting import Cache

        return Cache(
            self.graph.folder(self.source.id), self.epochs, self.each, self.settings, Machine(self.device)
        )


def _preset(source: Record) -> Layer:
    return preset_layer(
        validated(DataSettings, source.settings["data"]), "image" if "learner" in source.settings else None
    )


def _inherit(preset: Layer, source: Record, user: Layer) -> Settings:
    """A later stage's settings. Its data is always the extraction's."""
    earlier = {name: source.settings[name] for name in ("seed", "train") if name in source.settings}
    return validated(Settings, merged(preset, earlier, user) | {"data": source.settings["data"]})


def _decisive(settings: Settings, *sections: str) -> dict[str, Any]:
    return settings.model_dump(mode="json", include={"seed", *sections}, exclude={"data": {"download"}})


def _check_methods(names: Sequence[str] | Layer, known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown("method", name, known)


def _check_retrainable(graph: Graph, origin: Record, learner: OwnLearner | None) -> None:
    if origin.stage == "import":
        raise UserError(
            f"{origin.id} holds imported features, which have no network to retrain.",
            "Stage two's head is the repaired model: use `predict`, or `export` its row weights for your own loop.",
        )
    if origin.settings.get("learner") != (learner and learner.fingerprint()):
        raise UserError(
            f"{origin.id} was not made from this model and these data sets.",
            "Give `retrain` the same `learner` as `extract`, in Python.",
        )
    if graph.inputs_state(origin) == "changed":
        raise UserError(f"The data or weights of {origin.id} have changed.", f"Repeat `{origin.command}`.")


def _reply(made: list[Made], with_plain: bool = False) -> Reply:
    results = [each.result for each in made]
    plain = [{"id": result["source"], "baseline": True} | result.pop("plain", {}) for result in results]
    return {"cached": all(each.cached for each in made), "results": results + (plain if with_plain else [])}
