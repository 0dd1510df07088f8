"""Stage two's common part: runs a method on the cache, then scores and stores the head that it selected."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from brdro_pipe.cache.atomic import write_json
from brdro_pipe.cache.hdf5 import write_arrays
from brdro_pipe.cache.layout import MODEL, TRIALS, snapshot_path
from brdro_pipe.cache.rows import TRAIN, VAL, Rows
from brdro_pipe.cache.snapshot import read_snapshot
from brdro_pipe.configs.settings import Settings
from brdro_pipe.stages.dumps import plain_result
from brdro_pipe.stages.evaluation.groups import training_groups
from brdro_pipe.stages.evaluation.metrics import score_splits
from brdro_pipe.stages.job import Machine, Output
from brdro_pipe.stages.methods.problem import Features, Head, Outcome, Problem, judged_groups
from brdro_pipe.stages.methods.selection import choose
from brdro_pipe.stages.posing import dump_of, pose
from brdro_pipe.stages.progress import progress_bar
from brdro_pipe.stages.training.hardware import fast_products, find_device


class Cache:
    """The snapshots of one extraction, opened once for all the methods of a command."""

    def __init__(
        self, source: Path, epochs: list[int], each: bool, settings: Settings, machine: Machine
    ) -> None:
        """A head is fitted on the last of `epochs`, or on `each` of them."""
        self.source, self.device = source, find_device(machine.device)
        self.snapshots = {epoch: read_snapshot(snapshot_path(source, epoch)) for epoch in epochs}
        self.rows: Rows = self.snapshots[epochs[-1]].rows
        dumps = []
        for epoch, snapshot in self.snapshots.items():
            layer = (
                torch.from_numpy(part).to(self.device) for part in (snapshot.head_weight, snapshot.head_bias)
            )
            dumps.append(dump_of(self.rows, epoch, snapshot.features, Head(*layer) if epoch else None))
        ends = range(1, len(dumps) + 1) if each else [len(dumps)]
        self.problems = [pose(self.rows, dumps[:end], settings, self.device) for end in ends]

    @fast_products()
    def fit(
        self, folder: Path, name: str, fit: Callable[[Problem], Outcome], with_groups: bool = False
    ) -> Output:
        groups = training_groups(self.rows, self.rows.of(TRAIN)) if with_groups else None
        known = None if groups is None else torch.from_numpy(groups).to(self.device)
        outcomes = []
        for problem in self.problems:
            with progress_bar(f"{name} on snapshot {problem.dumps[-1].epoch}") as report:
                outcomes.append(fit(replace(problem, train_groups=known, report_progress=report)))
            if len(self.problems) > 1:
                problem.shared.clear()  # or memory would grow with the number of snapshots
        best = self._best(outcomes)
        epoch, outcome = self.problems[best].dumps[-1].epoch, outcomes[best]
        logits = outcome.head.logits(Features(self.snapshots[epoch].features)).cpu().numpy()
        arrays = {"head_weight": outcome.head.weight, "head_bias": outcome.head.bias} | outcome.arrays
        write_json(folder / TRIALS, outcome.trials)
        described = {
            "method": name,
            "trials": sum(len(each.trials) for each in outcomes),
            "params": outcome.params,
            "groups_used": outcome.groups_used,
            "select": self.problems[best].selection.select,
            "snapshot": epoch,
            "facts": outcome.facts,
            "by_beta": _best_by_beta(outcome),
            "plain": plain_result(snapshot_path(self.source, epoch)),
        }
        return described | store_model(folder, self.rows, logits, arrays, outcome.notes)

    def _best(self, outcomes: list[Outcome]) -> int:
        if len(outcomes) == 1:
            return 0
        last = self.problems[-1]
        logits = [
            outcome.arrays.get("val_unseen_logits", outcome.head.logits(problem.val))
            for problem, outcome in zip(self.problems, outcomes, strict=True)
        ]
        rule = last.selection.model_copy(update={"offsets": False})
        found = judged_groups(outcomes[-1].arrays)
        return choose(torch.stack(logits), last.val_labels, last.val_groups, rule, found).best


def store_model(
    folder: Path, rows: Rows, logits: np.ndarray, arrays: dict[str, torch.Tensor], notes: list[str]
) -> Output:
    """Stores a selected model's arrays, and only now scores its logits [all rows, classes]."""
    predictions, val = logits.argmax(1), rows.of(VAL)
    stored = {name: array.detach().cpu().numpy() for name, array in arrays.items()}
    write_arrays(folder / MODEL, stored | {"predictions": predictions, "val_logits": logits[val]})
    if np.ptp(predictions[val]) == 0 and np.ptp(rows.labels[val]):
        only = rows.class_names[predictions[val[0]]]
        notes = [*notes, f"This model predicts one class, {only!r}, for every validation row."]
    return score_splits(rows, predictions) | {"notes": notes}


def _best_by_beta(outcome: Outcome) -> list[dict[str, float]]:
    ranked = sorted((trial for trial in outcome.trials if "beta" in trial), key=lambda trial: trial["score"])
    best = {trial["beta"]: trial for trial in ranked}
    return [best[beta] for beta in sorted(best)]
