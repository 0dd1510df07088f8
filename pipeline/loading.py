"""Reads what a work folder holds: a snapshot or a result as arrays, and the model to apply."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from brdro_pipe.cache.layout import (
    BACKBONE,
    MODEL,
    NETWORK,
    RETRAINED_WEIGHTS,
    SCHEMA,
    TRIALS,
    snapshot_path,
    weights_path,
)
from brdro_pipe.cache.workdir import Record
from brdro_pipe.configs.errors import UserError, unknown
from brdro_pipe.graph import DEFAULT_WORKDIR, MODELS, Graph, result_of
from brdro_pipe.stages.progress import say

if TYPE_CHECKING:
    import numpy as np
    from torch import nn

    from brdro_pipe.cache.snapshot import Snapshot
    from brdro_pipe.stages.saved import SavedModel

Module = TypeVar("Module", bound="nn.Module")


@dataclass(frozen=True)
class Result:
    summary: dict[str, Any]  # as its command prints it
    arrays: dict[str, np.ndarray]  # of `model.h5`, such as each training row's `weight`
    trials: list[dict[str, Any]]


def load_snapshot(
    epoch: int | None = None, *, workdir: Path | str = DEFAULT_WORKDIR, source: str | None = None
) -> Snapshot:
    """One dump as arrays; by default the newest extraction's last. The large arrays are memory-mapped."""
    from brdro_pipe.cache.snapshot import read_snapshot

    graph = Graph(workdir)
    record = graph.source(source)
    epochs = graph.epochs(record)
    if not epochs or epoch not in (None, *epochs):
        raise unknown("snapshot", str(epoch), map(str, epochs))
    path = snapshot_path(graph.folder(record.id), epochs[-1] if epoch is None else epoch)
    graph.checked([record], [path])
    return read_snapshot(path)


def load_result(id: str | None = None, *, workdir: Path | str = DEFAULT_WORKDIR) -> Result:
    """A result of stage two or three; by default the one that `predict` takes."""
    from brdro_pipe.cache.hdf5 import read_arrays

    graph = Graph(workdir)
    record = choose_model(graph, id)
    if record.stage not in MODELS:
        raise UserError(f"{record.id} holds only features.", "Run `adversary` first, or use `load_snapshot`.")
    model, trials = (graph.folder(record.id) / name for name in (MODEL, TRIALS))
    graph.checked([record], [model, trials])
    table = json.loads(trials.read_bytes()) if TRIALS in record.files else []
    return Result(result_of(record), read_arrays(model), table)


def load_repaired(module: Module, id: str | None = None, *, workdir: Path | str = DEFAULT_WORKDIR) -> Module:
    """A copy of a `Learner`'s module in eval mode, with the weights of `id` or of the best result."""
    from brdro_pipe.stages.training.networks.own import repaired_copy

    return repaired_copy(module, *open_model(Graph(workdir), id)[1].own_state())


def choose_model(graph: Graph, id: str | None) -> Record:
    """The result with that id, or else the newest extraction's best by validation."""
    if id:
        record = graph.record(id)
        if record.output is None or (record.upstream and graph.is_outdated(record)):
            raise UserError(
                f"{record.id} is {'stale' if record.output else 'unfinished'}.", f"Repeat `{record.command}`."
            )
        return record
    source = graph.source()
    models = graph.models(source)
    return graph.best_of(source, models) if models else choose_model(graph, source.id)


def open_model(graph: Graph, id: str | None) -> tuple[Record, SavedModel]:
    """Chooses a model, says which, and checks the files that it is made of."""
    from brdro_pipe.stages.saved import SavedModel

    record = choose_model(graph, id)
    source, result = graph.source(record.source), result_of(record)
    origin, own = graph.folder(source.id), graph.folder(record.id)
    epoch = result.get("snapshot", graph.epochs(source)[-1])
    weights = {"import": None, "extract": weights_path(origin, epoch)}[source.stage]
    saved = SavedModel(
        snapshot=snapshot_path(origin, epoch),
        schema=origin / SCHEMA,
        weights=own / RETRAINED_WEIGHTS if record.stage == "retrain" else weights,
        model=own / MODEL if record.upstream else None,
    )
    files = [path for path in vars(saved).values() if path]
    if saved.weights:
        files += [saved.weights.parent / NETWORK, *(saved.weights.parent / BACKBONE).glob("*")]
    graph.checked([source, record], files)
    how = "" if id else ", the best by validation" if record.upstream else ": nothing has repaired it yet"
    say(f"Using {record.id} ({result['method']}){how}.")
    return record, saved
