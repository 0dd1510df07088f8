"""Finds finished results, and runs a stage only where there is none. Importing this loads no torch."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

from brdro_pipe.cache.fingerprint import MISSING, fingerprint
from brdro_pipe.cache.layout import MODEL, snapshot_epochs, snapshot_path
from brdro_pipe.cache.workdir import Record, Workdir
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.launch import is_leader
from brdro_pipe.configs.layers import validated
from brdro_pipe.configs.settings import Settings
from brdro_pipe.stages.job import Job
from brdro_pipe.stages.progress import say

DEFAULT_WORKDIR = "brdro-work"
SOURCES = ("extract", "import")
MODELS = ("adversary", "head", "retrain")
# Raise a stage's number when the same settings would give another result, so that none is reused.
REVISIONS = {"extract": 1, "import": 1, "adversary": 2, "head": 2, "retrain": 1}

Reply = dict[str, Any]  # what a command prints with --json
Parameters = ParamSpec("Parameters")
_command: ContextVar[str] = ContextVar("command", default="")


@contextmanager
def recorded_as(command: str) -> Iterator[None]:
    """Results made inside note the outermost command, as the way to make them again."""
    token = _command.set(_command.get() or command)
    try:
        yield
    finally:
        _command.reset(token)


def timed(function: Callable[Parameters, Reply]) -> Callable[Parameters, Reply]:
    """Adds `seconds` to a public function's reply, and records the call."""

    @wraps(function)
    def call(*arguments: Parameters.args, **options: Parameters.kwargs) -> Reply:
        shown = [*map(_literal, arguments), *(f"{name}={_literal(value)}" for name, value in options.items())]
        started = time.perf_counter()
        with recorded_as(f"brdro_pipe.{function.__name__}({', '.join(shown)})"):
            return function(*arguments, **options) | {"seconds": round(time.perf_counter() - started, 3)}

    return call


@dataclass(frozen=True)
class Made:
    record: Record
    cached: bool

    @property
    def result(self) -> dict[str, Any]:
        return result_of(self.record)


def result_of(record: Record) -> dict[str, Any]:
    return {"id": record.id, "source": record.source} | (record.output or {})


class Graph(Workdir):
    def make(
        self,
        stage: str,
        settings: dict[str, Any],
        prepare: Callable[[], Job],
        upstream: list[Record] | None = None,
        reads: list[Path] | None = None,
    ) -> Made:
        """The stage's result for these settings, from the files `reads` of the results `upstream`."""
        ids, read = [record.id for record in upstream or []], self.checked(upstream or [], reads or [])
        request = fingerprint(stage, REVISIONS[stage], settings, ids, read)
        # A result that reads no file of the user's is found by its id, however many others there are.
        direct = self.find(_id(stage, request, {}))
        for record in [direct] if direct else reversed(self.records(stage)):
            if (
                record.request == request
                and self._is_whole(record)
                and self.inputs_state(record) == "unchanged"
            ):
                try:
                    self.touch(record)
                except OSError as error:  # a full or read-only work folder can still be read
                    say(f"{record.id} could not be marked as the newest: {error.strerror}.")
                return Made(record, cached=True)
        job = prepare()
        inputs = dict(zip(map(str, job.inputs), self.digests.of(job.inputs), strict=True))
        id = _id(stage, request, inputs)
        record = Record(id, request, settings, _command.get(), ids, read, time.time())
        if job.shared and not is_leader():
            job.run(self.folder(id))
        with self.lock(id, lambda: say(f"Waiting for another process that is making {id}.")):
            earlier = self.find(id)
            # Processes that share a job must all run it, and the others are on their way by now.
            if earlier and self._is_whole(earlier) and not (job.shared and is_leader()):
                self.note_inputs(id, inputs)
                self.touch(earlier)
                return Made(earlier, cached=True)
            for path in self.damaged(earlier) if earlier else []:
                say(f"{path} is missing or damaged, and will be rebuilt.")
            self.start(record, inputs)
            record.output = job.run(self.folder(id))
            if self.inputs_state(record) == "changed":
                self.remove(id)
                raise UserError("An input file changed while it was in use.", "Repeat the command.")
            self.finish(record)
        return Made(record, cached=False)

    def source(self, id: str | None = None) -> Record:
        """The extraction with that id, or else the newest finished one."""
        if id:
            return self.record(id, *SOURCES)
        records = self.records(*SOURCES)
        self.refuse_unreadable(*SOURCES)
        usable = [record for record in records if record.output] or [r for r in records if self.epochs(r)]
        if not usable:
            raise UserError(
                f"{self.path} holds no features yet.",
                "Run `brdro-pipe extract` or `brdro-pipe import` first.",
            )
        if (state := self.inputs_state(usable[-1])) == "changed":
            first, *others = self.inputs_that_differ(usable[-1])
            more = f" and {len(others):,} more" if others else ""
            raise UserError(
                f"The data or weights that {usable[-1].id} was made from have changed: {first}{more}.",
                f"Repeat `{usable[-1].command}`, or name an old result of `status` by --from or --model.",
            )
        if state == MISSING:
            say(
                f"Some files that {usable[-1].id} was made from are gone; its cache is used as it stands. "
                "If they have moved, `extract` on their new place reuses the network."
            )
        if records[-1] is not usable[-1]:
            say(f"{records[-1].id} is newer, but unfinished; --from reads the snapshots that it has.")
        return usable[-1]

    def models(self, source: Record, *stages: str) -> list[Record]:
        """The finished results that rest on `source` as it is now, the newest last."""
        records = self.records(*(stages or MODELS))
        self.refuse_unreadable(*(stages or MODELS))
        return [r for r in records if r.output and r.source == source.id and not self.is_outdated(r)]

    def best_of(self, source: Record, models: list[Record]) -> Record:
        """The best by the last one's selection rule. The verdict is kept, to spare loading torch."""
        if len(models) == 1:
            return models[0]
        paths = [self.folder(record.id) / MODEL for record in models]
        snapshot = snapshot_path(self.folder(source.id), self.epochs(source)[-1])
        rule = {name: models[-1].settings[name] for name in ("seed", "selection")}

        def compare() -> str:
            from brdro_pipe.stages.saved import best_by_validation

            return models[best_by_validation(snapshot, paths, validated(Settings, rule))].id

        question = fingerprint(REVISIONS, rule, self.checked([source, *models], [snapshot, *paths]))
        best = self.remembered(question, compare)
        return next(record for record in models if record.id == best)

    def is_outdated(self, record: Record) -> bool:
        """Whether its input files have changed, or an upstream result was rebuilt otherwise."""
        for name, digest in record.reads.items():
            id, _, file = name.partition("/")
            upstream = self.find(id)
            if upstream and upstream.files.get(file, digest) != digest:
                return True
        return self.inputs_state(record) == "changed"

    def epochs(self, source: Record) -> list[int]:
        """Its snapshots: all that it should have once finished, and until then those that are written."""
        if source.output:
            return [snapshot["epoch"] for snapshot in source.output["snapshots"]]
        return snapshot_epochs(self.folder(source.id))

    def checked(self, records: list[Record], paths: list[Path]) -> dict[str, str]:
        """The digests of some of these results' files, once each is known to be as it was written."""
        names = [path.relative_to(self.path).as_posix() for path in paths]
        digests = dict(zip(names, self.digests.of(paths), strict=True))
        for record in records:
            for file, written in record.files.items():
                if digests.get(f"{record.id}/{file}", written) != written:
                    raise UserError(
                        f"{self.folder(record.id) / file} is missing, truncated or altered.",
                        f"Repeat `{record.command}` to rebuild it.",
                    )
        return digests

    def refuse_unreadable(self, *stages: str) -> None:
        """Passing over a damaged record could silently hand the user an older result."""
        for id, path in self.unreadable.items():
            if id.startswith(stages):
                raise UserError(
                    f"{path} is damaged.", "Repeat the command that made it, or run `brdro-pipe clean`."
                )

    def _is_whole(self, record: Record) -> bool:
        return record.output is not None and not self.damaged(record)


def _id(stage: str, request: str, inputs: dict[str, str]) -> str:
    return f"{stage}-{fingerprint(request, list(inputs.values()))[:12]}"


def _literal(value: object) -> str:
    plain = str(value) if isinstance(value, Path) else value
    return repr(plain) if len(repr(plain)) < 200 and "<" not in repr(plain) else "..."
