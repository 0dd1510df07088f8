"""Stage one: `extract` and `import`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.layers import (
    Config,
    located,
    merged,
    preset_layer,
    user_layer,
    validated,
)
from brdro_pipe.configs.settings import DataSettings, Settings
from brdro_pipe.graph import DEFAULT_WORKDIR, Graph, Reply, timed
from brdro_pipe.stages.job import Job, Machine
from brdro_pipe.steps.common import decisive, reply_of

if TYPE_CHECKING:
    from brdro_pipe.stages.learning import OwnLearner


@timed
def extract(
    *,
    workdir: Path | str = DEFAULT_WORKDIR,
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
    preset = preset_layer(data, "learner" if learner else None)
    settings = validated(Settings, merged(preset, user, {"data": data.model_dump(exclude_unset=True)}))

    def find_twin(key: str) -> Path | None:
        twins = (r for r in graph.records("extract") if r.output and r.output["network_key"] == key)
        return next((graph.folder(twin.id) for twin in twins if not graph.damaged(twin)), None)

    def prepare() -> Job:
        from brdro_pipe.stages import extract, learning

        return extract.prepare(
            settings, Machine(device, workers), learner or learning.Configured(), graph.digests, find_twin
        )

    own = {"learner": learner.fingerprint(Machine(device, workers))} if learner else {}
    return reply_of([graph.make("extract", decisive(settings, "data", "train", "extract") | own, prepare)])


@timed
def import_features(
    file: Path | str,
    *,
    workdir: Path | str = DEFAULT_WORKDIR,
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

    return reply_of([Graph(workdir).make("import", decisive(settings, "data"), prepare)])
