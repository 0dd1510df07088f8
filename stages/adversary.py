"""Stage two: BR-DRO on the cache."""

from pathlib import Path

from brdro_pipe.configs.settings import AdversarySettings
from brdro_pipe.stages.fitting import Cache
from brdro_pipe.stages.job import Job, Output
from brdro_pipe.stages.methods.brdro.ftrl import sweep_ftrl
from brdro_pipe.stages.methods.brdro.online import sweep_online
from brdro_pipe.stages.methods.brdro.rounds import sweep_rounds

SOLVERS = {"rounds": sweep_rounds, "online": sweep_online, "ftrl": sweep_ftrl}


def prepare(cache: Cache, settings: AdversarySettings) -> Job:
    def run(folder: Path) -> Output:
        fitted = cache.fit(
            folder, f"brdro-{settings.kind}", lambda problem: SOLVERS[settings.solver](problem, settings)
        )
        return fitted | {"solver": settings.solver}

    return Job(run)
