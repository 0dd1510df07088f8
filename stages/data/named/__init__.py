"""The data sets known by name: each is a file here with `load(settings, seed) -> Data`, and a preset."""

from importlib import import_module

from brdro_pipe.configs.errors import unknown
from brdro_pipe.configs.layers import dataset_names, located
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.types import Data


def load_named(settings: DataSettings, seed: int) -> Data:
    if settings.dataset not in dataset_names():
        raise unknown("data set", str(settings.dataset), dataset_names())
    return import_module(f"{__name__}.{settings.dataset}").load(located(settings), seed)
