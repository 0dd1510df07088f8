"""Stage one: trains the network plainly, and dumps its features, logits and losses as it goes."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from brdro_pipe.cache.atomic import write_bytes, write_json
from brdro_pipe.cache.fingerprint import Digests, fingerprint
from brdro_pipe.cache.layout import CHECKPOINT, HISTORY, SCHEMA, snapshot_path, weights_path
from brdro_pipe.cache.rows import TRAIN
from brdro_pipe.cache.snapshot import check_room, read_snapshot
from brdro_pipe.configs.launch import is_leader, world_size
from brdro_pipe.configs.settings import Settings
from brdro_pipe.stages.data.identity import seen_by_network
from brdro_pipe.stages.data.splits import hold_out
from brdro_pipe.stages.dumps import announce, summarise, write_dump
from brdro_pipe.stages.job import Job, Machine, Output
from brdro_pipe.stages.learning import Learner
from brdro_pipe.stages.methods.problem import Head, row_blocks
from brdro_pipe.stages.methods.weighter import Weighter
from brdro_pipe.stages.progress import say
from brdro_pipe.stages.training import ranks
from brdro_pipe.stages.training.hardware import Hardware
from brdro_pipe.stages.training.inference import feature_blocks
from brdro_pipe.stages.training.loop import Training

# From a `network_key` to the folder of an intact extraction with that key.
FindTwin = Callable[[str], Path | None]


def prepare(
    settings: Settings, machine: Machine, learner: Learner, digests: Digests, find_twin: FindTwin
) -> Job:
    extraction = Extraction(settings, Hardware.find(machine.device, machine.workers), learner, digests)
    return Job(
        lambda folder: extraction.run(folder, find_twin(extraction.key)), extraction.inputs, world_size() > 1
    )


class Extraction:
    def __init__(self, settings: Settings, hardware: Hardware, learner: Learner, digests: Digests) -> None:
        self.settings, self.hardware = settings, hardware
        self.data = learner.load(settings)
        announce(self.data)
        last, every = settings.train.epochs, settings.extract.dump_every
        held = hold_out(self.data.rows, settings.extract.holdout if last else 0, settings.seed)
        self.rows = replace(self.data.rows, holdout=held)
        self.fitted = np.flatnonzero((self.rows.split == TRAIN) & ~held)
        self.network, files = learner.create(settings.train, self.data, self.fitted, settings.seed)
        # One epoch of fine-tuning already hides wrong labels, so stage two also gets the features before it.
        self.epochs = [*range(0 if self.network.is_pretrained else every, last, every), last]
        self.feed = self.network.feed(self.data.inputs)
        self.network.to(hardware.device)
        self.inputs = self.data.files + files
        # All that decides the features. Attributes are no part of it.
        decisive = settings.model_dump(mode="json", include={"seed", "train", "extract"})
        self.key = fingerprint(decisive, seen_by_network(self.data, digests), digests.of(files))

    def run(self, folder: Path, twin: Path | None) -> Output:
        with ranks.joined(self.hardware.device):
            if is_leader():
                check_room(folder, self._bytes_to_write(folder))
                write_json(folder / SCHEMA, self.data.schema)
                self.network.describe(folder)
            trained = [folder / HISTORY, *(weights_path(folder, epoch) for epoch in self.epochs)]
            if twin:
                self._copy(twin, folder, trained)
            elif ranks.agreed(all(path.exists() for path in trained)):
                self._mend(folder)
            else:
                self._train(folder)
        if not is_leader():
            return {}
        own = {"network_key": self.key, "held_out": len(self.rows.of(TRAIN)) - len(self.fitted)}
        return summarise(folder, self.data) | own | {"history": json.loads((folder / HISTORY).read_bytes())}

    def _train(self, folder: Path) -> None:
        def after_epoch(epoch: int) -> dict[str, Any]:
            if epoch in self.epochs:
                if is_leader():
                    self.network.save_weights(weights_path(folder, epoch))
                self._dump(folder, epoch)
            return {}

        precision = "bf16" if self.network.uses_bf16(self.hardware) else "fp32"
        say(f"Running {self.settings.train.backbone} on {self.hardware.device} in {precision}.")
        untrained = (place(folder, 0) for place in (weights_path, snapshot_path))
        if not ranks.agreed(all(path.exists() for path in untrained)):
            after_epoch(0)
        history = []
        if self.settings.train.epochs:
            labels, seed = self.rows.labels, self.settings.seed
            training = Training(self.network, self.feed, self.fitted, labels, Weighter(), seed, self.hardware)
            training.run(folder / CHECKPOINT, after_epoch)
            history = training.history
        if is_leader():
            write_json(folder / HISTORY, history)

    def _mend(self, folder: Path) -> None:
        for epoch in self.epochs:
            if not ranks.agreed(snapshot_path(folder, epoch).exists()):
                self.network.load_weights(weights_path(folder, epoch))
                self._dump(folder, epoch)

    def _copy(self, twin: Path, folder: Path, trained: list[Path]) -> None:
        say(f"The network would see what it saw in {twin.name}, so those features are reused.")
        if is_leader():
            for path in trained:
                write_bytes(path, (twin / path.name).read_bytes())
            for epoch in self.epochs:
                self.network.load_weights(weights_path(folder, epoch))
                self._dump(folder, epoch, row_blocks(read_snapshot(snapshot_path(twin, epoch)).features))

    def _dump(self, folder: Path, epoch: int, known: Iterable[np.ndarray] | None = None) -> None:
        network, everything = self.network, np.arange(len(self.rows))
        blocks = known or feature_blocks(
            network, self.feed, everything, self.hardware, f"Dumping epoch {epoch}"
        )
        head = Head(network.head.weight.detach(), network.head.bias.detach())
        trained = epoch or network.head_is_trained
        write_dump(
            folder, epoch, self.rows, blocks, head if trained else None, self.settings, self.hardware.device
        )

    def _bytes_to_write(self, folder: Path) -> int:
        weights = sum(tensor.nbytes for tensor in self.network.state_dict().values())
        snapshot = 4 * len(self.rows) * sum(self.network.head.weight.shape)
        missing = sum(not snapshot_path(folder, epoch).exists() for epoch in self.epochs)
        # A checkpoint has up to three values for each weight, and stands twice while it is replaced.
        return missing * (snapshot + weights) + (6 * weights if self.settings.train.epochs else 0)
