"""What a work folder holds, and freeing its space."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from brdro_pipe.cache.workdir import Record
from brdro_pipe.graph import DEFAULT_WORKDIR, SOURCES, Graph, Reply, timed
from brdro_pipe.stages.progress import say

USELESS = ("stale", "damaged", "unfinished")


@timed
def status(*, workdir: Path | str = DEFAULT_WORKDIR) -> Reply:
    """Each result's state and size, oldest first, and the stages that the newest extraction still lacks."""
    graph = Graph(workdir)
    entries = _entries(graph)
    sources = [entry for entry in entries if entry["stage"] in SOURCES and entry["state"] == "done"]
    done = {
        e["stage"] for e in entries if sources and e["source"] == sources[-1]["id"] and e["state"] == "done"
    }
    wanted = ["adversary"] if "import" in done else ["extract", "adversary", "retrain"]
    return {
        "workdir": str(graph.path),
        "results": entries,
        "missing": [stage for stage in wanted if stage not in done],
        "bytes": sum(entry["bytes"] for entry in entries),
    }


@timed
def clean(
    ids: Sequence[str] = (),
    *,
    workdir: Path | str = DEFAULT_WORKDIR,
    everything: bool = False,
    remove: bool = False,
) -> Reply:
    """Lists what would go, and with `remove` removes it: stale, damaged and unfinished results by default.

    The results that rest on a removed one go with it. What a process is making stays.
    """
    graph = Graph(workdir)
    entries = _entries(graph)
    chosen = {id if id in graph.unreadable else graph.record(id).id for id in ids}
    chosen = chosen or {entry["id"] for entry in entries if everything or entry["state"] in USELESS}
    busy = {
        id for entry in entries if entry["state"] == "running" for id in [entry["id"], *entry["upstream"]]
    }
    for id in sorted(chosen & busy):
        say(f"{id} is in use by a running command, and stays.")
    chosen -= busy
    doomed = [entry for entry in entries if chosen & {entry["id"], entry["source"]}]
    for entry in sorted(doomed, key=lambda entry: not entry["upstream"]) if remove else []:
        with graph.lock(entry["id"], lambda: say("Waiting for another process to finish.")):
            graph.remove(entry["id"])
    return {"removed": remove, "results": doomed, "bytes": sum(entry["bytes"] for entry in doomed)}


def _entries(graph: Graph) -> list[dict[str, Any]]:
    records = graph.records()
    stale = {r.id for r in records if r.output and graph.is_outdated(r)}
    known = {record.id for record in records}
    entries = []
    for record in records:
        damaged, output = graph.damaged(record), record.output or {}
        if record.output is None:
            state = "running" if graph.is_locked(record.id) else "unfinished"
        else:
            state = "stale" if stale & {record.id, *record.upstream} or record.source not in known else "done"
        entries.append(
            _entry(graph, record.id, "damaged" if damaged else state, damaged, record)
            | {
                "method": output.get("method"),
                "val_worst_group": (output.get("val") or {}).get("worst_group"),
            }
        )
    return entries + [_entry(graph, id, "damaged", [path]) for id, path in graph.unreadable.items()]


def _entry(
    graph: Graph, id: str, state: str, damaged: list[Path], record: Record | None = None
) -> dict[str, Any]:
    return {
        "id": id,
        "stage": id.split("-")[0],
        "state": state,
        "source": record.source if record else id,
        "upstream": record.upstream if record else [],
        "command": record.command if record else None,
        "damaged": [str(path) for path in damaged],
        "bytes": graph.size(id),
    }
