"""Stage one without a network: makes the cache from features that were computed elsewhere."""

from pathlib import Path

from brdro_pipe.cache.atomic import write_json
from brdro_pipe.cache.layout import SCHEMA
from brdro_pipe.cache.snapshot import check_room
from brdro_pipe.configs.settings import Settings
from brdro_pipe.stages.data.features import load_features
from brdro_pipe.stages.data.types import Vectors
from brdro_pipe.stages.dumps import announce, summarise, write_dump
from brdro_pipe.stages.job import Job, Machine, Output
from brdro_pipe.stages.methods.problem import row_blocks
from brdro_pipe.stages.training.hardware import find_device


def prepare(path: Path, settings: Settings, machine: Machine) -> Job:
    device = find_device(machine.device)
    data = load_features(path, settings.data.label_noise, settings.seed)
    assert isinstance(data.inputs, Vectors)
    features = data.inputs.values
    announce(data)

    def run(folder: Path) -> Output:
        check_room(folder, features.nbytes)
        write_json(folder / SCHEMA, data.schema)
        write_dump(folder, 0, data.rows, row_blocks(features), None, settings, device)
        return summarise(folder, data)

    return Job(run, data.files)
