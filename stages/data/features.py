"""Features computed elsewhere: an `.npz` of arrays, or Parquet with an embedding column."""

import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from brdro_pipe.cache.listing import PARQUET
from brdro_pipe.configs.errors import UserError, unknown
from brdro_pipe.stages.data.duplicates import duplicate_keys
from brdro_pipe.stages.data.labelling import Annotations, listed, read_split, training_rows
from brdro_pipe.stages.data.noise import with_label_noise
from brdro_pipe.stages.data.schema import make_schema
from brdro_pipe.stages.data.tables import as_text, is_nested, read_cells, reading
from brdro_pipe.stages.data.types import Data, Vectors, row_numbers

ANNOTATIONS = ("labels", "label", "split", "attributes", "ids", "id")
BLOCK_VALUES = 2**22


class FeatureFile:
    """The features, checked. Its other arrays are read only when asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.suffix.lower() in PARQUET:
            self._frame: pd.DataFrame | None = read_cells(path, []).frame
            self.names = list(self._frame.columns)
            self.source = _embedding_column(self._frame)
        else:
            self._frame, self.source = None, "features"
            with reading(path, "Check the path."):
                if not zipfile.is_zipfile(path):
                    raise UserError(
                        f"{path} is not a whole .npz or Parquet file.",
                        "Save features with numpy.savez(path, features=..., labels=...).",
                    )
                with zipfile.ZipFile(path) as archive:
                    self.names = [name.removesuffix(".npy") for name in archive.namelist()]
        self.vectors = Vectors(_checked(self._array(self.source), path))

    def find(self, *names: str) -> str | None:
        return next((name for name in names if name in self.names), None)

    def ids(self) -> np.ndarray:
        name = self.find("ids", "id")
        return as_text(self.column(name)).to_numpy(str) if name else row_numbers(len(self.vectors.values))

    def attribute_names(self) -> list[str]:
        return [name for name in self.names if name.startswith("attribute") and name != "attribute_names"]

    def annotations(self, label: str | None, attributes: list[str]) -> Annotations:
        labels = self.column(label or self.find("label") or "labels")
        return Annotations(
            self.ids(), labels, [cells for name in attributes for cells in self._attributes(name)]
        )

    def column(self, name: str) -> pd.Series:
        columns = self._columns(name)
        if len(columns) != 1:
            raise UserError(f"{name!r} has {len(columns)} values in each row.", "Save one for each row.")
        return columns[0].rename(name)

    def _attributes(self, name: str) -> list[pd.Series]:
        columns = self._columns(name)
        stem = "attribute" if name == "attributes" else name
        names = [stem] if len(columns) == 1 else [f"{stem}_{position}" for position in range(len(columns))]
        return [
            cells.mask(as_text(cells).isin(["-1", "-1.0"])).rename(title)
            for cells, title in zip(columns, names, strict=True)
        ]

    def _columns(self, name: str) -> list[pd.Series]:
        if self._frame is not None and name in self._frame and not is_nested(self._frame[name]):
            return [self._frame[name]]
        array, rows = self._array(name), len(self.vectors.values)
        if array.ndim not in (1, 2) or len(array) != rows or array.dtype.kind not in "biufSU":
            raise UserError(
                f"{name!r} is {array.dtype} of shape {array.shape}, and the features have {rows:,} rows.",
                "Save arrays of numbers or text, all of the same length.",
            )
        if array.dtype.kind == "S":
            array = np.char.decode(array, errors="replace")
        plain = np.float32 if array.dtype == np.float16 else array.dtype.newbyteorder("=")
        return [pd.Series(column.astype(plain)) for column in array.reshape(rows, -1).T]

    def _array(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise unknown("array", name, self.names)
        if self._frame is not None:
            return _matrix(self._frame[name])
        with reading(self.path, f"Save {name!r} again with numpy.savez, as numbers or as text (dtype str)."):
            return _npz_array(self.path, f"{name}.npy")


def load_features(path: Path, label_noise: float, seed: int) -> Data:
    file = FeatureFile(Path(path).expanduser().absolute())
    attributes, vectors = file.attribute_names(), file.vectors
    split = read_split(file.column("split")) if file.find("split") else None
    rows, notes = training_rows(
        file.annotations(None, attributes), split, lambda: duplicate_keys(vectors), seed
    )
    width = vectors.values.shape[1]
    notes = [f"{len(rows):,} rows of {width:,} features.", *notes]
    if unused := [name for name in file.names if name not in {*ANNOTATIONS, *attributes, file.source}]:
        notes += [
            f"Not read: {listed(unused)}. Splits are read from 'split', and attributes from 'attributes'."
        ]
    data = Data(rows, vectors, [file.path], notes, make_schema("vectors", None, attributes, width=width))
    return with_label_noise(data, label_noise, seed)


def _npz_array(path: Path, member: str) -> np.ndarray:
    """Memory-maps an uncompressed member, which numpy would read whole."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
            info = archive.getinfo(member)
            if info.compress_type == zipfile.ZIP_STORED and np.lib.format.read_magic(stream) == (1, 0):
                shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
                if (
                    dtype.kind == "f"
                    and np.prod(shape) * dtype.itemsize == info.file_size - stream.tell() > 0
                ):
                    start = _member_start(path, info) + stream.tell()
                    while stream.read(2**20):  # reading to the end checks the checksum
                        pass
                    return np.memmap(path, dtype, "r", start, shape, "F" if fortran else "C")
            stream.seek(0)
            return np.lib.format.read_array(stream, allow_pickle=False)
    except (zipfile.BadZipFile, zlib.error, KeyError, MemoryError) as error:
        raise ValueError(f"{member} is damaged or too large ({error})") from error


def _member_start(path: Path, info: zipfile.ZipInfo) -> int:
    """A member's bytes follow a header of 30 bytes, whose last four give the length of two more fields."""
    with path.open("rb") as file:
        file.seek(info.header_offset + 26)
        return info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))


def _embedding_column(frame: pd.DataFrame) -> str:
    lists = [name for name in frame.columns if is_nested(frame[name]) and not name.startswith("attribute")]
    found = [name for name in lists if name in ("features", "embedding", "embeddings")] or lists
    if len(found) != 1:
        raise UserError(
            f"The file has {len(found)} columns of lists, and needs one: the embeddings.",
            "Name it 'features'. A table of plain columns goes to `brdro-pipe extract --data`.",
        )
    return found[0]


def _matrix(cells: pd.Series) -> np.ndarray:
    lists = pa.table({"lists": cells})["lists"].combine_chunks()
    is_list = isinstance(lists, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)
    lengths = lists.value_lengths().fill_null(-1).to_numpy() if is_list else np.array([-1])
    if lengths.min() < 0 or lengths.min() != lengths.max():
        raise UserError(
            f"The lists in {cells.name!r} are missing or differ in length.", "Give every row the same number."
        )
    values = lists.flatten().to_numpy(zero_copy_only=False)
    if values.dtype == object:
        values = pd.Series(values).fillna("").to_numpy(str)
    return values.reshape(len(lists), lengths[0])


def _checked(features: np.ndarray, path: Path) -> np.ndarray:
    if features.ndim != 2 or not features.size or features.dtype.kind not in "biuf":
        raise UserError(
            f"The features in {path} are {features.dtype} of shape {features.shape}.",
            "Save real numbers of shape [rows, features].",
        )
    if features.dtype not in (np.float16, np.float32, np.float64):
        features = features.astype(np.float32)
    step = max(1, BLOCK_VALUES // features.shape[1])
    for start in range(0, len(features), step):
        with np.errstate(over="ignore"):
            finite = np.isfinite(features[start : start + step].astype(np.float32, copy=False)).all(axis=1)
        if not finite.all():
            raise UserError(
                f"Row {start + finite.argmin():,} (from 0) of the features in {path} holds NaN, infinity "
                "or a number too large for float32.",
                "Recompute such rows, or remove them.",
            )
    return features
