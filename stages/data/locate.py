"""Finds a published data set's folder, fetches it if asked, or says how to get it."""

from dataclasses import dataclass
from pathlib import Path

from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import DataSettings


@dataclass(frozen=True)
class Layout:
    folders: list[str]  # the names that the folder is published under, the usual one first
    tables: list[str]  # the files that it must hold
    inputs: str = ""  # where its other files lie, as shown to the user


def find_folder(settings: DataSettings, layout: Layout) -> Path | None:
    """The data set's folder, where the root is that folder or its parent."""
    assert settings.root is not None
    candidates = [*(settings.root / name for name in layout.folders), settings.root]
    return next((path for path in candidates if all((path / name).is_file() for name in layout.tables)), None)


def locate(settings: DataSettings, layout: Layout, urls: dict[str, str], source: str) -> Path:
    """`urls` is as `download` takes it. `source` tells the user where else the data is to be had."""
    if folder := find_folder(settings, layout):
        return folder
    root = settings.root
    assert root is not None
    if not settings.download:
        entries = "".join(f"\n    {entry}" for entry in [*layout.tables, layout.inputs] if entry)
        raise UserError(
            f"The data set is not in {root}. Expected there:\n  {layout.folders[0]}/{entries}\n"
            "Point --root (or $BRDRO_DATA) at that folder or its parent.",
            f"To get it, add --download, or see {source}.",
        )
    from brdro_pipe.stages.data.download import download

    folder = root if root.name in layout.folders else root / layout.folders[0]
    download(urls, folder, layout.tables)
    return folder
