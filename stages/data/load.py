"""The one entry to every source of labelled rows."""

from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.named import load_named
from brdro_pipe.stages.data.noise import with_label_noise
from brdro_pipe.stages.data.types import Data


def load_data(settings: DataSettings, seed: int) -> Data:
    return with_label_noise(load_named(settings, seed), settings.label_noise, seed)
