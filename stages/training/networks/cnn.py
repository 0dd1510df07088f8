"""`cnn`: a small convolutional network for small images, trained from scratch."""

from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from brdro_pipe.configs.settings import TrainSettings
from brdro_pipe.stages.data.types import Data, Images, Inputs
from brdro_pipe.stages.training.feeds import Feed, Tensors
from brdro_pipe.stages.training.hardware import Hardware
from brdro_pipe.stages.training.networks.base import Network
from brdro_pipe.stages.training.pixels import ImageFeed, Normalise, SquareCrop

CHANNELS = (3, 16, 32)
GRID = 3  # the side of the last feature map
DEFAULT_SIDE = 32


class Cnn(Network):
    family = "cnn"
    gains_from_bf16 = False

    @classmethod
    def create(cls, settings: TrainSettings, data: Data, fitted: np.ndarray) -> Self:
        return cls.restore(settings, len(data.rows.class_names), {}, Path())

    @classmethod
    def restore(cls, settings: TrainSettings, classes: int, details: dict[str, Any], folder: Path) -> Self:
        body = nn.Sequential(Normalise([0.5] * 3, [0.5] * 3))
        for inward, outward in pairwise(CHANNELS):
            body.extend([nn.Conv2d(inward, outward, 3, padding=1), nn.BatchNorm2d(outward), nn.ReLU()])
        body.extend([nn.AdaptiveMaxPool2d(GRID), nn.Flatten()])
        return cls(body, CHANNELS[-1] * GRID**2, classes, settings, details)

    def feed(self, inputs: Inputs) -> Feed:
        if not isinstance(inputs, Images):
            raise self.wrong_inputs(inputs)
        return ImageFeed(
            inputs, SquareCrop.asked_for(self.settings) or SquareCrop(DEFAULT_SIDE), self.settings
        )

    def features(self, batch: Tensors) -> torch.Tensor:
        return self.body(batch["pixels"])

    def inference_rows(self, hardware: Hardware) -> int:
        return 256
