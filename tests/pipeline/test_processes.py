"""Two real processes under torchrun, against one."""

import json
import subprocess
import sys

import numpy as np
import torch

import brdro_pipe

SCRIPT = """
import json, os, sys, torch, brdro_pipe
from brdro_pipe.stages.training.loop import Training

work, options, states, run = sys.argv[1], json.loads(sys.argv[2]), [], Training.run

def keep_state(self, *arguments):
    run(self, *arguments)
    states.append(self.weighter.state_dict())

Training.run = keep_state
brdro_pipe.run(workdir=work, **options)
for method in ("gdro", "brdro-l2", "brdro-vib"):
    brdro_pipe.retrain(method, workdir=work)
assert brdro_pipe.retrain("gdro", workdir=work)["cached"]
torch.save(states[2:], f"{work}/state-{os.environ.get('RANK', 0)}.pt")
"""


def test_two_processes_agree_with_each_other_and_with_one(table, frame, tmp_path):
    frame[:899].to_csv(table["data"], index=False)
    options = json.dumps(table | {"batch_size": 51, "optimizer": "sgd"}, default=str)
    (tmp_path / "script.py").write_text(SCRIPT)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    for name, launcher in {"one": [], "two": torchrun}.items():
        arguments = [sys.executable, *launcher, tmp_path / "script.py", tmp_path / name, options]
        done = subprocess.run(arguments, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr[-3000:]

    one, two = (brdro_pipe.load_snapshot(workdir=tmp_path / name) for name in ("one", "two"))
    np.testing.assert_allclose(two.features, one.features, atol=1e-4)
    alone, first, second = (
        torch.load(tmp_path / name) for name in ("one/state-0.pt", "two/state-0.pt", "two/state-1.pt")
    )
    assert len(alone) == 3 and all(alone)
    torch.testing.assert_close(second, first, rtol=0, atol=0)
    torch.testing.assert_close(first, alone, rtol=1e-3, atol=1e-3)
