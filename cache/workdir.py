"""The work folder: one subfolder a result, finished once its record is in place."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from brdro_pipe.cache.atomic import PARTIAL, write_json
from brdro_pipe.cache.fingerprint import MISSING, Digests, fingerprint
from brdro_pipe.cache.formats import FORMAT_VERSION, check_format
from brdro_pipe.cache.layout import BACKBONE, CHECKPOINT
from brdro_pipe.cache.listing import WORKDIR_MARK
from brdro_pipe.configs.errors import UserError, unknown

RECORD, STARTED, INPUTS, USED = "result.json", "started.json", "inputs.json", "used.json"
RESULT_NAME = re.compile(r"(extract|import|adversary|head|retrain)-[0-9a-f]{12}")
# Every name that a stage writes in a result's folder. Anything else there is the user's.
OWN_FILE = re.compile(
    r"(result|started|inputs|used|network|schema|trials|history)\.json|checkpoint\.pt|model\.h5|network\.safetensors"
    rf"|epoch-\d+\.(h5|safetensors)|backbone/[^/]+|\..*{PARTIAL}"
)


@dataclass
class Record:
    id: str
    request: str  # the fingerprint of the settings and upstream results; `id` adds the input files' content
    settings: dict[str, Any]
    command: str
    upstream: list[str]  # the extraction first
    reads: dict[str, str]  # the digest of each upstream file that was read, by its path in the work folder
    started: float
    output: dict[str, Any] | None = None  # what the command prints; None until finished
    files: dict[str, str] = field(default_factory=dict)  # the digest of each file written
    format_version: int = FORMAT_VERSION

    @property
    def stage(self) -> str:
        return self.id.split("-")[0]

    @property
    def source(self) -> str:
        """The extraction that this result rests on."""
        return self.upstream[0] if self.upstream else self.id


class Workdir:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().resolve()
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"The work folder {path} is a file.", "Give --workdir a folder.")
        self.unreadable: dict[str, Path] = {}  # records that `records` had to pass over, by id

    @cached_property
    def digests(self) -> Digests:
        return Digests(self.path / WORKDIR_MARK / "digests.json")

    def folder(self, id: str) -> Path:
        return self.path / id

    def records(self, *stages: str) -> list[Record]:
        """Finished and unfinished results, the most recently made or repeated last."""
        ids = [path.name for path in self.path.glob("*-*") if RESULT_NAME.fullmatch(path.name)]
        read = (self.find(id) for id in ids if not stages or id.split("-")[0] in stages)
        return sorted((record for record in read if record), key=self._last_used)

    def record(self, id: str, *stages: str) -> Record:
        """The result with that id, or with the only id that starts so."""
        records = self.records(*stages)
        matches = [record for record in records if id and record.id.startswith(id)]
        if len(matches) > 1:
            ids = ", ".join(record.id for record in matches)
            raise UserError(f"Several results start with {id!r}: {ids}.", "Give more of the id.")
        if not matches:
            raise unknown("result", id, [record.id for record in records])
        return matches[0]

    def damaged(self, record: Record) -> list[Path]:
        """Those of a result's files that are no longer as they were written."""
        names = list(record.files)
        paths = [self.folder(record.id) / name for name in names]
        now = self.digests.of(paths)
        return [
            path for path, name, digest in zip(paths, names, now, strict=True) if digest != record.files[name]
        ]

    def inputs_state(self, record: Record) -> str:
        """Whether the files that a result was made from are `unchanged`, `changed` or `missing`."""
        try:
            now = self.inputs_that_differ(record).values()
        except (FileNotFoundError, ValueError):
            return MISSING
        return "changed" if set(now) - {MISSING} else MISSING if now else "unchanged"

    def inputs_that_differ(self, record: Record) -> dict[str, str]:
        """The present digest, or MISSING, of each input file that is no longer as it was."""
        before = self.inputs(record)
        now = zip(before, self.digests.of(before), strict=True)
        return {path: digest for path, digest in now if digest == MISSING or digest != before[path]}

    def inputs(self, record: Record) -> dict[str, str]:
        """The digest of each of the user's files that a result was made from, by path."""
        return json.loads((self.folder(record.id) / INPUTS).read_bytes())

    @contextmanager
    def lock(self, id: str, on_wait: Callable[[], None]) -> Iterator[None]:
        """Holds a result for this process. The system frees the lock when its holder dies."""
        from filelock import FileLock, Timeout

        (self.path / WORKDIR_MARK).mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / WORKDIR_MARK / f"{id}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            on_wait()
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def is_locked(self, id: str) -> bool:
        from filelock import FileLock, Timeout

        try:
            with FileLock(self.path / WORKDIR_MARK / f"{id}.lock", timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only work folder can still be listed
            return False

    def start(self, record: Record, inputs: dict[str, str]) -> None:
        """Call under the lock. Keeps what a killed run finished, and drops what it left half written."""
        folder, earlier = self.folder(record.id), self.find(record.id)
        # Without its record, nothing shows that a once finished result's files are whole.
        spoilt = self.damaged(earlier) if earlier else self.own_files(record.id)
        for path in self.own_files(record.id):
            if path.name.endswith(PARTIAL) or (path in spoilt and path.name != RECORD):
                path.unlink()
        (folder / RECORD).unlink(missing_ok=True)
        self.note_inputs(record.id, inputs)
        write_json(folder / STARTED, asdict(record))

    def note_inputs(self, id: str, inputs: dict[str, str]) -> None:
        write_json(self.folder(id) / INPUTS, inputs)

    def finish(self, record: Record) -> None:
        folder = self.folder(record.id)
        written = [
            path for path in self.own_files(record.id) if path.name not in (STARTED, INPUTS, USED, CHECKPOINT)
        ]
        names = [path.relative_to(folder).as_posix() for path in written]
        record.files = dict(zip(names, self.digests.of(written), strict=True))
        write_json(folder / RECORD, asdict(record) | {"checksum": fingerprint(asdict(record))})
        self.touch(record)

    def touch(self, record: Record) -> None:
        """Makes a result the newest. The time is the file's content, so that it survives a copy."""
        write_json(self.folder(record.id) / USED, time.time())
        for name in (STARTED, CHECKPOINT):  # also after a kill in the moment of finishing
            (self.folder(record.id) / name).unlink(missing_ok=True)

    def remembered(self, question: str, answer: Callable[[], str]) -> str:
        path = self.path / WORKDIR_MARK / f"{question}.json"
        with suppress(FileNotFoundError, ValueError):
            return json.loads(path.read_bytes())
        given = answer()
        with suppress(OSError):  # a full or read-only work folder can still be read
            write_json(path, given)
        return given

    def own_files(self, id: str) -> list[Path]:
        folder = self.folder(id)
        files = (path for path in sorted(folder.rglob("*")) if path.is_file())
        return [path for path in files if OWN_FILE.fullmatch(path.relative_to(folder).as_posix())]

    def size(self, id: str) -> int:
        total = 0
        for path in self.own_files(id):
            with suppress(FileNotFoundError):  # a running stage renames its files
                total += path.stat().st_size
        return total

    def remove(self, id: str) -> None:
        """Call under the lock. The record goes first, so that half a result never counts as finished."""
        for path in sorted(self.own_files(id), key=lambda path: path.name != RECORD):
            path.unlink()
        for folder in (self.folder(id) / BACKBONE, self.folder(id)):
            with suppress(OSError):  # it stays if it holds the user's files
                folder.rmdir()

    def find(self, id: str) -> Record | None:
        # The record is looked for twice, since another process may finish between the first two looks.
        for path in (self.folder(id) / name for name in (RECORD, STARTED, RECORD)):
            try:
                content = json.loads(path.read_bytes())
                check_format(content["format_version"], path)
                checksum = content.pop("checksum", None)
                if path.name == STARTED or checksum == fingerprint(content):
                    return Record(**content)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except UserError:
                raise
            except (ValueError, KeyError, TypeError):
                pass
            self.unreadable[id] = path
            break
        return None

    def _last_used(self, record: Record) -> float:
        try:
            return float((self.folder(record.id) / USED).read_bytes())
        except (FileNotFoundError, ValueError):
            return record.started
