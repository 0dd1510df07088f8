"""Averages an experiment's measurements over its seeds."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from brdro_pipe.stages.evaluation.wording import percent

Row = dict[str, Any]
ERROR = " se"  # ends the name of a measure's standard error


@dataclass(frozen=True)
class Measurement:
    """One run, on one data set, at one seed and one value of each varied setting."""

    data: str
    run: str
    varied: dict[str, Any]
    seed: int
    source: str  # the ids of the extraction and the result
    id: str
    groups_used: str
    measures: dict[str, float]
    notes: list[str] = field(default_factory=list)

    @property
    def labels(self) -> Row:
        return {"data": self.data, "run": self.run, **self.varied}


def repeats(measurements: list[Measurement]) -> list[list[Measurement]]:
    """Those that differ only in their seed, together."""
    together: dict[tuple[Any, ...], list[Measurement]] = {}
    for measurement in measurements:
        together.setdefault(tuple(measurement.labels.items()), []).append(measurement)
    return list(together.values())


def summarise(measurements: list[Measurement]) -> list[Row]:
    """A row for each data set, run and setting. With one seed, the standard errors are None."""
    table = []
    for seeds in repeats(measurements):
        used = ", ".join(sorted({each.groups_used for each in seeds}))
        row = seeds[0].labels | {"group labels": used, "seeds": len(seeds)}
        for name in dict.fromkeys(name for each in seeds for name in each.measures):
            values = [each.measures[name] for each in seeds if name in each.measures]
            error = stdev(values) / len(values) ** 0.5 if len(values) > 1 else None
            row |= {name: fmean(values), name + ERROR: error}
        table.append(row)
    return table


def each_seed(measurements: list[Measurement]) -> list[Row]:
    return [each.labels | {"seed": each.seed, "id": each.id} | each.measures for each in measurements]


def column_names(table: list[Row]) -> list[str]:
    """Rows may lack some of them, so the fullest sets the order."""
    return list(dict.fromkeys(name for row in sorted(table, key=len, reverse=True) for name in row))


def in_words(table: list[Row]) -> tuple[list[str], list[list[str]]]:
    """A header and rows to read, in percent. The columns of single groups are left to the file."""

    def cell(row: Row, name: str) -> str:
        if name + ERROR not in row:
            return str(row.get(name, ""))
        return percent(row[name]) + ("" if row[name + ERROR] is None else f" ({percent(row[name + ERROR])})")

    header = [name for name in column_names(table) if ": " not in name and not name.endswith(ERROR)]
    return header, [[cell(row, name) for name in header] for row in table]


def write_table(path: Path, table: list[Row]) -> None:
    from brdro_pipe.stages.data.writing import write_csv

    columns = {name: [row.get(name) for row in table] for name in column_names(table)}
    for name, values in columns.items():
        if any(isinstance(value, str) for value in values):
            columns[name] = [value if value is None else str(value) for value in values]
    write_csv(path, columns)
