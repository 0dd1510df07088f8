"""The whole graph: `run`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from brdro_pipe.configs.layers import (
    SECTIONS,
    Config,
    merged,
    user_layer,
)
from brdro_pipe.graph import DEFAULT_WORKDIR, Reply, timed
from brdro_pipe.steps.one import extract
from brdro_pipe.steps.three import retrain
from brdro_pipe.steps.two import adversary

if TYPE_CHECKING:
    from brdro_pipe.stages.learning import OwnLearner


@timed
def run(
    *,
    workdir: Path | str = DEFAULT_WORKDIR,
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
