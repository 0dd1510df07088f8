"""What the speed and scale benchmarks share: clocks, fresh processes and the table of results."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, ParamSpec, TypeVar

import torch

Parameters = ParamSpec("Parameters")
Answer = TypeVar("Answer")
COMMAND = [sys.executable, "-m", "brdro_pipe"]
POLL_SECONDS = 0.01


def clock() -> float:
    """The time once a GPU has finished what it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def fastest(work: Callable[[], Answer], repeats: int = 1) -> tuple[float, Answer]:
    """The least time of some runs, and the last one's answer."""
    times = []
    for _ in range(repeats):
        started = clock()
        answer = work()
        times.append(clock() - started)
    return min(times), answer


def isolated(
    function: Callable[Parameters, Answer], *arguments: Parameters.args, **options: Parameters.kwargs
) -> Answer:
    """Calls it in a fresh process. The product tunes its allocator, which a baseline must not share."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


@dataclass(frozen=True)
class Run:
    seconds: float
    private_bytes: int  # at the peak. Mapped files do not count, since the system can drop their pages
    reply: dict[str, Any]


def run_command(*words: object) -> Run:
    """Runs `brdro-pipe` as a user would, and watches its memory, which only Linux shows."""
    with TemporaryFile() as output, TemporaryFile() as errors:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen([*COMMAND, *map(str, words), "--json"], stdout=output, stderr=errors)
        while process.poll() is None:
            peak = max(peak, _private_bytes(process.pid))
            time.sleep(POLL_SECONDS)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{process.args} failed:\n{errors.read().decode()}")
        return Run(seconds, peak, json.load(output))


def _private_bytes(pid: int) -> int:
    with suppress(OSError):  # it has just ended
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("RssAnon:"):
                return 1024 * int(line.split()[1])
    return 0


def print_table(device: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In Markdown, each row as soon as it is measured."""
    processor = (
        torch.cpu.get_capabilities()["cpu_name"] if device == "cpu" else torch.cuda.get_device_name(device)
    )
    print(f"{processor}; {torch.get_num_threads()} threads of {os.cpu_count()}; torch {torch.__version__}\n")
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)


def worst_group(reply: dict[str, Any]) -> float:
    """On test rows, in percent."""
    return 100 * reply["results"][0]["test"]["worst_group"]
