"""Before and after: the page's first sentence, the groups' accuracies, and the methods side by side."""

from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from brdro_pipe.cache.workdir import Record
from brdro_pipe.stages.evaluation.wording import STEADY_ROWS, percent
from brdro_pipe.stages.job import Output
from brdro_pipe.stages.report.evidence import Evidence, output_of

MOST_NAME_CHARACTERS = 60


@dataclass(frozen=True)
class Accuracy:
    value: float
    interval: list[float]


@dataclass(frozen=True)
class Change:
    """One measure under plain training and, if there is one, under the repaired model."""

    name: str
    before: Accuracy
    after: Accuracy | None
    rows: int = 0
    training_rows: int | None = None

    @property
    def lowest(self) -> float:
        return min(self.before.value, (self.after or self.before).value)

    @property
    def is_within_chance(self) -> bool:
        before, after = self.before.interval, (self.after or self.before).interval
        return before[0] <= after[1] and after[0] <= before[1]


@dataclass(frozen=True)
class Method:
    id: str
    name: str
    groups_used: str
    trials: int
    val_worst: float
    worst: Accuracy
    average: Accuracy


def shortened(text: str, most: int = MOST_NAME_CHARACTERS) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def data_name(source: Record) -> str:
    data = source.settings["data"]
    return data["dataset"] or Path(data["data"] or "your data sets").name


def unit_of(evidence: Evidence) -> str:
    """What the worst is taken over."""
    return "group" if evidence.plain[evidence.split]["grouped_by"] == "attribute" else "class"


def finding(evidence: Evidence) -> str:
    unit, steady = unit_of(evidence), steady_worst(evidence)
    worst, average = steady or headlines(evidence)[0], evidence.plain[evidence.split]["average"]
    groups = [group for group in by_group(evidence) if not steady or group.rows >= STEADY_ROWS]
    name = shortened(min(groups, key=lambda group: group.before.value).name)
    size = f" of {STEADY_ROWS} rows or more" if steady else ""
    opening = f"Plain training is {percent(worst.before.value)}% right on its worst {unit}{size}, “{name}”"
    if evidence.model is None or worst.after is None:
        return f"{opening}, and {percent(average)}% on average."
    method = output_of(evidence.model)["method"]
    gain = round(worst.after.value, 3) - round(worst.before.value, 3)
    verb = "lifts" if gain > 0 else "lowers" if gain < 0 else "leaves"
    return (
        f"{opening}; {'BR-DRO' if method.startswith('brdro') else method} {verb} the worst "
        f"{'such ' if steady else ''}{unit} {'to' if gain else 'at'} {percent(worst.after.value)}%."
    )


def headlines(evidence: Evidence) -> list[Change]:
    """The worst group first."""
    before, after = _before_and_after(evidence)
    measures = {f"Worst {unit_of(evidence)}": _worst, "Average": _average}
    if "train_weighted_average" in before:
        measures["Train-weighted average"] = _train_weighted
    return [Change(name, of(before), of(after) if after else None) for name, of in measures.items()]


def steady_worst(evidence: Evidence) -> Change | None:
    """The worst of the larger groups, where the very worst is too small to say much."""
    worst = [scores["groups"][scores["worst_group_name"]] for scores in _before_and_after(evidence) if scores]
    large = [group for group in by_group(evidence) if group.rows >= STEADY_ROWS]
    if not large or all(group["n"] >= STEADY_ROWS for group in worst):
        return None
    value = attrgetter("value")
    return Change(
        f"Worst of {STEADY_ROWS}+ rows",
        min((group.before for group in large), key=value),
        min((group.after for group in large if group.after), key=value, default=None),
    )


def by_group(evidence: Evidence) -> list[Change]:
    """The groups that have rows: the lowest under either model first, and the very small ones last."""
    before, after = _before_and_after(evidence)
    training = evidence.plain["train"]["groups"]
    changes = [
        Change(
            name,
            _of_group(group),
            _of_group(after["groups"][name]) if after else None,
            group["n"],
            training.get(name, {}).get("n"),
        )
        for name, group in before["groups"].items()
        if group["n"]
    ]
    return sorted(changes, key=lambda change: (change.rows < STEADY_ROWS, change.lowest))


def methods(evidence: Evidence) -> list[Method]:
    """In order of validation, so that the table invites no choice by test rows."""

    def entry(id: str, name: str, result: Output) -> Method:
        scores, cost = result[evidence.split], (result["groups_used"], result["trials"])
        return Method(id, name, *cost, result["val"]["worst_group"], _worst(scores), _average(scores))

    entries = [entry(record.id, method_name(record), output_of(record)) for record in evidence.results]
    entries.append(entry(evidence.source.id, "plain training", evidence.plain))
    return sorted(entries, key=lambda method: -method.val_worst)


def method_name(record: Record) -> str:
    return output_of(record)["method"] + (", retrained" if record.stage == "retrain" else "")


def _before_and_after(evidence: Evidence) -> tuple[dict[str, Any], dict[str, Any] | None]:
    after = output_of(evidence.model)[evidence.split] if evidence.model else None
    return evidence.plain[evidence.split], after


def _of_group(group: dict[str, Any]) -> Accuracy:
    return Accuracy(group["accuracy"], group["interval"])


def _worst(scores: dict[str, Any]) -> Accuracy:
    return _of_group(scores["groups"][scores["worst_group_name"]])


def _average(scores: dict[str, Any]) -> Accuracy:
    return Accuracy(scores["average"], scores["average_interval"])


def _train_weighted(scores: dict[str, Any]) -> Accuracy:
    return Accuracy(scores["train_weighted_average"], scores["train_weighted_interval"])
