"""One immutable HDF5 file for each dump of features, logits and losses."""

import json
import shutil
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from brdro_pipe.cache.formats import library_versions
from brdro_pipe.cache.hdf5 import creating, mapped, opening
from brdro_pipe.cache.rows import Grouping, Rows
from brdro_pipe.configs.errors import UserError

ROW_ARRAYS = ("labels", "split", "attributes", "holdout", "clean_labels")


@dataclass(frozen=True)
class Snapshot:
    epoch: int
    rows: Rows
    features: np.ndarray  # [n, width], memory-mapped like the next two
    logits: np.ndarray  # [n, classes]
    losses: np.ndarray  # [n]
    head_weight: np.ndarray  # [classes, width]: the layer that gave the logits
    head_bias: np.ndarray


def write_snapshot(
    path: Path,
    rows: Rows,
    blocks: Iterable[np.ndarray],
    classify: Callable[[np.ndarray], dict[str, np.ndarray]],
    epoch: int,
    settings: dict[str, Any],
) -> None:
    """Streams blocks of features to disk. `classify` then gets them mapped, and gives the other arrays."""
    with creating(path) as (file, aside):
        start = 0
        for block in blocks:
            features = file.require_dataset("features", (len(rows), block.shape[1]), block.dtype)
            features[start : start + len(block)] = block
            start += len(block)
        if start != len(rows):
            raise RuntimeError(f"Got features for {start} of {len(rows)} rows.")
        file.flush()
        file.update(classify(mapped(aside, features)))
        _write_rows(file, rows)
        file.attrs.update(epoch=epoch, settings=json.dumps(settings), versions=json.dumps(library_versions()))


def read_snapshot(path: Path) -> Snapshot:
    with opening(path) as file:
        large = [mapped(path, file[name]) for name in ("features", "logits", "losses")]
        head = [file[name][()] for name in ("head_weight", "head_bias")]
        return Snapshot(int(file.attrs["epoch"]), _read_rows(file), *large, *head)


def check_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise UserError(
            f"This needs {size / 1e6:,.0f} MB, and {folder.parent} has {free / 1e6:,.0f} MB free.",
            "Free some space (see `brdro-pipe clean`), raise --dump-every, or choose another --workdir.",
        )


def _write_rows(file: h5py.File, rows: Rows) -> None:
    ids = np.array([str(id).encode(errors="replace") for id in rows.ids.tolist()])
    file["ids"] = ids.view(h5py.string_dtype("utf-8", ids.itemsize))
    file.update({name: getattr(rows, name) for name in ROW_ARRAYS if getattr(rows, name) is not None})
    file.attrs.update(
        class_names=json.dumps(rows.class_names),
        attribute_values=json.dumps(rows.attribute_values),
        split_names=json.dumps(rows.split_names),
        grouping=json.dumps(asdict(rows.grouping)),
    )


def _read_rows(file: h5py.File) -> Rows:
    return Rows(
        ids=file["ids"][()].astype(np.dtypes.StringDType()),
        grouping=Grouping(**json.loads(file.attrs["grouping"])),
        **{name: json.loads(file.attrs[name]) for name in ("class_names", "attribute_values", "split_names")},
        **{name: file[name][()] for name in ROW_ARRAYS if name in file},
    )
