"""The only file that touches wilds: it builds a wilds data set offline, on today's pandas."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from PIL import Image

from brdro_pipe.cache.rows import Grouping, Rows
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.locate import Layout, locate
from brdro_pipe.stages.data.schema import make_schema
from brdro_pipe.stages.data.types import Data, Images, Inputs, Texts, row_numbers

SPLITS = ["train", "val", "test", "id_val", "id_test"]


@dataclass(frozen=True)
class WildsSet:
    dataset: Any  # wilds' own object
    folder: Path
    layout: Layout

    def image_data(self, paths: Sequence[str], **description: Any) -> Data:
        """`paths` are relative to the folder, one for each of wilds' rows."""
        rows = self._rows(paths, **description)
        sources = [self.folder / name for name in rows.ids.tolist()]
        return self._data(rows, Images(sources, upright=False), sources, kind="image", image=None)

    def text_data(self, texts: Sequence[str], column: str, **description: Any) -> Data:
        rows = self._rows(row_numbers(len(texts)), **description)
        return self._data(
            rows, Texts([[texts[int(row)] for row in rows.ids]]), [], kind="text", text=[column]
        )

    def _data(self, rows: Rows, inputs: Inputs, files: list[Path], **reads: Any) -> Data:
        tables = [self.folder / name for name in self.layout.tables]
        schema = make_schema(
            label="label", attributes=rows.grouping.scored or list(rows.attribute_values), **reads
        )
        return Data(
            rows, inputs, tables + files, [f"Read from {self.folder}, with its official splits."], schema
        )

    def _rows(
        self,
        ids: Sequence[str] | np.ndarray,
        classes: list[str],
        attributes: dict[str, list[str]],
        grouping: Grouping,
    ) -> Rows:
        """The rows that are in a split. `attributes` names wilds' metadata fields and their values."""
        dataset = self.dataset
        split_names = [name for name in SPLITS if name in dataset.split_dict]
        theirs, split = np.asarray(dataset.split_array).astype(int), np.full(len(dataset), -1, np.int8)
        for ours, name in enumerate(split_names):
            split[theirs == dataset.split_dict[name]] = ours
        kept = split >= 0
        columns = [dataset.metadata_fields.index(name) for name in attributes]
        return Rows(
            ids=np.asarray(ids, str)[kept],
            labels=dataset.y_array.numpy()[kept],
            split=split[kept],
            attributes=dataset.metadata_array.numpy()[kept][:, columns].astype(np.int32),
            class_names=classes,
            attribute_values=attributes,
            split_names=split_names,
            grouping=grouping,
        )


def wilds_module(name: str) -> ModuleType:
    """Imports `wilds.datasets.NAME_dataset` without wilds' side effects."""
    # wilds asks online for a newer release, in a thread, unless this import fails.
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]
    # Its FMoW module lifts Pillow's size limit for the whole process.
    with patch.object(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS):
        return import_module(f"wilds.datasets.{name}_dataset")


def open_wilds(name: str, class_name: str, layout: Layout, settings: DataSettings) -> WildsSet:
    module = wilds_module(name)
    original = getattr(module, class_name)
    url = original._versions_dict[max(original._versions_dict)]["download_url"]
    folder = locate(settings, layout, {"./": url}, "https://wilds.stanford.edu/downloads")
    # wilds would create the root, insist on its own folder name and a release file, and download.
    located = type(class_name, (original,), {"initialize_data_dir": lambda *_: str(folder)})
    # Only that module sees the stand-in, so a user's own pandas calls are left alone.
    mended = SimpleNamespace(read_csv=_read_csv, to_datetime=partial(pd.to_datetime, format="ISO8601"))
    try:
        with patch.object(module, "pd", mended), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return WildsSet(located(), folder, layout)
    except (LookupError, ValueError, TypeError, AssertionError) as error:
        raise UserError(
            f"{' or '.join(layout.tables)} in {folder} is not as {name} publishes it ({error!r}).",
            "Check --dataset and --root, or fetch the data again.",
        ) from error


def _read_csv(path: str, **options: Any) -> pd.DataFrame:
    """Reads as the pandas of wilds' day did: writable arrays, and text columns that accept numbers."""
    header = pd.read_csv(path, nrows=0).columns
    # A comment such as "NA", or an empty one, is text.
    missing = {column: [""] for column in header if column != "comment_text"}
    frame = pd.read_csv(path, low_memory=False, keep_default_na=False, na_values=missing, **options)
    return frame.astype(dict.fromkeys(frame.select_dtypes("str").columns, object))
