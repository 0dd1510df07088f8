"""Puts the report together: one HTML file with no script, which asks the network for nothing."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from brdro_pipe.cache.atomic import write_bytes
from brdro_pipe.stages.evaluation import wording
from brdro_pipe.stages.job import Output
from brdro_pipe.stages.report import charts, findings, scores
from brdro_pipe.stages.report.evidence import Evidence, output_of
from brdro_pipe.stages.report.gallery import Gallery

MOST_PORTRAITS = 6


def write_report(evidence: Evidence, target: Path) -> Output:
    content = _content(evidence)
    # File names may hold bytes that are no text.
    page = _templates().get_template("page.html").render(content).encode(errors="backslashreplace")
    write_bytes(target, page)
    return {"finding": content["finding"], "bytes": len(page), "notes": content["lacks"]}


def _content(evidence: Evidence) -> dict[str, Any]:
    classes, doubts = findings.parted_classes(evidence), findings.doubts(evidence)
    gallery = Gallery(evidence, classes[:MOST_PORTRAITS], doubts)
    mislabelled, only_hard = gallery.doubted_and_hard(doubts)
    made = sorted([evidence.source, *evidence.results], key=lambda record: record.started)
    return {
        "data_name": scores.data_name(evidence.source),
        "rows": evidence.snapshot.rows,
        "source": evidence.source,
        "model": evidence.model,
        "adversary": evidence.adversary,
        "swept": evidence.swept,
        "split": {"test": "test", "val": "validation"}[evidence.split],
        "scored_rows": evidence.plain[evidence.split]["n"],
        "unit": scores.unit_of(evidence),
        "finding": scores.finding(evidence),
        "headlines": scores.headlines(evidence),
        "steady": scores.steady_worst(evidence),
        "groups": scores.by_group(evidence),
        "methods": scores.methods(evidence),
        "portraits": [gallery.portrait(parted) for parted in classes[:MOST_PORTRAITS]],
        "other_classes": classes[MOST_PORTRAITS:],
        "lacks": [f"{gallery.lack} Rows are shown by id alone."] if gallery.lack else [],
        "doubts": doubts,
        "mislabelled": mislabelled,
        "only_hard": only_hard,
        "search_charts": charts.search_charts(evidence),
        "training_charts": charts.training_charts(evidence),
        "commands": list(dict.fromkeys(record.command for record in made)),
        "data_notes": output_of(evidence.source).get("data_notes", []),
    }


def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(percent=wording.percent, count="{:,}".format, short=scores.shortened)
    templates.globals.update(
        wording=wording,
        steady_rows=wording.STEADY_ROWS,
        colours=charts.COLOURS,
        method_name=scores.method_name,
        knew_all_groups=charts.knew_all_groups,
    )
    return templates
