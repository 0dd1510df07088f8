"""Stage two: `adversary` and `head`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brdro_pipe.cache.layout import snapshot_path
from brdro_pipe.configs.errors import Lacking, UserError, unknown
from brdro_pipe.configs.layers import (
    Config,
    Layer,
    split_names,
    user_layer,
    validated,
)
from brdro_pipe.configs.settings import Settings
from brdro_pipe.graph import DEFAULT_WORKDIR, Graph, Made, Reply, timed
from brdro_pipe.stages.job import Job, Machine
from brdro_pipe.stages.methods.registry import LIVE_ADVERSARIES, method_names
from brdro_pipe.stages.progress import say
from brdro_pipe.steps.common import check_methods, decisive, inherit, preset_of, reply_of

if TYPE_CHECKING:
    from brdro_pipe.stages.fitting import Cache


@timed
def adversary(
    *,
    workdir: Path | str = DEFAULT_WORKDIR,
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

    return reply_of([two.make("adversary", decisive(two.settings, "adversary"), prepare)], with_plain=True)


@timed
def head(
    method: str | Sequence[str] = "erm",
    *,
    workdir: Path | str = DEFAULT_WORKDIR,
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
    check_methods(names or [""], method_names())
    check_methods(user.get("methods", {}), [*method_names(), *LIVE_ADVERSARIES])
    two = StageTwo(Graph(workdir), source, snapshot, user, device)
    made, skipped = [], []
    for name in names:
        try:
            made.append(two.head(name))
        except Lacking as lack:
            if len(names) == 1:
                raise
            skipped.append({"method": name, "reason": lack.cause})
    return reply_of(made) | {"skipped": skipped}


class StageTwo:
    """The snapshots that a command reads, which are opened only if some method has work to do."""

    def __init__(
        self, graph: Graph, id: str | None, snapshot: int | str | None, user: Layer, device: str | None
    ) -> None:
        self.graph, self.source, self.user, self.device = graph, graph.source(id), user, device
        self.settings = inherit(preset_of(self.source), self.source, user)
        self.epochs, self.each = graph.epochs(self.source), snapshot == "all"
        if snapshot not in (None, "all"):
            self.epochs = [epoch for epoch in self.epochs if str(epoch) == str(snapshot)]
            if not self.epochs:
                raise unknown("snapshot", str(snapshot), ["all", *map(str, graph.epochs(self.source))])
        if not self.epochs:
            raise UserError(f"{self.source.id} has no snapshot yet.", "Wait for it, or repeat its `extract`.")
        unfinished = "" if self.source.output else ", which is unfinished"
        data = self.settings.data.dataset or self.settings.data.data or "your data sets"
        say(f"Reading {self.source.id} of {data}{unfinished}: epoch {', '.join(map(str, self.epochs))}.")
        self.cache = cache(self._open)

    def make(self, stage: str, own: dict[str, Any], prepare: Any) -> Made:
        settings = decisive(self.settings, "selection") | own | {"each_snapshot": self.each}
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
