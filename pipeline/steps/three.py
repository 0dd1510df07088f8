"""Stage three: `retrain`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from brdro_pipe.cache.layout import MODEL, snapshot_path, weights_path
from brdro_pipe.cache.workdir import Record
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.layers import Config, Layer, merged, user_layer, validated
from brdro_pipe.configs.settings import Settings
from brdro_pipe.graph import DEFAULT_WORKDIR, Graph, Reply, timed
from brdro_pipe.stages.job import Job, Machine
from brdro_pipe.stages.methods.registry import LIVE_ADVERSARIES, find_method, method_names
from brdro_pipe.stages.progress import say
from brdro_pipe.steps.common import check_methods, decisive, inherit, preset_of, reply_of
from brdro_pipe.steps.two import StageTwo

if TYPE_CHECKING:
    from brdro_pipe.stages.learning import OwnLearner

# With any of these changed, stage one's network is no place to start from.
SHAPING = ("backbone", "pretrained", "hidden", "image_size", "precrop", "resize", "max_tokens")
# At its full rate the network soon memorises the upweighted rows, and loses the repair.
REPAIRED_RATE = 0.1


@timed
def retrain(
    method: str | None = None,
    *,
    workdir: Path | str = DEFAULT_WORKDIR,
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
    origin = graph.source(named.source if named else None)
    _check_retrainable(graph, origin, learner.fingerprint(Machine(device, workers)) if learner else None)
    if method is None:
        earlier: Record | None = named if named and named.upstream else _newest_weights(graph, origin)
    else:
        earlier = _first_phase(method, graph, origin, user, device)
    if options.get("lr") is not None:  # as an option it is this stage's own rate
        user = merged({"retrain": {"lr_factor": 1}}, user)
    settings, found = (
        _settings(origin, earlier, user, replay=method is None),
        (earlier and earlier.output) or {},
    )
    name, epoch = method or found["method"], found.get("snapshot", graph.epochs(origin)[-1])
    grid = settings.methods.get(method or "", {})
    params = {key: values[0] for key, values in grid.items() if len(values) == 1}
    if not earlier and len(params) < len(grid):
        raise UserError(f"A full network takes one value of each of {name}'s parameters.", "Give one each.")
    say(f"Retraining {origin.id} with " + (f"the weights of {earlier.id}." if earlier else f"{name} live."))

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
    own = decisive(settings, "train", "selection", "retrain") | {"method": method, "params": params}
    upstream = [origin, earlier] if earlier else [origin]
    made = graph.make("retrain", own, prepare, upstream, reads)
    reply = reply_of([made], with_plain=True)
    best = graph.best_of(origin, [*graph.models(origin, "adversary", "head"), made.record])
    network = reply["results"][0]
    network["loses_to_head"] = best.id != made.record.id
    if network["loses_to_head"]:
        lost = f"On validation rows this network does not beat {best.id}, so `predict` keeps the head."
        network["notes"] = [*network["notes"], lost]
    return reply


def _newest_weights(graph: Graph, origin: Record) -> Record:
    if results := graph.models(origin, "adversary"):
        return results[-1]
    raise UserError("There are no weights to replay.", "Run `brdro-pipe adversary` first, or give --method.")


def _first_phase(name: str, graph: Graph, origin: Record, user: Layer, device: str | None) -> Record | None:
    """A two-phase method's result on the cache, in which it finds its weights or groups."""
    check_methods([name, *user.get("methods", {})], [*method_names(), *LIVE_ADVERSARIES])
    if name in LIVE_ADVERSARIES:
        return None
    method = find_method(name)
    if method.live is None:
        raise UserError(
            f"{name} has no meaning for a full network.", f"Run `brdro-pipe head --method {name}`."
        )
    return StageTwo(graph, origin.id, None, user, device).head(name).record if method.two_phase else None


def _settings(origin: Record, earlier: Record | None, user: Layer, replay: bool) -> Settings:
    # The epoch is selected under the rule that selected the weights.
    inherited = {name: earlier.settings[name] for name in ("seed", "selection")} if earlier else {}
    preset = preset_of(origin)
    if not origin.settings["train"]["epochs"]:
        inherited["train"] = {"epochs": preset["train"]["epochs"]}
    settings = inherit(preset, origin, merged(inherited, user))
    if not settings.train.epochs:
        raise UserError("`retrain` trains for at least one epoch.", "Raise --epochs.")
    train = settings.train.model_dump(mode="json")
    changed = [name for name in SHAPING if train[name] != origin.settings["train"][name]]
    start = settings.retrain.start or ("repaired" if replay and not changed else "pretrained")
    if start == "repaired" and (changed or not earlier):
        cause = f"with another {changed[0]}" if changed else "for a method that runs live"
        raise UserError(f"There is no repaired network {cause}.", "Leave the setting `start` out.")
    factor = settings.retrain.lr_factor or (REPAIRED_RATE if start == "repaired" else 1)
    final = {"train": train | {"lr": train["lr"] * factor}, "retrain": {"start": start}}
    return validated(Settings, settings.model_dump() | final)


def _check_retrainable(graph: Graph, origin: Record, learner_digest: str | None) -> None:
    if origin.stage == "import":
        raise UserError(
            f"{origin.id} holds imported features, which have no network to retrain.",
            "Stage two's head is the repaired model: use `predict`, or `export` the rows' weights.",
        )
    if origin.settings.get("learner") != learner_digest:
        raise UserError(
            f"{origin.id} was not made from this model and these data sets.",
            "Give `retrain` the same `learner` as `extract`, in Python.",
        )
    if graph.inputs_state(origin) == "changed":
        raise UserError(f"The data or weights of {origin.id} have changed.", f"Repeat `{origin.command}`.")
