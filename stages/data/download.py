"""Fetches a published data set. Its folder appears whole or not at all."""

import gzip
import http.client
import shutil
import tarfile
import urllib.request
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from brdro_pipe.cache.atomic import PARTIAL
from brdro_pipe.configs.errors import UserError
from brdro_pipe.stages.progress import progress_bar

TIMEOUT_SECONDS = 120
BLOCK_BYTES = 2**20


def download(urls: dict[str, str], folder: Path, needed: list[str]) -> None:
    """`urls` gives each address by its place in `folder`. A place that ends in `/` takes a tar archive."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    aside = folder.with_name(f".{folder.name}{PARTIAL}")
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if _holds(folder, needed):  # another process has just fetched it
            return
        if folder.exists() and any(folder.iterdir()):
            raise UserError(
                f"{folder} holds files, but not the whole data set.", "Move it away, then download."
            )
        shutil.rmtree(aside, ignore_errors=True)  # left by a killed download
        try:
            for place, url in urls.items():
                _fetch(url, aside / place, unpack=place.endswith("/"))
            if not _holds(aside, needed):
                raise UserError(
                    f"The download lacks {' or '.join(needed)}.", "Fetch it by hand, and use --root."
                )
            aside.replace(folder)
        finally:
            shutil.rmtree(aside, ignore_errors=True)


def _holds(folder: Path, names: list[str]) -> bool:
    return all((folder / name).is_file() for name in names)


def _fetch(url: str, target: Path, unpack: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with (
            urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
            progress_bar("Downloading") as show,
        ):
            stream = _Counted(response, show)
            if unpack:
                _unpack(stream, target)
            else:
                with target.open("wb") as file:
                    shutil.copyfileobj(stream, file)
    except (OSError, EOFError, zlib.error, tarfile.TarError, http.client.HTTPException) as error:
        raise UserError(
            f"The download from {url} failed: {error}. Nothing of it is kept.",
            "Try again, or fetch the data by hand and use --root.",
        ) from error


def _unpack(stream: Any, folder: Path) -> None:
    """Unpacks while it downloads, so the archive needs no room of its own."""
    with gzip.open(stream) as unzipped:
        with tarfile.open(fileobj=unzipped, mode="r|") as archive:
            archive.extractall(folder, filter="data")
        while unzipped.read(BLOCK_BYTES):  # tar stops short of gzip's checksum
            pass


class _Counted:
    """Shows progress, and fails if the response ends early: urllib would just stop."""

    def __init__(self, response: http.client.HTTPResponse, show: Callable[[int, Any], None]) -> None:
        self._response, self._show, self._total, self._done = response, show, response.length, 0

    def read(self, size: int = BLOCK_BYTES) -> bytes:
        block = self._response.read(size)
        self._done += len(block)
        self._show(self._done, self._total)
        if size and not block and self._done < (self._total or 0):
            raise EOFError(f"it stopped after {self._done:,} of {self._total:,} bytes")
        return block
