"""Draws an experiment's table. Bars and whiskers are standard errors over seeds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from brdro_pipe.cache.atomic import replacing
from brdro_pipe.cache.rows import TRAIN
from brdro_pipe.cache.snapshot import Snapshot
from brdro_pipe.stages.experiments.measures import TOP_SHARE, boundary, top_membership
from brdro_pipe.stages.experiments.tables import ERROR, Row, column_names

STYLE: Any = {
    "text.parse_math": False,  # names are the user's text
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "legend.frameon": False,
}
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#999999"
COLOURS = (BLUE, ORANGE, GREEN, "#cc79a7", "#e69f00", "#56b4e9", "#000000", GREY)
MARKERS = "osD^vP"
LABEL_COLOURS = {"none": GREEN, "selection": BLUE, "validation": "#e69f00", "training": ORANGE}
MOST_GROUPS = 8
MOST_TICKS = 7
MOST_POINTS = 3000


@dataclass(frozen=True)
class Plane:
    """One run, to draw on the first two columns."""

    title: str
    snapshot: Snapshot  # the first seed's
    models: list[dict[str, np.ndarray]]  # each seed's stored arrays


def draw_bars(path: Path, title: str, table: list[Row], varied: list[str]) -> None:
    sets, names = _split(table, lambda row: row["data"]), list(_split(table, _namer(varied)))
    with _figure(path, title, 1, len(sets), 3.4, 1.3 + 0.24 * len(names), sharey=True) as (axes, legend):
        for ax, (data, rows) in zip(axes[0], sets.items(), strict=True):
            worst, average = _headlines(rows)
            for row in rows:
                place, used = names.index(_namer(varied)(row)), row["group labels"]
                mean, error = _percent([row], worst)
                bar = ax.barh(place, mean, xerr=error, color=LABEL_COLOURS.get(used, GREY))
                legend[f"group labels: {used}"] = bar
                [legend["average"]] = ax.plot(100 * row[average], place, "k|", markersize=9)
            ax.set(title=data, xlabel=f"{worst}, %", xlim=(0, 100), ylim=(len(names) - 0.4, -0.6))
            ax.set_yticks(range(len(names)), names)
            ax.grid(axis="x", alpha=0.3)


def draw_lines(path: Path, title: str, table: list[Row], varied: list[str]) -> None:
    """Against the first varied setting: accuracies, or else the recovery of the minority."""
    sets, name_of = _split(table, lambda row: row["data"]), _namer(varied[1:])
    names, along = list(_split(table, name_of)), varied[0]
    with _figure(path, title, 2, len(sets), 3.6, 2.7) as (axes, legend):
        for column, (data, rows) in zip(axes.T, sets.items(), strict=True):
            recovery = "precision" in rows[0]
            for ax, measure in zip(
                column, ("precision", "recall") if recovery else _headlines(rows), strict=True
            ):
                for name, series in _split(rows, name_of).items():
                    legend[name] = _curve(ax, series, along, measure, names.index(name))
                if recovery:
                    chance = rows[0]["chance precision"] if measure == "precision" else TOP_SHARE
                    legend["chance"] = ax.axhline(100 * chance, color="black", linestyle=":")
                _scale(ax, [row[along] for row in rows if along in row])
                ax.set(xlabel=along.replace("_", " "), ylabel=f"{measure}, %")
                ax.grid(alpha=0.3)
            column[0].set_title(data)


def draw_groups(path: Path, title: str, table: list[Row], varied: list[str]) -> None:
    """Training accuracy beside unseen accuracy, for each run and group."""
    sets, names = _split(table, lambda row: row["data"]), list(_split(table, _namer(varied)))
    shown = {data: _hardest_groups(rows) for data, rows in sets.items()}
    width = max(map(len, shown.values()))
    with _figure(path, title, len(sets), width, 2.2, 1 + 0.26 * len(names), sharey=True) as (axes, legend):
        for panels, (data, rows) in zip(axes, sets.items(), strict=True):
            places = np.array([names.index(_namer(varied)(row)) for row in rows])
            for ax, group in zip(panels, shown[data], strict=False):
                for split, shift, colour in (("train", -0.2, GREY), (_unseen(rows), 0.2, BLUE)):
                    means, errors = _percent(rows, f"{split}: {group}")
                    legend[split] = ax.barh(places + shift, means, 0.4, xerr=errors, color=colour)
                ax.set(
                    title=f"{data}\n{group}",
                    xlim=(0, 100),
                    ylim=(len(names) - 0.4, -0.6),
                    xlabel="accuracy, %",
                )
                ax.set_yticks(range(len(names)), names)
                ax.grid(axis="x", alpha=0.3)
            for ax in panels[len(shown[data]) :]:
                ax.set_visible(False)


def draw_boundaries(path: Path, title: str, planes: list[Plane]) -> None:
    width = min(3, len(planes))
    with _figure(path, title, -(-len(planes) // width), width, 2.9, 2.7) as (axes, legend):
        for ax, plane in zip(axes.flat, planes, strict=False):
            legend |= _scatter(ax, plane)
            ax.set(
                title=plane.title, xlabel="core", ylabel="spurious", xlim=ax.get_xlim(), ylim=ax.get_ylim()
            )
            lines = (boundary(model["head_weight"], model["head_bias"]) for model in plane.models)
            for *normal, offset in (line for line in lines if line[:2].any()):
                foot = -offset * np.array(normal) / np.dot(normal, normal)
                ahead = foot + np.array([-normal[1], normal[0]]) / np.hypot(*normal)
                legend["boundary, one a seed"] = ax.axline(
                    tuple(foot), tuple(ahead), color="black", linewidth=1
                )
        for ax in axes.flat[len(planes) :]:
            ax.set_visible(False)


DRAWERS = {"bars": draw_bars, "lines": draw_lines, "minority": draw_lines, "groups": draw_groups}


@contextmanager
def _figure(
    path: Path, title: str, rows: int, columns: int, width: float, height: float, sharey: bool = False
) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    """Yields the axes, and a legend to fill by name. Saves the figure afterwards."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(columns * width + 3, rows * height + 0.4), layout="constrained")
        legend: dict[str, Any] = {}
        yield figure.subplots(rows, columns, squeeze=False, sharey=sharey), legend
        figure.suptitle(title)
        figure.legend(list(legend.values()), list(legend), loc="outside right center")
        with replacing(path) as aside:
            figure.savefig(aside, format="png", dpi=110)


def _scatter(ax: Axes, plane: Plane) -> dict[str, Any]:
    rows = plane.snapshot.rows
    shown = rows.of(TRAIN)[:MOST_POINTS]
    labels, points = rows.labels[shown], plane.snapshot.features[shown, :2]
    flipped = labels != (rows.labels if rows.clean_labels is None else rows.clean_labels)[shown]
    heavy = np.zeros(len(shown), bool)
    if "weight" in plane.models[0]:
        heavy = top_membership(plane.models[0]["weight"])[: len(shown)] > np.random.default_rng(0).random(
            len(shown)
        )
    kinds: list[tuple[str, np.ndarray, dict[str, Any]]] = [
        (f"class {rows.class_names[0]}", labels == 0, {"s": 4, "color": "#a6cee3"}),
        (f"class {rows.class_names[1]}", labels == 1, {"s": 4, "color": "#fdd0a2"}),
        ("heaviest tenth, label right", heavy & ~flipped, {"s": 10, "color": GREEN}),
        ("heaviest tenth, label flipped", heavy & flipped, {"s": 14, "color": "#b2182b", "marker": "X"}),
    ]
    return {name: ax.scatter(*points[kept].T, linewidths=0, **style) for name, kept, style in kinds}


def _curve(ax: Axes, rows: list[Row], along: str, measure: str, index: int) -> Any:
    colour, (means, errors) = COLOURS[index % len(COLOURS)], _percent(rows, measure)
    if along not in rows[0]:
        return ax.axhline(means[0], color=colour, linestyle="--")
    places = [row[along] for row in rows]
    if any(isinstance(place, str) for place in places):
        places = list(map(str, places))
    marker = MARKERS[index % len(MARKERS)]
    return ax.errorbar(places, means, errors, color=colour, marker=marker, markersize=4, capsize=2)


def _scale(ax: Axes, places: list[Any]) -> None:
    """Ticks at the values, and logarithmic where they span more than a factor of 20."""
    if not places or any(isinstance(place, str) for place in places):
        return
    ticks = sorted(set(places))
    positive = [tick for tick in ticks if tick > 0]
    if positive and positive[-1] > 20 * positive[0]:
        ax.set_xscale("symlog", linthresh=positive[0], linscale=0.3)
        ax.autoscale(axis="x")
    ticks = ticks[:: -(-len(ticks) // MOST_TICKS)]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()


def _split(table: list[Row], key: Callable[[Row], str]) -> dict[str, list[Row]]:
    parts: dict[str, list[Row]] = {}
    for row in table:
        parts.setdefault(key(row), []).append(row)
    return parts


def _namer(varied: Sequence[str]) -> Callable[[Row], str]:
    return lambda row: ", ".join([row["run"], *(f"{name} {row[name]}" for name in varied if name in row)])


def _unseen(rows: list[Row]) -> str:
    return "test" if "test average" in rows[0] else "val"


def _headlines(rows: list[Row]) -> tuple[str, str]:
    return f"{_unseen(rows)} worst group", f"{_unseen(rows)} average"


def _percent(rows: list[Row], measure: str) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard errors; NaN where there is none."""
    means, errors = (np.array([row.get(name) for row in rows], float) for name in (measure, measure + ERROR))
    return 100 * means, 100 * np.nan_to_num(errors)


def _hardest_groups(rows: list[Row]) -> list[str]:
    prefix, columns = f"{_unseen(rows)}: ", column_names(rows)
    groups = [name for name in columns if name.startswith(prefix) and name + ERROR in columns]
    hardest = sorted(groups, key=lambda name: min(row.get(name, 1) for row in rows))[:MOST_GROUPS]
    return [name.removeprefix(prefix) for name in groups if name in hardest]
