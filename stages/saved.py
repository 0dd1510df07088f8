"""A finished model, as the files that it is made of."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from brdro_pipe.cache.hdf5 import read_arrays
from brdro_pipe.cache.rows import VAL, Rows
from brdro_pipe.cache.snapshot import read_snapshot
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import Precision, Settings
from brdro_pipe.stages.data.images import check_images
from brdro_pipe.stages.data.types import Images, Inputs, Vectors
from brdro_pipe.stages.job import Machine
from brdro_pipe.stages.methods.problem import Features, Head, judged_groups
from brdro_pipe.stages.methods.selection import choose
from brdro_pipe.stages.posing import selection_groups
from brdro_pipe.stages.training.hardware import Hardware
from brdro_pipe.stages.training.inference import logits_of
from brdro_pipe.stages.training.networks.base import Network, read_description
from brdro_pipe.stages.training.networks.factory import restore_network
from brdro_pipe.stages.training.networks.own import OwnNetwork, needs_the_module, repaired_state


@dataclass(frozen=True)
class SavedModel:
    snapshot: Path  # of the rows that it was made from
    schema: Path
    weights: Path | None  # the network's, beside its description; None for imported features
    model: Path | None  # the head and the row weights; None for stage one's plain model

    def rows(self) -> Rows:
        return read_snapshot(self.snapshot).rows

    def read_schema(self) -> dict[str, Any]:
        """How to read new rows, which nothing but a Python user's own code knows of their data sets."""
        schema = json.loads(self.schema.read_bytes())
        if schema["kind"] == OwnNetwork.family:
            raise needs_the_module()
        return schema

    def head(self) -> Head:
        arrays = read_arrays(self.model) if self.model else vars(read_snapshot(self.snapshot))
        return Head(torch.from_numpy(arrays["head_weight"]), torch.from_numpy(arrays["head_bias"]))

    def network(self) -> Network:
        assert self.weights
        network, head = restore_network(self.weights.parent, self.weights), self.head()
        network.set_head(head.weight, head.bias)
        return network

    def own_state(self) -> tuple[list[str], dict[str, torch.Tensor]]:
        """Of a Python user's own module: the names of its final layer, and its repaired `state_dict`."""
        description = read_description(self.weights.parent) if self.weights else {}
        if self.weights is None or description["family"] != OwnNetwork.family:
            raise UserError("This model was not made from a Learner.", "Use `predict` or `export` with it.")
        details, head = description["details"], self.head()
        return details["final_layer"], repaired_state(
            load_file(self.weights), details, head.weight, head.bias
        )

    def logits(self, inputs: Inputs, count: int, precision: Precision, machine: Machine) -> np.ndarray:
        hardware = Hardware.find(machine.device, machine.workers)
        if self.weights is None:
            head = self.head()
            if not isinstance(inputs, Vectors) or inputs.values.shape[1] != head.weight.shape[1]:
                raise UserError(
                    f"This model reads {head.weight.shape[1]:,} features a row.", "Give it the same kind."
                )
            return head.logits(Features(inputs.values)).numpy()
        if isinstance(inputs, Images):
            check_images(inputs)
        network = self.network().to(hardware.device)
        network.settings = network.settings.model_copy(update={"precision": precision})
        return logits_of(network, network.feed(inputs), np.arange(count), hardware, "Predicting")


def best_by_validation(snapshot: Path, models: list[Path], settings: Settings) -> int:
    """Compares models as they stand. Without attributes, the newest found groups judge them all."""
    rows, logits, found = read_snapshot(snapshot).rows, [], None
    for path in models:
        arrays = {name: torch.from_numpy(array) for name, array in read_arrays(path).items()}
        logits.append(arrays.get("val_unseen_logits", arrays["val_logits"]))
        if "adversary_score" in arrays:
            found = judged_groups(arrays)
    rule = settings.selection.model_copy(update={"offsets": False})
    labels = torch.from_numpy(rows.labels[rows.of(VAL)])
    return choose(torch.stack(logits), labels, selection_groups(rows, settings), rule, found).best
