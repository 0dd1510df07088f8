"""Prints each command's reply for people."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.filesize import decimal

from brdro_pipe.graph import Reply
from brdro_pipe.stages.evaluation.wording import GROUPS_USED, STEADY_ROWS, percent, selection_rule
from brdro_pipe.stages.experiments.tables import in_words
from brdro_pipe.stages.progress import printable

MOST_GROUPS = 20
NEXT = "Next: brdro-pipe report, or brdro-pipe predict INPUT --out predictions.csv"
Result = dict[str, Any]


def extraction(reply: Reply) -> None:
    result = reply["results"][0]
    splits = [name for name in result["snapshots"][-1] if name != "epoch"]
    header = ["epoch", *(f"{name} {what}" for name in splits for what in ("average", "worst"))]
    figures = (
        [dump["epoch"], *(percent(dump[name][key]) for name in splits for key in ("average", "worst_group"))]
        for dump in result["snapshots"]
    )
    _table("Plain training, by snapshot", header, figures)
    _groups([result])
    _closing(reply, "Next: brdro-pipe adversary")


def repair(reply: Reply) -> None:
    result, plain = reply["results"]
    _sweep(result)
    if "history" in result:
        header = ["epoch", "train loss", "val average", "val worst"]
        rows = ([e["epoch"], f"{e['train_loss']:.4f}", *_validation(e)] for e in result["history"])
        _table("Epochs", header, rows)
    _groups([plain, result])
    _verdict(result, plain)
    _closing(reply, NEXT)


def whole_run(reply: Reply) -> None:
    *models, plain = reply["results"]
    in_order = sorted(models, key=lambda result: "history" in result)
    _sweep(in_order[0])
    _groups([plain, *in_order])
    _verdict(models[0], plain)
    for result in models[1:]:
        _notes(result, f"{result['id']}: ")
    _closing(reply, NEXT)


def heads(reply: Reply) -> None:
    results = reply["results"]
    if len(results) == 1:
        _groups(results)
    for result in results:
        _notes(result, f"{result['method']}: ")
    for skipped in reply["skipped"]:
        _line(f"Not run: {skipped['reason']}")
    splits = [name for name in ("val", "test") if results and results[0][name]]
    header = [
        "method",
        "group labels",
        "trials",
        *(f"{s} {what}" for s in splits for what in ("average", "worst")),
    ]
    rows = (
        [r["method"], r["groups_used"], r["trials"]]
        + [percent(r[split][key]) for split in splits for key in ("average", "worst_group")]
        for r in results
    )
    _table("Methods compared", header, rows)
    _closing(reply)


def experiment(reply: Reply) -> None:
    for note in [
        *reply["notes"],
        *("{data}, {run}: not run. {reason}".format(**s) for s in reply["skipped"]),
    ]:
        _line(note)
    _table(f"{reply['title']}: % (standard error over seeds)", *in_words(reply["table"]))
    _line(f"Wrote {', '.join(reply['files'])}.")


def predictions(reply: Reply) -> None:
    _line(f"Wrote {reply['rows']:,} predictions of {reply['model']} to {reply['out']}.")


def evaluation(reply: Reply) -> None:
    _group_table(f"Accuracy of {reply['model']}", [reply["method"]], [reply])


def report(reply: Reply) -> None:
    _line(reply["finding"])
    _notes(reply)
    _line(f"Wrote {reply['out']} ({decimal(reply['bytes'])}).")


def export(reply: Reply) -> None:
    _notes(reply)
    _line(f"Wrote {reply['model']} to {reply['out']}: {', '.join(reply['files'])}.")
    _line("Its README.md has the code that loads it.")


def status(reply: Reply) -> None:
    if not reply["results"]:
        _line(f"{reply['workdir']} holds no results.")
    else:
        _entries(f"{reply['workdir']} ({decimal(reply['bytes'])})", reply["results"])
    if reply["missing"]:
        _line(f"Missing: {', '.join(reply['missing'])}.")


def cleaning(reply: Reply, hint: bool = True) -> None:
    if not reply["results"]:
        _line("Nothing to remove. `clean ID` or `clean --all` removes finished results.")
        return
    _entries(f"{'Removed' if reply['removed'] else 'To remove'}: {decimal(reply['bytes'])}", reply["results"])
    if hint and not reply["removed"]:
        _line("Nothing was removed. Add --yes to remove these.")


def _entries(title: str, entries: list[Result]) -> None:
    rows = (
        [
            e["id"],
            e["state"],
            e.get("method") or "",
            percent(e.get("val_worst_group"), ""),
            decimal(e["bytes"]),
        ]
        for e in sorted(
            entries, key=lambda entry: [each["source"] for each in entries].index(entry["source"])
        )
    )
    _table(title, ["id", "state", "method", "val worst", "size"], rows)
    for entry in entries:
        if entry["command"] and not entry["upstream"]:
            _line(f"{entry['id']}: {entry['command']}")
        for path in entry["damaged"]:
            _line(f"Missing or damaged: {path}")


def _sweep(result: Result) -> None:
    if result.get("by_beta"):
        rows = (
            [f"{t['beta']:.3g}{_narrowness(t)}", f"{t['bits']:.3g}" if "bits" in t else "", *_validation(t)]
            for t in result["by_beta"]
        )
        _table(
            f"The best of {result['trials']:,} trials at each β",
            ["β", "bits", "val average", "val worst"],
            rows,
        )


def _narrowness(params: Result) -> str:
    return f", components {params['components']}" if params.get("components") else ""


def _validation(trial: Result) -> list[str]:
    return [percent(trial["val_average"]), percent(trial["val_worst_group"])]


def _groups(results: list[Result]) -> None:
    split = "test" if results[0]["test"] else "val"
    names = [
        "plain" if r["id"] == r.get("source", r["id"]) else "retrained" if "history" in r else r["method"]
        for r in results
    ]
    _group_table(f"Accuracy on {split} rows", names, [result[split] for result in results])


def _group_table(title: str, names: list[str], scores: list[Result]) -> None:
    groups = {name: group for name, group in scores[0]["groups"].items() if group["n"]}
    lowest = sorted(
        groups,
        key=lambda name: (
            groups[name]["n"] < STEADY_ROWS,
            min(s["groups"][name]["accuracy"] for s in scores),
        ),
    )
    shown = [name for name in groups if name in lowest[:MOST_GROUPS]]
    rows = [
        [name, f"{groups[name]['n']:,}", *(_accuracy(**s["groups"][name]) for s in scores)] for name in shown
    ]
    if len(shown) < len(groups):
        rows.append([f"and {len(groups) - len(shown):,} more, in --json"])
    worst = "worst group" if scores[0]["grouped_by"] == "attribute" else "worst class"
    rows.append([worst, "", *(_accuracy(**s["groups"][s["worst_group_name"]]) for s in scores)])
    if steady := _steady_worst(scores):
        rows.append([steady[0], "", *map(percent, steady[1])])
    if "worst_pair_group" in scores[0]:
        rows.append(["worst, pairs included", "", *(percent(s["worst_pair_group"]) for s in scores)])
    rows.append(
        ["average", f"{scores[0]['n']:,}", *(_accuracy(s["average"], s["average_interval"]) for s in scores)]
    )
    if "train_weighted_average" in scores[0]:
        weighted = (_accuracy(s["train_weighted_average"], s["train_weighted_interval"]) for s in scores)
        rows.append(["train-weighted average", "", *weighted])
    _table(f"{title}, % with 95% intervals", ["group", "n", *names], rows)


def _steady_worst(scores: list[Result]) -> tuple[str, list[float]] | None:
    """A measure that says more, where the worst group has only a few rows."""
    if all(s["groups"][s["worst_group_name"]]["n"] >= STEADY_ROWS for s in scores):
        return None
    if large := [name for name, group in scores[0]["groups"].items() if group["n"] >= STEADY_ROWS]:
        lowest = [min(s["groups"][name]["accuracy"] for name in large) for s in scores]
        return f"worst of {STEADY_ROWS}+ rows", lowest
    by_class = scores[0]["grouped_by"] == "class"
    return None if by_class else ("worst class", [s["worst_class"] for s in scores])


def _accuracy(accuracy: float, interval: list[float], n: int = 0) -> str:
    return f"{percent(accuracy)} ({100 * interval[0]:.0f}–{100 * interval[1]:.0f})"


def _verdict(result: Result, plain: Result) -> None:
    split = "test" if result["test"] else "val"
    worst, average = (100 * (result[split][key] - plain[split][key]) for key in ("worst_group", "average"))
    params = ", ".join(
        f"{name} {value:.3g}" for name, value in result["params"].items() if isinstance(value, int | float)
    )
    _line(f"Selected {result['id']} ({params}{_narrowness(result['params'])}) {selection_rule(result)}.")
    _line(f"Group labels used: {GROUPS_USED[result['groups_used']]}.")
    _line(f"Against plain training on {split} rows: worst {worst:+.1f} points, average {average:+.1f}.")
    if steady := _steady_worst([plain[split], result[split]]):
        name, (before, after) = steady
        _line(f"The worst group has too few rows to say much; {name}: {100 * (after - before):+.1f}.")
    if "flip_rate" in result.get("facts", {}):
        _line(f"Estimated share of flipped training labels: {percent(result['facts']['flip_rate'])}%.")
    _notes(result)


def _notes(result: Result, prefix: str = "") -> None:
    for note in result.get("notes", []):
        _line(prefix + note)


def _closing(reply: Reply, advice: str = "") -> None:
    made = reply["results"][0]["id"] if len(reply["results"]) == 1 else "Results"
    done = "already in the work folder" if reply["cached"] else f"made in {reply['seconds']:,.1f} s"
    _line(f"{made}: {done}. {advice}".strip())


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(header):
        table.add_column(printable(name), justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    _line(title)
    _console().print(table)


def _line(text: str) -> None:
    _console().print(printable(text), soft_wrap=True)


def _console() -> Console:
    # Markup is off because tables quote users' labels. In a file or a pipe, nothing needs folding.
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    return console
