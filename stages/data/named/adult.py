"""UCI Adult, embedded: whether a person earns over $50K, grouped by sex. See `adult.md` for its credit."""

from pathlib import Path

import numpy as np
import pandas as pd

from brdro_pipe.cache.rows import Rows
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.categories import categorise, positions_in
from brdro_pipe.stages.data.schema import CATEGORY, NUMBER, make_schema
from brdro_pipe.stages.data.types import Data, Table, row_numbers

FILE = Path(__file__).with_name("adult.csv.xz")


def load(settings: DataSettings, seed: int) -> Data:
    frame = pd.read_csv(FILE)
    income, sex = categorise(frame.pop("income")), categorise(frame.pop("sex"))
    rows = Rows(
        ids=row_numbers(len(frame)),
        labels=income.codes,
        split=positions_in(frame.pop("split"), ["train", "val", "test"]).astype(np.int8),
        attributes=sex.codes[:, None].astype(np.int32),
        class_names=income.names,
        attribute_values={"sex": sex.names},
    )
    numbers = frame.select_dtypes("number").columns
    columns = {name: NUMBER if name in numbers else CATEGORY for name in frame}
    return Data(
        rows,
        Table(frame.astype(dict.fromkeys(numbers, float))),
        [FILE],
        ["UCI Adult (Becker and Kohavi, CC BY 4.0), with its official test rows. Sex is not an input."],
        make_schema("table", "income", ["sex"], columns=columns),
    )
