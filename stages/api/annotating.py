"""Makes `Rows` from labels and attributes that are held in memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from brdro_pipe.cache.rows import UNKNOWN, Rows
from brdro_pipe.configs.errors import UserError
from brdro_pipe.stages.data.labelling import Annotations, scored_rows


def attribute_table(attributes: Any, count: int) -> pd.DataFrame:
    """From None, a column, an array [rows, attributes], a data frame, or a dict for each row."""
    table = pd.DataFrame(index=range(count)) if attributes is None else pd.DataFrame(attributes)
    if len(table) != count:
        raise UserError(
            f"There are attributes for {len(table):,} of {count:,} rows.",
            "Give them for every row, with -1 or None where they are unknown.",
        )
    names = [name if isinstance(name, str) else f"attribute {name}" for name in table]
    return table.set_axis(names, axis=1).reset_index(drop=True).astype(object)


def annotated_rows(
    ids: np.ndarray,
    labels: np.ndarray,
    split: np.ndarray,
    class_names: list[str],
    tables: Sequence[pd.DataFrame],
) -> tuple[Rows, list[str]]:
    """The rows, and notes on their attributes, whose `tables` follow one another as the rows do."""
    table = pd.concat(tables, ignore_index=True)
    columns = [cells.mask(cells.isin([UNKNOWN])) for _, cells in table.items()]
    positions = [str(label) for label in range(len(class_names))]
    rows, notes = scored_rows(Annotations(ids, pd.Series(labels), columns), positions)
    return replace(rows, split=split, class_names=class_names), notes
