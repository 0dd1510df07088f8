"""Finds a published data set's folder, or says how to get it."""

import os
from dataclasses import dataclass
from pathlib import Path

from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import DataSettings


@dataclass(frozen=True)
class Layout:
    folders: list[str]  # the names that the folder is published under, the usual one first
    tables: list[str]  # the files that it must hold
    inputs: str = ""  # where its other files lie, as shown to the user


def root_of(settings: DataSettings) -> Path:
    return (settings.root or Path(os.environ.get("BRDRO_DATA") or "data")).expanduser().absolute()


def find_folder(root: Path, layout: Layout) -> Path | None:
    """The data set's folder, given that folder or its parent."""
    candidates = [*(root / name for name in layout.folders), root]
    return next((path for path in candidates if all((path / name).is_file() for name in layout.tables)), None)


def not_found(root: Path, layout: Layout, how_to_get: str) -> UserError:
    entries = "".join(f"\n    {entry}" for entry in [*layout.tables, layout.inputs] if entry)
    return UserError(
        f"The data set is not in {root}. Expected there:\n  {layout.folders[0]}/{entries}\n"
        "Point --root (or $BRDRO_DATA) at that folder or its parent.",
        how_to_get,
    )
