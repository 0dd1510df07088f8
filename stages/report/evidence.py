"""What a report is made from: finished results, and the cache that they rest on."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from brdro_pipe.cache.hdf5 import read_arrays
from brdro_pipe.cache.layout import MODEL, TRIALS, snapshot_path
from brdro_pipe.cache.snapshot import Snapshot, read_snapshot
from brdro_pipe.cache.workdir import Record, Workdir
from brdro_pipe.stages.job import Output


@dataclass(frozen=True)
class Evidence:
    workdir: Workdir
    source: Record  # the extraction
    model: Record | None  # the result that the page is about; None for the extraction's plain model
    results: list[Record]  # all that rest on the extraction, the newest last

    @property
    def plain(self) -> Output:
        return output_of(self.model)["plain"] if self.model else output_of(self.source)

    @property
    def split(self) -> str:
        """The rows that figures are quoted on."""
        return "test" if self.plain["test"] else "val"

    @cached_property
    def adversary(self) -> Record | None:
        """The one that the model came from, or else the newest."""
        own = [self.model.id, *self.model.upstream] if self.model else []
        found = [record for record in self.results if record.stage == "adversary"]
        return max(reversed(found), key=lambda record: record.id in own, default=None)

    @property
    def swept(self) -> Record | None:
        """The result whose trials are drawn."""
        heads = [record for record in self.results if record.stage == "head"]
        return self.adversary or (self.model if self.model in heads else next(reversed(heads), None))

    @cached_property
    def snapshot(self) -> Snapshot:
        return read_snapshot(snapshot_path(self.workdir.folder(self.source.id), self.plain["snapshot"]))

    @cached_property
    def found(self) -> dict[str, np.ndarray]:
        """The adversary's arrays; empty if none has run."""
        return read_arrays(self.workdir.folder(self.adversary.id) / MODEL) if self.adversary else {}

    def val_predictions(self, record: Record) -> np.ndarray:
        """Cross-fitted, if the model was fitted on validation rows."""
        arrays = read_arrays(self.workdir.folder(record.id) / MODEL)
        return arrays.get("val_unseen_logits", arrays["val_logits"]).argmax(1)

    def trials(self, record: Record) -> list[dict[str, Any]]:
        path = self.workdir.folder(record.id) / TRIALS
        return json.loads(path.read_bytes()) if TRIALS in record.files else []


def output_of(record: Record) -> Output:
    return record.output or {}
