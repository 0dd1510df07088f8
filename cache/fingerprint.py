"""Short names for settings and for the content of files."""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from brdro_pipe.cache.atomic import write_json
from brdro_pipe.cache.listing import decisive_files

# File times are coarse: a file this fresh could change again and keep its times.
SETTLED_NANOSECONDS = 2_000_000_000
MISSING = "missing"


def fingerprint(*parts: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True, default=str).encode())


def digest_buffers(buffers: Iterable[Any]) -> str:
    state = xxhash.xxh3_128()
    for buffer in buffers:
        state.update(buffer)
    return state.hexdigest()


class Digests:
    """Digests of files' content. One is read again only when its size, inode or times have changed."""

    def __init__(self, memo: Path) -> None:
        self._memo = memo
        self._known: dict[str, list[Any]] = {}
        with suppress(FileNotFoundError, ValueError):  # a lost memo only costs time
            self._known = json.loads(memo.read_bytes())

    def of(self, paths: Iterable[Path | str]) -> list[str]:
        """A digest for each file or folder, or MISSING."""
        self._learnt = False
        digests = [self._of_path(str(path)) for path in paths]
        if self._learnt and self._memo.parent.is_dir():
            with suppress(OSError):  # a full or read-only work folder can still be read
                write_json(self._memo, self._known)
        return digests

    def _of_path(self, path: str) -> str:
        if os.path.isdir(path):  # noqa: PTH112 (pathlib takes longer than the system call)
            return fingerprint([(name[len(path) :], self._of_file(name)) for name in decisive_files(path)])
        return self._of_file(path)

    def _of_file(self, path: str) -> str:
        try:
            status = os.stat(path)  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            return MISSING
        signature = [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
        known = self._known.get(path)
        if known and known[:-1] == signature:
            return known[-1]
        settled = time.time_ns() - status.st_ctime_ns > SETTLED_NANOSECONDS
        with Path(path).open("rb", buffering=0) as file:
            digest = digest_buffers(iter(lambda: file.read(2**20), b""))
        if settled:
            self._known[path], self._learnt = [*signature, digest], True
        return digest
