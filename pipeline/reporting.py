"""Gathers a work folder's results for the report."""

from pathlib import Path

from brdro_pipe.applying import refuse_overwriting
from brdro_pipe.cache.layout import MODEL, SCHEMA, TRIALS, snapshot_path
from brdro_pipe.cache.workdir import Record
from brdro_pipe.configs.errors import UserError
from brdro_pipe.graph import DEFAULT_WORKDIR, Graph, Reply, result_of, timed
from brdro_pipe.loading import choose_model

PAGE_SUFFIXES = (".html", ".htm")


class _AsMade(Graph):
    """Results can be reported whatever has become of their data. The page checks the rows that it quotes."""

    def inputs_state(self, record: Record) -> str:
        return "unchanged"


@timed
def report(
    out: Path | str | None = None, *, workdir: Path | str = DEFAULT_WORKDIR, model: str | None = None
) -> Reply:
    """Writes one self-contained HTML page about a model; by default the one that `predict` takes."""
    graph = _AsMade(workdir)
    record = choose_model(graph, model)
    target = graph.path / "report.html" if out is None else Path(out).expanduser()
    _refuse_target(graph, record, target)

    from brdro_pipe.stages.report.evidence import Evidence
    from brdro_pipe.stages.report.page import write_report

    source = graph.source(record.source)
    evidence = Evidence(graph, source, record if record.upstream else None, graph.models(source))
    origin = graph.folder(source.id)
    files = [graph.folder(each.id) / name for each in evidence.results for name in (MODEL, TRIALS)]
    files += [snapshot_path(origin, evidence.plain["snapshot"]), origin / SCHEMA]
    graph.checked([source, *evidence.results], files)
    described = {"model": record.id, "method": result_of(record)["method"], "out": str(target)}
    return described | write_report(evidence, target.resolve())


def _refuse_target(graph: Graph, record: Record, target: Path) -> None:
    refuse_overwriting(graph, record, target)
    if target.exists() and target.resolve().suffix.lower() not in PAGE_SUFFIXES:
        raise UserError(f"{target} exists, and is not a page.", "Give --out a name that ends in .html.")
