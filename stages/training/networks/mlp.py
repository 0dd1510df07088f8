"""`mlp`: a small perceptron for tables and vectors."""

from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from brdro_pipe.configs.settings import TrainSettings
from brdro_pipe.stages.data.encoding import TableEncoder
from brdro_pipe.stages.data.labelling import listed
from brdro_pipe.stages.data.types import Data, Inputs, Table, Vectors
from brdro_pipe.stages.progress import say
from brdro_pipe.stages.training.feeds import Feed, Tensors, VectorFeed
from brdro_pipe.stages.training.hardware import Hardware
from brdro_pipe.stages.training.networks.base import Network


class Mlp(Network):
    family = "mlp"
    gains_from_bf16 = False

    @classmethod
    def create(cls, settings: TrainSettings, data: Data, fitted: np.ndarray) -> Self:
        encoder = TableEncoder.fit(data.inputs.frame.iloc[fitted]) if isinstance(data.inputs, Table) else None
        vectors = data.inputs.values.shape[1] if isinstance(data.inputs, Vectors) else 1
        # Untrained layers would only scramble the columns.
        widths = [len(encoder.names) if encoder else vectors, *(settings.hidden if settings.epochs else [])]
        details = {"widths": widths, "encoder": encoder and encoder.to_json()}
        return cls.restore(settings, len(data.rows.class_names), details, Path())

    @classmethod
    def restore(cls, settings: TrainSettings, classes: int, details: dict[str, Any], folder: Path) -> Self:
        layers = (layer for pair in pairwise(details["widths"]) for layer in (nn.Linear(*pair), nn.ReLU()))
        return cls(nn.Sequential(*layers), details["widths"][-1], classes, settings, details)

    def feed(self, inputs: Inputs) -> Feed:
        if isinstance(inputs, Table):
            encoder = TableEncoder.from_json(self.details["encoder"])
            if strange := encoder.strange_columns(inputs.frame):
                say(f"Many cells of {listed(strange)} are empty or new to the model, which cannot use them.")
            return VectorFeed(encoder.transform(inputs.frame))
        if isinstance(inputs, Vectors):
            return VectorFeed(inputs.values)
        raise self.wrong_inputs(inputs)

    def features(self, batch: Tensors) -> torch.Tensor:
        return self.body(batch["values"])

    def inference_rows(self, hardware: Hardware) -> int:
        return 4096
