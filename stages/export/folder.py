"""The export's folder: the model, a README that loads it, and what was found of each training row."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from brdro_pipe.cache.atomic import PARTIAL
from brdro_pipe.cache.hdf5 import read_arrays
from brdro_pipe.cache.rows import TRAIN, Rows
from brdro_pipe.configs.errors import UserError
from brdro_pipe.stages.data.writing import write_csv
from brdro_pipe.stages.job import Output
from brdro_pipe.stages.saved import SavedModel
from brdro_pipe.stages.training.networks.base import read_description

ROWS = "training-rows.csv"
# By the network's family. Each gives the name of its template of loading code, and what that needs.
WRITERS = {
    "imported": "plain.write_linear",
    "mlp": "plain.write_mlp",
    "cnn": "plain.write_cnn",
    "own": "plain.write_own",
    "timm": "for_timm.write",
    "transformers": "for_transformers.write",
}


def write_export(saved: SavedModel, out: Path, result: dict[str, Any]) -> Output:
    family = read_description(saved.weights.parent)["family"] if saved.weights else "imported"
    module, _, writer = WRITERS[family].partition(".")
    rows, arrays = saved.rows(), read_arrays(saved.model) if saved.model else {}
    with _whole_or_nothing(out) as aside:
        loading = getattr(import_module(f"{__package__}.{module}"), writer)(saved, aside)
        write_csv(aside / ROWS, _row_table(rows, arrays))
        templates = Environment(
            loader=FileSystemLoader(Path(__file__).parent / "templates"),
            undefined=StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        readme = templates.get_template("README.md.jinja").render(loading, result=result, rows_file=ROWS)
        (aside / "README.md").write_text(readme, encoding="utf-8")
    notes = [] if "weight" in arrays else [f"This model has no fixed row weights, so {ROWS} gives none."]
    files = sorted(path.name for path in out.iterdir())
    return {"format": loading["format"], "files": files, "rows": len(rows.of(TRAIN)), "notes": notes}


def refuse_occupied(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists, and is not an empty folder.", "Give --out a new or empty folder.")


@contextmanager
def _whole_or_nothing(out: Path) -> Iterator[Path]:
    """Yields a folder to write in, whose files appear at `out` only if the block succeeds."""
    # An empty folder that exists is kept: it may be a mount point, or where the user's shell stands.
    kept = out.exists()
    aside = (out if kept else out.parent) / f".export.{uuid.uuid4().hex[:8]}{PARTIAL}"
    aside.mkdir(parents=True)
    try:
        yield aside
        if out.exists() and set(out.iterdir()) - {aside}:
            raise UserError(f"Files appeared in {out} during the export.", "Give --out another folder.")
        if kept:
            for path in list(aside.iterdir()):
                path.rename(out / path.name)
        else:
            aside.rename(out)
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def _row_table(rows: Rows, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """A column that the method has no answer for is empty."""
    train = rows.of(TRAIN)
    empty = np.full(len(train), np.nan, np.float32)
    weight, group = arrays.get("weight", empty), arrays.get("found_group", empty)
    return {
        "id": rows.ids[train],
        "label": np.array(rows.class_names, object)[rows.labels[train]],
        "weight": weight / weight.mean(),
        "found_group": group,
        "side": np.where(group % 2, "hard", "easy") if "adversary_score" in arrays else empty,
        "mislabelled": arrays.get("mislabelled", empty).round(6),
    }
