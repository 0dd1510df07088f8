"""What the snapshot and model files share: atomic writing, the version check, and mapped reading."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from brdro_pipe.cache.atomic import replacing
from brdro_pipe.cache.formats import FORMAT_VERSION, check_format
from brdro_pipe.configs.errors import UserError


@contextmanager
def creating(path: Path) -> Iterator[tuple[h5py.File, Path]]:
    """Yields a new file, and where it lies until it is renamed into place."""
    # Through a Python file a full disk is an ordinary OSError, and forked loaders inherit no HDF5 lock.
    with replacing(path) as aside, aside.open("wb+") as raw, h5py.File(raw, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        yield file, aside


@contextmanager
def opening(path: Path) -> Iterator[h5py.File]:
    try:
        # Finished files never change, and network file systems may refuse locks.
        with h5py.File(path, "r", locking=False) as file:
            check_format(int(file.attrs["format_version"]), path)
            yield file
    except (OSError, KeyError) as error:
        raise UserError(
            f"{path} is missing or damaged ({error}).", "Repeat the command that made it, to rebuild it."
        ) from error


def mapped(path: Path, dataset: h5py.Dataset) -> np.ndarray:
    """A contiguous data set as a read-only array that the system pages in on demand."""
    return np.asarray(np.memmap(path, dataset.dtype, "r", dataset.id.get_offset(), dataset.shape))


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    with creating(path) as (file, _):
        file.update(arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with opening(path) as file:
        return {name: dataset[()] for name, dataset in file.items()}
