"""The charts of trials and epochs. None holds a user's text: charts that name groups are plain HTML."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from brdro_pipe.cache.workdir import Record
from brdro_pipe.stages.report.evidence import Evidence, output_of
from brdro_pipe.stages.report.gallery import data_url

COLOURS = {"ink": "#1c2430", "muted": "#5d6877", "rule": "#e3e6ea", "plain": "#8b95a3", "repaired": "#1766c2"}
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",  # the same results give the same page
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": COLOURS["plain"],
    "axes.labelcolor": COLOURS["muted"],
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": COLOURS["rule"],
    "xtick.color": COLOURS["muted"],
    "ytick.color": COLOURS["muted"],
    "ytick.left": False,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.columnspacing": 1,
    "legend.handlelength": 1.3,
    "legend.handletextpad": 0.4,
}
MEASURES = {"worst_group": ("worst", COLOURS["repaired"]), "average": ("average", COLOURS["ink"])}
BANDS = {"beta": 100, "bits": 6}
Entries = list[dict[str, Any]]


@dataclass(frozen=True)
class Chart:
    title: str
    image: str  # a data URL


def search_charts(evidence: Evidence) -> list[Chart]:
    if (swept := evidence.swept) is None:
        return []
    # A narrow adversary's bitrate is not set by β.
    trials = [trial for trial in evidence.trials(swept) if not trial.get("components")]
    charts = [
        _chart(f"Accuracy against {title}", partial(_against, key=key, label=label, trials=trials))
        for key, title, label in (("beta", "β", "β, the price of a bit"), ("bits", "bitrate", "bits"))
        if all(key in trial for trial in trials)
    ]
    return [*charts, _chart("Worst against average", partial(_trade_off, evidence=evidence, swept=swept))]


def training_charts(evidence: Evidence) -> list[Chart]:
    first, charts = output_of(evidence.source), []
    retrained = [record for record in evidence.results if record.stage == "retrain"]
    last = evidence.model if evidence.model in retrained else next(reversed(retrained), None)
    histories = {"plain": first.get("history"), "retrained": output_of(last)["history"] if last else None}
    if any(histories.values()):
        charts.append(_chart("Training loss", partial(_losses, histories=histories)))
    if histories["plain"]:
        epochs = [
            {"epoch": dump["epoch"]} | {f"val_{key}": dump["val"][key] for key in MEASURES}
            for dump in first["snapshots"]
        ]
        charts.append(
            _chart("Plain training", partial(_epochs, epochs=epochs, kept=evidence.plain["snapshot"]))
        )
    if last:
        result = output_of(last)
        charts.append(
            _chart("Retraining", partial(_epochs, epochs=result["history"], kept=result["params"]["epoch"]))
        )
    return charts


def knew_all_groups(record: Record) -> bool:
    """Whether its trials' worst group is the one that the rest of the page reports."""
    rule = record.settings["selection"]
    attributed = output_of(record)["val"]["grouped_by"] == "attribute"
    return attributed and rule["select"] != "no-groups" and rule["group_fraction"] == 1


def _chart(title: str, draw: Callable[[Axes], None]) -> Chart:
    with matplotlib.style.context(["default", STYLE]):
        figure, file = Figure(figsize=(3.5, 2.7)), io.BytesIO()
        # Fixed margins: fitting them would draw everything twice.
        axes = figure.add_axes((0.16, 0.17, 0.81, 0.72))
        axes.locator_params(nbins=5)
        draw(axes)
        figure.legend(loc="upper center", ncols=4, borderaxespad=0)
        figure.savefig(
            file, format="svg", dpi=200, transparent=True, metadata={"Date": None, "Creator": None}
        )
    return Chart(title, data_url("svg+xml", file.getvalue()))


def _against(axes: Axes, key: str, label: str, trials: Entries) -> None:
    """Trials faintly, and a line through the best at each value, or in each band of close values."""
    places = [trial[key] for trial in trials]
    is_wide = min(places) > 0 and max(places) > 10 * min(places)
    edges = (np.geomspace if is_wide else np.linspace)(min(places), max(places), BANDS[key] + 1)[1:-1]
    ranked = sorted(trials, key=lambda trial: trial["score"])
    leaders = {int(edges.searchsorted(trial[key])): trial for trial in ranked}
    best = [leaders[band] for band in sorted(leaders)]
    for measure, (name, colour) in MEASURES.items():
        _dots(axes, places, _percents(trials, measure), colour, 0.15)
        axes.plot([trial[key] for trial in best], _percents(best, measure), "o-", color=colour, label=name)
    # Failed trials would flatten the lines. The next chart shows them all.
    lowest = max(min(_percents(trials, "worst_group")), min(_percents(best, "worst_group")) - 12)
    axes.set_ylim(lowest - 1, max(_percents(trials, "average")) + 1)
    if is_wide:
        axes.set_xscale("log")
        steps = (1, 3) if max(places) < 300 * min(places) else (1,)
        axes.xaxis.set(major_locator=LogLocator(subs=steps, numticks=6), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.set(xlabel=label, ylabel="validation accuracy, %")


def _trade_off(axes: Axes, evidence: Evidence, swept: Record) -> None:
    # Without attributes each method's worst group is one of its own finding, and no other's can join it.
    rivals = [each for each in evidence.results if each is not swept and knew_all_groups(each)]
    others = [trial for each in rivals for trial in evidence.trials(each)] if knew_all_groups(swept) else []
    own = output_of(swept)["method"], evidence.trials(swept), "repaired"
    for name, trials, colour in (("others", others, "plain"), own):
        if trials:
            places = _percents(trials, "average"), _percents(trials, "worst_group")
            _dots(axes, *places, COLOURS[colour], 0.45, name)
    if knew_all_groups(swept):
        for name, result, marker in (("plain", evidence.plain, "X"), ("selected", output_of(swept), "o")):
            place = 100 * result["val"]["average"], 100 * result["val"]["worst_group"]
            axes.plot(*place, marker, color=COLOURS["ink"], markeredgecolor="white", markersize=8, label=name)
    axes.set(xlabel="validation average, %", ylabel="validation worst, %")


def _losses(axes: Axes, histories: dict[str, Entries | None]) -> None:
    for (name, history), colour in zip(histories.items(), ("plain", "repaired"), strict=True):
        if history:
            places = ([entry[key] for entry in history] for key in ("epoch", "train_loss"))
            axes.plot(*places, "o-", color=COLOURS[colour], label=name)
    axes.set(xlabel="epoch", ylabel="loss", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _epochs(axes: Axes, epochs: Entries, kept: int) -> None:
    for measure, (name, colour) in MEASURES.items():
        axes.plot(
            [entry["epoch"] for entry in epochs], _percents(epochs, measure), "o-", color=colour, label=name
        )
    axes.axvline(kept, color=COLOURS["plain"], linestyle=":", label="epoch kept")
    axes.set(xlabel="epoch", ylabel="validation accuracy, %")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _dots(
    axes: Axes, x: list[float], y: list[float], colour: str, alpha: float, name: str | None = None
) -> None:
    # As pixels, so that the page does not grow with the number of trials.
    axes.plot(x, y, "o", color=colour, alpha=alpha, markeredgewidth=0, rasterized=True, label=name)


def _percents(entries: Entries, measure: str) -> list[float]:
    return [100 * entry[f"val_{measure}"] for entry in entries]
