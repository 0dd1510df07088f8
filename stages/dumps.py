"""Writes and scores snapshots, for `extract` and `import` alike."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from brdro_pipe.cache.layout import snapshot_epochs, snapshot_path
from brdro_pipe.cache.rows import TRAIN, VAL, Rows
from brdro_pipe.cache.snapshot import read_snapshot, write_snapshot
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.launch import is_leader
from brdro_pipe.configs.settings import Settings
from brdro_pipe.stages.data.types import Data
from brdro_pipe.stages.evaluation.metrics import score_splits
from brdro_pipe.stages.job import Output
from brdro_pipe.stages.methods.heads import plain_head
from brdro_pipe.stages.methods.problem import Features, Head
from brdro_pipe.stages.posing import dump_of, pose
from brdro_pipe.stages.progress import say
from brdro_pipe.stages.training.hardware import fast_products


def announce(data: Data) -> None:
    """Says what was understood of the data, and refuses data that nothing can be selected on."""
    for note in data.notes:
        say(note)
    rows = data.rows
    sizes = ", ".join(f"{len(rows.of(split)):,} {name}" for split, name in enumerate(rows.split_names))
    say(f"{len(rows):,} rows in {len(rows.class_names):,} classes: {sizes}.")
    if not (len(rows.of(TRAIN)) and len(rows.of(VAL))):
        raise UserError("The data needs both training and validation rows.", "Add rows, or check the split.")


def write_dump(
    folder: Path,
    epoch: int,
    rows: Rows,
    blocks: Iterable[np.ndarray],
    head: Head | None,
    settings: Settings,
    device: torch.device,
) -> None:
    """Without a trained `head`, the logits and losses are those of one fitted plainly on the features."""

    @fast_products()
    def classify(features: np.ndarray) -> dict[str, np.ndarray]:
        used = head or plain_head(pose(rows, [dump_of(rows, epoch, features)], settings, device))
        logits = used.logits(Features(features)).cpu()
        losses = cross_entropy(logits, torch.from_numpy(rows.labels), reduction="none")
        arrays = {"logits": logits, "losses": losses, "head_weight": used.weight, "head_bias": used.bias}
        return {name: array.cpu().numpy() for name, array in arrays.items()}

    if is_leader():
        stored = settings.model_dump(mode="json", include={"seed", "data", "train", "extract"})
        write_snapshot(snapshot_path(folder, epoch), rows, blocks, classify, epoch, stored)
    else:
        for _ in blocks:  # this process computes its share of each
            pass


def plain_result(path: Path) -> dict[str, Any]:
    """The result of plain training: a snapshot's own logits, scored."""
    snapshot = read_snapshot(path)
    described = {
        "method": "erm",
        "trials": 1,
        "params": {},
        "groups_used": "none",
        "snapshot": snapshot.epoch,
    }
    return described | score_splits(snapshot.rows, snapshot.logits.argmax(1))


def summarise(folder: Path, data: Data) -> Output:
    snapshots = [plain_result(snapshot_path(folder, epoch)) for epoch in snapshot_epochs(folder)]
    return snapshots[-1] | {
        "rows": len(data.rows),
        "classes": data.rows.class_names,
        "data_notes": data.notes,
        "snapshots": [_headlines(result, data.rows) for result in snapshots],
    }


def _headlines(result: dict[str, Any], rows: Rows) -> dict[str, Any]:
    splits = {name: result[name] for name in rows.split_names if result[name]}
    kept = {name: {key: splits[name][key] for key in ("average", "worst_group")} for name in splits}
    return {"epoch": result["snapshot"]} | kept
