"""Which files of a user's folder are read, and so decide a result."""

import os
from collections.abc import Iterator
from pathlib import Path

WORKDIR_MARK = ".brdro-locks"
# HEIC is listed so that such photographs are reported as unreadable, not passed over.
IMAGE_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "jpg jpeg jfif png webp bmp tif tiff gif ppm pgm pbm jp2 avif heic heif".split()  # noqa: SIM905
)
PARQUET = (".parquet", ".pq")
# No model depends on such files, and users save predictions and reports beside its weights.
OUTPUTS = (".csv", ".html")


def image_files(folder: str) -> list[str]:
    """At any depth, in name order."""
    return [path for path in _walk(folder) if path.lower().endswith(IMAGE_SUFFIXES)]


def decisive_files(folder: str) -> list[str]:
    """The files of a saved model or of a Parquet table in parts. Of any other folder, only the images."""
    if Path(folder, "config.json").exists() or folder.lower().endswith(PARQUET):
        return [path for path in _walk(folder) if not path.endswith(OUTPUTS)]
    return image_files(folder)


def _walk(folder: str, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Leaves out hidden files and work folders, and links that lead back up, which have no end."""
    trail = (*above, Path(folder).resolve())
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if not entry.is_dir():
            yield entry.path
        elif not Path(entry.path, WORKDIR_MARK).exists():
            place = Path(entry.path).resolve()
            if not any(passed.is_relative_to(place) for passed in trail):
                yield from _walk(entry.path, trail)
