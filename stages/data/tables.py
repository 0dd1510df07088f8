"""Reads a table's file into cells. Text files give text, so that `01` and `NA` stay as written."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from brdro_pipe.cache.listing import PARQUET
from brdro_pipe.configs.errors import UserError, unknown
from brdro_pipe.stages.data.categories import fold

JSON = (".jsonl", ".ndjson", ".json")
OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".zip", ".pkl", ".pickle", ".pt", ".h5", ".npy", ".npz", ".feather")
# Among more candidates, short Western files are taken for Cyrillic or Japanese.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
SEPARATORS = ["\t", ";", "|", ","]  # a header with two of them is split at the earlier
ONE_COLUMN = "\x1f"  # a separator that text never holds
HEADER_LINES = 50
BLOCK_BYTES = 2**24  # a row must fit in one
_CONSTANTS = {"NaN": None, "Infinity": "inf", "-Infinity": "-inf"}


@dataclass(frozen=True)
class Cells:
    path: Path
    frame: pd.DataFrame
    separator: str | None = None
    notes: list[str] = field(default_factory=list)

    def find(self, name: str) -> str | None:
        """The column of that name, or else the only one with a like name."""
        if name in self.frame:
            return name
        alike = [column for column in self.frame.columns if _column_key(column) == _column_key(name)]
        return alike[0] if len(alike) == 1 else None

    def column(self, name: str) -> str:
        if (found := self.find(name)) is None:
            raise unknown("column", name, self.frame.columns)
        return found

    def flat(self, name: str) -> pd.Series:
        if is_nested(cells := self.frame[self.column(name)]):
            raise UserError(f"The column {name!r} holds lists or bytes.", "Give it one value in each row.")
        return cells


def read_cells(path: Path, wanted: Sequence[str]) -> Cells:
    """`wanted` names some of the columns, by which the header is told from a title above it."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in OTHER_FORMATS:
        remedy = "Features go to `brdro-pipe import`. " if suffix == ".npz" else ""
        raise UserError(f"{path} is not a table.", f"{remedy}Tables are CSV, TSV, Parquet or JSON Lines.")
    with reading(path, "Check the path, or save the table again as CSV in UTF-8."):
        if suffix in PARQUET:
            cells = Cells(path, _to_frame(pyarrow.parquet.read_table(path)))
        else:
            content, notes = _as_utf8(path)
            cells = _json_cells(path, content) if suffix in JSON else _delimited_cells(path, content, wanted)
            cells.notes.extend(notes)
    if not len(cells.frame):
        raise UserError(f"{path} has no rows.", "A table needs a header, and rows below it.")
    return cells


@contextmanager
def reading(path: Path, remedy: str) -> Iterator[None]:
    """Reports a missing or damaged file as the user's to mend."""
    if not path.exists():
        raise UserError(f"{path} does not exist.", "Check the path.")
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError, KeyError, EOFError, RecursionError, csv.Error, pa.ArrowException) as error:
        raise UserError(f"Cannot read {path}: {str(error).rstrip('.')}.", remedy) from error


def as_text(cells: pd.Series) -> pd.Series:
    """Trimmed text, empty where a cell is missing."""
    return cells.astype("str").fillna("").str.strip()


def is_nested(cells: pd.Series) -> bool:
    """Whether a cell holds more than one number or text: a list, a record or raw bytes."""
    if not isinstance(cells.dtype, pd.ArrowDtype):
        return False
    kind = cells.dtype.pyarrow_dtype
    return pa.types.is_nested(kind) or "binary" in str(kind)


def _column_key(name: str) -> str:
    return re.sub(r"[ _-]", "", fold(name))


def _as_utf8(path: Path) -> tuple[bytes, list[str]]:
    with pa.input_stream(path) as file:
        # The library also ranks matches by how much they look like prose, which says nothing of a table.
        matches = charset_normalizer.from_bytes(
            file.read(), cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False
        )
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None:
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252")
    note = "The file is not UTF-8, and is read as Windows-1252. If letters look wrong, save it as UTF-8."
    return str(match).encode(), [note] if match.encoding == "cp1252" else []


def _json_cells(path: Path, content: bytes) -> Cells:
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=_CONSTANTS.get).decode
    is_array = content.lstrip().startswith(b"[")
    records = decode(content.decode()) if is_array else []
    for number, line in enumerate([] if is_array else content.splitlines(), 1):
        try:
            records += [decode(line.decode())] if line.strip() else []
        except json.JSONDecodeError as error:
            raise UserError(
                f"Line {number:,} of {path} is not JSON: {error.msg}.", "Write one whole object on each line."
            ) from None
    if not all(isinstance(record, dict) for record in records):
        raise UserError(f"{path} holds values that are not objects.", 'Write each row as {"column": value}.')
    frame = pd.DataFrame(records, dtype=object).astype("str")
    return Cells(path, frame.set_axis(_column_names(list(frame.columns)), axis=1))


def _delimited_cells(path: Path, content: bytes, wanted: Sequence[str]) -> Cells:
    head = content[:BLOCK_BYTES].splitlines(keepends=True)[:HEADER_LINES] or [b""]
    keys = {_column_key(name) for name in wanted}
    lines = [_split_line(line.decode(errors="ignore")) for line in head]

    shapes = Counter((len(fields), separator) for fields, separator in lines if any(fields))

    def likeness(number: int) -> tuple[int, int, int]:
        """Without a wanted name, the header is the first filled line that is shaped like most."""
        fields, separator = lines[number]
        named = len(keys & {_column_key(name) for name in fields})
        return named, len(fields) if named else shapes[len(fields), separator], min(2, sum(map(bool, fields)))

    header = max(range(len(lines)), key=likeness)
    fields, separator = lines[header]
    body, names = content[sum(map(len, head[: header + 1])) :], _column_names(fields or [""])
    # Many programs write TSV without quoting, and a text's own quotation mark would swallow the rows below.
    literal = separator == "\t" and b'"' in body and _is_one_row_a_line(body, len(names))
    frame = _parse(body, names, separator, literal)
    if literal or (separator and f"{separator} ".encode() in head[header]):
        frame = frame.apply(_unquoted, spaces="" if literal else " +")
    skipped = sum(any(fields) for fields, _ in lines[:header])
    notes = [f"{skipped} line(s) above the header are skipped."] if skipped else []
    return Cells(path, _without_empty_rows(frame) if separator else frame, separator, notes)


def _split_line(line: str) -> tuple[list[str], str | None]:
    sniffer = csv.Sniffer()
    sniffer.preferred = SEPARATORS
    try:
        separator = sniffer.sniff(re.sub(r'"[^"]*"|["\']', "x", line), "".join(SEPARATORS)).delimiter
    except csv.Error:
        separator = None  # one column
    try:
        fields = next(csv.reader([line], delimiter=separator or ONE_COLUMN, skipinitialspace=True), [])
    except csv.Error:
        fields = []  # too long a cell for a header
    return [name.strip() for name in fields], separator


def _is_one_row_a_line(body: bytes, columns: int) -> bool:
    return all(line.count(b"\t") == columns - 1 for line in body.splitlines() if line)


def _parse(body: bytes, names: list[str], separator: str | None, literal: bool) -> pd.DataFrame:
    # This last row is swallowed if a quotation mark is left open, which Arrow would not report.
    last_row = (separator or "").join(['""'] * len(names))
    blank = f" \t\x1a{separator or ''}"
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body + f"\n{last_row}\n".encode()),
        pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=separator or ONE_COLUMN,
            quote_char=False if literal else '"',
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    if not literal and any(column[-1].as_py() for column in table.columns):
        raise ValueError(f"a quotation mark in row {len(table):,} is never closed")
    return table.slice(0, len(table) - 1).to_pandas()


def _unquoted(cells: pd.Series, spaces: str) -> pd.Series:
    """Takes off the quotes that Arrow leaves: all where they were literal, else those after `spaces`."""
    quoted = cells.str.fullmatch(f'{spaces}"([^"]|"")*"')
    return cells.mask(quoted, cells[quoted].str.lstrip().str[1:-1].str.replace('""', '"'))


def _without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    empty = frame.index
    for name in frame:
        empty = empty[(frame[name].loc[empty].str.strip() == "").to_numpy()]
    return frame.drop(empty).reset_index(drop=True) if len(empty) else frame


def _to_frame(table: pa.Table) -> pd.DataFrame:
    """Keeps Arrow's types, in which whole numbers stay whole beside missing ones."""
    columns = [_plain(column) for column in table.columns]
    return pa.table(columns, _column_names(table.column_names)).to_pandas(types_mapper=pd.ArrowDtype)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.cast(kind.value_type))
    if pa.types.is_float16(kind):
        return _plain(column.cast(pa.float32()))
    if pa.types.is_floating(kind):
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_duration(kind):
        return column.cast(pa.int64())
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return column.cast(pa.string())
    return column


def _column_names(header: list[str]) -> list[str]:
    names = [name.strip() or f"Unnamed: {position}" for position, name in enumerate(header)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"Two columns are named {twice[0]!r}.", "Put a header of distinct names on top.")
    return names
