"""Stage two: the other methods on the cache."""

from brdro_pipe.cache.rows import TRAIN
from brdro_pipe.configs.errors import Lacking
from brdro_pipe.configs.settings import Grid
from brdro_pipe.stages.evaluation.groups import training_groups
from brdro_pipe.stages.fitting import Cache
from brdro_pipe.stages.job import Job
from brdro_pipe.stages.methods.registry import find_method


def prepare(cache: Cache, name: str, grid: Grid) -> Job:
    method = find_method(name)
    with_groups = method.needs_groups == "training"
    if with_groups and training_groups(cache.rows, cache.rows.of(TRAIN)) is None:
        raise Lacking(f"{name} needs the attributes of training rows, and none is known.")
    if method.needs_groups == "validation" and cache.problems[0].val_groups is None:
        raise Lacking(f"{name} needs the attributes of validation rows, and none is known or allowed.")
    return Job(lambda folder: cache.fit(folder, name, lambda problem: method.fit(problem, grid), with_groups))
