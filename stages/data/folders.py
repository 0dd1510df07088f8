"""A folder of class folders, with or without `train/`, `val/` and `test/` above them."""

from pathlib import Path

import numpy as np
import pandas as pd

from brdro_pipe.cache.listing import image_files
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.categories import fold
from brdro_pipe.stages.data.duplicates import duplicate_keys
from brdro_pipe.stages.data.labelling import SPLIT_WORDS, Annotations, listed, training_rows
from brdro_pipe.stages.data.schema import make_schema
from brdro_pipe.stages.data.types import Data, Images

LAYOUT = (
    "Lay it out as FOLDER/CLASS/image.jpg or FOLDER/train/CLASS/image.jpg, or list the images in a table."
)


def load_folder(folder: Path, settings: DataSettings, seed: int) -> Data:
    refuse_columns(
        folder, [*settings.attributes, *settings.text, *settings.exclude, settings.image, settings.split]
    )
    annotations, images, split, notes = read_class_folders(folder)
    rows, row_notes = training_rows(annotations, split, lambda: duplicate_keys(images), seed)
    return Data(rows, images, [folder], notes + row_notes, make_schema("image", None, [], image=None))


def refuse_columns(folder: Path, columns: list[str | None]) -> None:
    if named := [name for name in columns if name]:
        raise UserError(
            f"{folder} is a folder, so it has no column {listed(named)}.",
            "List the images in a table with their paths, labels and attributes, and give that table.",
        )


def images_in(folder: Path) -> tuple[np.ndarray, list[Path]]:
    """The images' ids, which are their paths within the folder, and their files."""
    folder = folder.absolute()
    paths = list(map(Path, image_files(str(folder))))
    if not paths:
        raise UserError(f"{folder} holds no images.", "Give a folder of images, or the path of a table.")
    return np.array(["/".join(path.parts[len(folder.parts) :]) for path in paths]), paths


def read_class_folders(folder: Path) -> tuple[Annotations, Images, np.ndarray | None, list[str]]:
    ids, paths = images_in(folder)
    parents = [name.split("/")[:-1] for name in ids.tolist()]
    tops = {parts[0] for parts in parents if parts}
    # A class may itself be called "train", as among vehicles: then it holds images and no folders.
    has_splits = any(fold(parts[0]) in SPLIT_WORDS for parts in parents if len(parts) > 1)
    if has_splits and (others := sorted(top for top in tops if fold(top) not in SPLIT_WORDS)):
        raise UserError(f"{folder} has {listed(others)} beside its split folders.", f"Move them. {LAYOUT}")
    if not has_splits and tops and all(fold(top) in SPLIT_WORDS for top in tops):
        raise UserError(f"{listed(sorted(tops))} in {folder} hold no class folders.", LAYOUT)
    depth = int(has_splits)
    kept = [row for row, parts in enumerate(parents) if len(parts) > depth]
    if not kept:
        raise UserError(f"The images in {folder} are in no class folder.", LAYOUT)
    loose = np.delete(ids, kept).tolist()
    notes = (
        [f"{len(loose):,} image(s) in no class folder are left out: {listed(loose, most=3)}."]
        if loose
        else []
    )
    below = {tuple(parts[depth : depth + 2]) for parts in parents if len(parts) > depth + 1}
    if len(inner := sorted({name for _, name in below})) < len(below):
        notes += [
            f"Several class folders hold the same folders: {listed(inner, most=3)}. Those are no classes."
        ]
    labels = pd.Series([_printable(parents[row][depth]) for row in kept], name="the class folders")
    split = np.array([SPLIT_WORDS[fold(parents[row][0])] for row in kept], np.int8) if has_splits else None
    return Annotations(ids[kept], labels, []), Images([paths[row] for row in kept]), split, notes


def _printable(name: str) -> str:
    """A folder's name may hold bytes that are not UTF-8."""
    return name.encode(errors="backslashreplace").decode()
