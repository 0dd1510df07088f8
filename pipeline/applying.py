"""What is done with a finished model."""

from collections.abc import Sequence
from pathlib import Path

from brdro_pipe.cache.workdir import Record
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.layers import split_names, validated
from brdro_pipe.configs.settings import Precision, TrainSettings
from brdro_pipe.graph import DEFAULT_WORKDIR, Graph, Reply, result_of, timed
from brdro_pipe.loading import open_model
from brdro_pipe.stages.job import Machine
from brdro_pipe.stages.progress import say


@timed
def predict(
    inputs: Path | str,
    out: Path | str,
    *,
    workdir: Path | str = DEFAULT_WORKDIR,
    model: str | None = None,
    precision: Precision = "fp32",
    device: str | None = None,
    workers: int | None = None,
) -> Reply:
    """Writes a CSV file with a row for each input: its id, `prediction` and the class probabilities."""
    validated(TrainSettings, {"precision": precision})
    graph, source, target = Graph(workdir), Path(inputs).expanduser(), Path(out).expanduser()
    record, saved = open_model(graph, model)
    refuse_overwriting(graph, record, target, source)

    from brdro_pipe.stages.predict import write_predictions

    rows = write_predictions(saved, source, target.resolve(), precision, Machine(device, workers))
    return {"model": record.id, "method": result_of(record)["method"], "rows": rows, "out": str(target)}


@timed
def evaluate(
    inputs: Path | str,
    *,
    workdir: Path | str = DEFAULT_WORKDIR,
    model: str | None = None,
    label: str | None = None,
    attributes: str | Sequence[str] | None = None,
    precision: Precision = "fp32",
    device: str | None = None,
    workers: int | None = None,
) -> Reply:
    """Scores a model by group on new labelled rows, by the columns of its training data or those given."""
    validated(TrainSettings, {"precision": precision})
    graph, source = Graph(workdir), Path(inputs).expanduser()
    record, saved = open_model(graph, model)
    if str(source.resolve()) == graph.record(record.source).settings["data"]["data"]:
        say("This is the data that the model was made from. Its training rows count too, and flatter it.")

    from brdro_pipe.stages.evaluate import score_new_rows

    columns = None if attributes is None else list(split_names(attributes))
    scores = score_new_rows(saved, source, label, columns, precision, Machine(device, workers))
    return {"model": record.id, "method": result_of(record)["method"]} | scores


@timed
def export(out: Path | str, *, workdir: Path | str = DEFAULT_WORKDIR, model: str | None = None) -> Reply:
    """Writes the model for use without this package, and each training row's weight, to a new folder."""
    from brdro_pipe.stages.export.folder import refuse_occupied, write_export

    graph, target = Graph(workdir), Path(out).expanduser().resolve()
    refuse_occupied(target)
    record, saved = open_model(graph, model)
    for path in graph.inputs(graph.record(record.source)):
        if target.is_relative_to(path):
            raise UserError(
                f"An export inside {path} would change this model's inputs.", "Put --out elsewhere."
            )
    result = result_of(record)
    named = {"model": record.id, "method": result["method"], "out": str(target)}
    return named | write_export(saved, target, result)


def refuse_overwriting(graph: Graph, record: Record, target: Path, *inputs: Path) -> None:
    """An output file must not take the place of the user's data, or of a stored result."""
    # It is renamed into place, which would replace a pipe or a device, not write to it.
    if str(target) == "-" or (target.exists() and not target.is_file()):
        raise UserError(f"{target} is a folder, a pipe or a device.", "Give --out the name of a file.")
    used = [*inputs, *map(Path, graph.inputs(graph.record(record.source)))]
    stored = (path for each in graph.records() for path in graph.own_files(each.id))
    if target.exists() and any(path.exists() and target.samefile(path) for path in [*used, *stored]):
        raise UserError(
            f"{target} holds data that this model reads or was made from.", "Give --out another name."
        )
