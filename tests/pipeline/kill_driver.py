"""Kills commands at random moments and repeats them, until it has killed as often as it was asked to.

Usage: kill_driver.py FOLDER KILLS TABLE_OPTIONS... It forks, so that no attempt waits for imports.
"""

import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import torch

import brdro_pipe
from brdro_pipe.cli import main
from brdro_pipe.stages.training import loop

folder, wanted, *table = sys.argv[1:]
COMMANDS = [
    ["extract", *table, "--epochs", "4"],
    ["adversary"],
    ["head", "--method", "erm,jtt,rwg"],
    ["retrain"],
    ["retrain", "--method", "brdro-vib"],
    ["retrain", "--method", "gdro"],
    ["retrain", "--method", "lff"],
]
torch.set_num_threads(1)
loop.CHECKPOINT_SECONDS = 0.01


def attempt(words, work, patience=None, how=signal.SIGKILL):
    """Whether the command ran to its end."""
    if not (child := os.fork()):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.argv = ["brdro-pipe", *words, "--workdir", str(work)]
        try:
            main()
        except SystemExit as stop:
            os._exit(stop.code)
        except KeyboardInterrupt:
            os._exit(130)
    if patience is not None:
        time.sleep(patience)
        os.kill(child, how)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in ((0,) if patience is None else (0, -how, 128 + how)), f"{words} ended with {status}"
    return status == 0


def contents(work):
    timed = ("result.json", "used.json", ".used.json")
    files = (path for path in work.glob("[!.]*/*") if not path.name.startswith(timed))
    return {path.relative_to(work): path.read_bytes() for path in files}


# A first run in this process loads every module that the commands need.
brdro_pipe.run(workdir=Path(folder, "warm"), dataset="synthetic", epochs=1)
unbroken, durations = Path(folder, "unbroken"), []
for words in COMMANDS:
    started = time.monotonic()
    attempt(words, unbroken)
    durations.append(time.monotonic() - started)

kills, dice = 0, random.Random(0)
while kills < int(wanted):
    work = Path(folder, "broken")
    shutil.rmtree(work, ignore_errors=True)
    for words, duration in zip(COMMANDS, durations, strict=True):
        for _ in range(2):
            how = dice.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
            kills += not attempt(words, work, dice.uniform(0.05, 0.9) * duration, how)
        attempt(words, work)
    assert contents(work) == contents(unbroken)
print(f"{kills} kills, each resumed to the unbroken result")
