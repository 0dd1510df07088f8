"""What stages one and three share: the data, and a network ready to train on it."""

from pathlib import Path
from typing import Protocol

import numpy as np

from brdro_pipe.configs.settings import Settings, TrainSettings
from brdro_pipe.stages.data.images import check_images
from brdro_pipe.stages.data.load import load_data
from brdro_pipe.stages.data.types import Data, Images
from brdro_pipe.stages.job import Machine
from brdro_pipe.stages.training.networks.base import Network
from brdro_pipe.stages.training.networks.factory import create_network, restore_network


class Learner(Protocol):
    """Where rows and networks come from: the settings, or objects that a Python user holds."""

    def load(self, settings: Settings) -> Data: ...

    def create(
        self, train: TrainSettings, data: Data, fitted: np.ndarray, seed: int
    ) -> tuple[Network, list[Path]]: ...

    def restore(self, folder: Path, weights: Path) -> Network: ...


class OwnLearner(Learner, Protocol):
    def fingerprint(self, machine: Machine) -> str:
        """Of the objects' content, which no setting describes. It is asked for before `load`."""


class Configured:
    create = staticmethod(create_network)
    restore = staticmethod(restore_network)

    def load(self, settings: Settings) -> Data:
        data = load_data(settings.data, settings.seed)
        if isinstance(data.inputs, Images):
            check_images(data.inputs)
        return data
