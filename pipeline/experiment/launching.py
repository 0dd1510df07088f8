"""Works an experiment's cells: in this process, or through submitit in local processes or on Slurm."""

import os
from pathlib import Path
from typing import Any

from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.experiment import Launcher
from brdro_pipe.experiment.cells import Cell, Done
from brdro_pipe.stages.progress import progress_bar, say

TIMEOUT_MINUTES = 24 * 60


def launch(cells: list[Cell], launcher: Launcher, logs: Path) -> list[Done]:
    if launcher.cluster == "inline":
        return [cell.work() for cell in cells]
    cores, is_local = os.cpu_count() or 1, launcher.cluster == "local"
    count = min(len(cells), launcher.jobs or (cores if is_local else len(cells)))
    threads = max(1, cores // count) if is_local else None
    shares = [cells[first::count] for first in range(count)]
    jobs = _executor(launcher, logs).map_array(_work, shares, [threads] * count)
    say(f"Started {count} jobs for {len(cells)} cells. Their logs are in {logs}.")
    try:
        worked = []
        with progress_bar("Jobs") as report:
            for job in jobs:
                worked.append(_collect(job))
                report(len(worked), count)
    finally:
        for job in jobs:
            if not job.done():
                job.cancel(check=False)
    return [worked[position % count][position // count] for position in range(len(cells))]


def _executor(launcher: Launcher, logs: Path) -> Any:
    try:
        import submitit
    except ModuleNotFoundError:
        raise UserError(
            "Running jobs needs submitit.", "Install it: pip install 'brdro-pipe[cluster]'."
        ) from None
    try:
        executor = submitit.AutoExecutor(logs, cluster=launcher.cluster)
        executor.update_parameters(
            **{"name": "brdro-pipe", "timeout_min": TIMEOUT_MINUTES} | launcher.parameters
        )
    except (RuntimeError, NameError, AssertionError, ValueError) as error:
        raise UserError(f"Cannot set up {launcher.cluster} jobs: {error}", "Check [launcher].") from None
    return executor


def _work(cells: list[Cell], threads: int | None) -> list[Done] | UserError:
    """Runs in a job. A user's mistake is handed back, so that it is shown without a traceback."""
    if threads:
        os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    try:
        return [cell.work() for cell in cells]
    except UserError as error:
        return UserError(str(error))


def _collect(job: Any) -> list[Done]:
    if job.exception():
        raise UserError(f"Job {job.job_id} failed: see {job.paths.stderr}.", "Repeat the command to resume.")
    if isinstance(result := job.result(), UserError):
        raise result
    return result
