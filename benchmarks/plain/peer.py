"""Runs XRM's `quick_run.py` from the user's own checkout, whose licence is non-commercial."""

import runpy
from pathlib import Path

import numpy as np
import torch

from benchmarks.measuring import fastest

SPLITS = ("train", "val", "test")


def run_xrm(checkout: Path, features: Path, device: str, seed: int) -> tuple[float, float]:
    """The seconds that it takes to infer groups and train its head, and its test worst group in percent."""
    # The script calls `.cuda()` on everything.
    torch.Tensor.cuda = torch.nn.Module.cuda = lambda self: self.to(device)  # type: ignore[method-assign, assignment, misc]
    script = runpy.run_path(str(checkout / "quick_run.py"))
    with np.load(features) as file:
        arrays = dict(file)
    columns = [arrays["features"].astype(np.float32), arrays["labels"], arrays["attributes"].reshape(-1)]
    columns[1:] = [column.astype(np.int64) for column in columns[1:]]
    members = [np.isin(arrays["split"].astype(str), [name, str(code)]) for code, name in enumerate(SPLITS)]
    train, val, test = ([torch.from_numpy(part[rows]).to(device) for part in columns] for rows in members)

    def infer_and_train() -> float:
        torch.manual_seed(seed)
        train_groups, val_groups = script["run_xrm"](*train[:2], *val[:2])
        return 100 * script["run_dro"](*train[:2], train_groups, *val[:2], val_groups, *test)

    return fastest(infer_and_train)
