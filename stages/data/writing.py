"""Writes tables that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from brdro_pipe.cache.atomic import replacing

_FORMULA = r"^[\t\r]|^[\s\p{Z}\p{C}]*[=+\-@＝＋－＠]"
_HARMLESS = r"^[+-]((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?$"  # a signed number, or a sign alone
# Unquoted, a semicolon or tab would start a new cell where spreadsheets split at them.
_NEEDS_QUOTES = '[",;\t\r\n]|^$'


def write_csv(path: Path, columns: Mapping[str, Any]) -> None:
    """Text that a spreadsheet would run gets a leading apostrophe. None and NaN become empty cells."""
    names, arrays = _defused(list(columns)), [_defused(values) for values in columns.values()]
    texts = [array for array in [names, *arrays] if pa.types.is_large_string(array.type)]
    quoted = any(pc.any(pc.match_substring_regex(array, _NEEDS_QUOTES)).as_py() for array in texts)
    header = io.StringIO()
    csv.writer(header, quoting=csv.QUOTE_ALL if quoted else csv.QUOTE_MINIMAL, lineterminator="\n").writerow(
        names.to_pylist()
    )
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    with replacing(Path(path)) as aside, aside.open("wb") as file:
        file.write(header.getvalue().encode())
        pyarrow.csv.write_csv(pa.table(arrays, names.to_pylist()), file, options)


def _defused(values: Any) -> pa.Array:
    if isinstance(values, np.ndarray) and values.dtype.kind in "UT":
        values = values.tolist()
    try:
        array = pa.array(values, from_pandas=True)
    except UnicodeError:  # a file's name may hold bytes that are not UTF-8
        array = pa.array([value and value.encode(errors="backslashreplace").decode() for value in values])
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return array
    text = array.cast(pa.large_string())
    risky = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _HARMLESS))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)
