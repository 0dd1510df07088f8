"""Turns the chosen rows into what the page shows: thumbnails, texts or cells, and what sets them apart."""

import io
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from brdro_pipe.stages.data.images import read_image
from brdro_pipe.stages.data.types import Images, Table, Texts
from brdro_pipe.stages.report.evidence import Evidence
from brdro_pipe.stages.report.findings import Doubts, Parted
from brdro_pipe.stages.report.originals import Originals, Unavailable, read_originals
from brdro_pipe.stages.report.scores import shortened
from brdro_pipe.stages.report.traits import Trait, attribute_traits, column_traits, number_text, word_traits

MOST_EXAMPLES = 10  # of each kind, as thumbnails or ids
MOST_WRITTEN = 4  # as texts or cells
MOST_ATTRIBUTES, MOST_COLUMNS, MOST_WORDS = 2, 3, 6
MOST_CELLS = 14
MOST_TEXT_CHARACTERS = 240
THUMBNAIL = 144


@dataclass(frozen=True)
class Example:
    position: int
    id: str
    label: str
    plain_answer: str
    image: str | None = None  # a data URL
    texts: list[str] = field(default_factory=list)
    cells: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Portrait:
    parted: Parted
    attributes: list[Trait]
    traits: list[Trait]
    hard: list[Example]
    typical: list[Example]


class Gallery:
    """Reads the data once, for all the rows that the page shows or compares."""

    def __init__(self, evidence: Evidence, classes: list[Parted], doubts: Doubts | None) -> None:
        self.snapshot, self.rows = evidence.snapshot, evidence.snapshot.rows
        wanted = [side.compared for parted in classes for side in (parted.hard, parted.rest)]
        for shown in filter(None, [*classes, doubts]):
            wanted += [*shown.examples(MOST_EXAMPLES), *shown.examples(MOST_WRITTEN)]
        self.positions = np.unique(np.concatenate([np.zeros(0, int), *wanted]))
        self.originals: Originals | None = None
        self.lack = ""
        try:
            self.originals = read_originals(evidence, self.positions)
        except Unavailable as lack:
            self.lack = str(lack)
        self.count = MOST_WRITTEN if isinstance(self.originals, Texts | Table) else MOST_EXAMPLES

    def portrait(self, parted: Parted) -> Portrait:
        attributes = attribute_traits(self.rows, parted.hard.attributed, parted.rest.attributed)
        hard, rest = (self.positions.searchsorted(side.compared) for side in (parted.hard, parted.rest))
        traits, columns = [], None
        match self.originals:
            case Table(frame):
                traits = column_traits(frame.iloc[hard], frame.iloc[rest])[:MOST_COLUMNS]
                columns = list(dict.fromkeys([*(trait.subject for trait in traits), *frame.columns]))[
                    :MOST_COLUMNS
                ]
            case Texts(texts):
                joined = (
                    [" ".join(column[place] for column in texts) for place in side] for side in (hard, rest)
                )
                traits = word_traits(*joined)[:MOST_WORDS]
        examples = (self._examples(rows, columns) for rows in parted.examples(self.count))
        return Portrait(parted, attributes[:MOST_ATTRIBUTES], traits, *examples)

    def doubted_and_hard(self, doubts: Doubts | None) -> list[list[Example]]:
        return [self._examples(rows) for rows in doubts.examples(self.count)] if doubts else [[], []]

    def _examples(self, positions: np.ndarray, columns: list[str] | None = None) -> list[Example]:
        with ThreadPoolExecutor() as pool:  # Pillow decodes without the interpreter's lock
            return list(pool.map(lambda row: self._example(row, columns), positions.tolist()))

    def _example(self, position: int, columns: list[str] | None) -> Example:
        names, place = self.rows.class_names, int(self.positions.searchsorted(position))
        label, answer = names[self.rows.labels[position]], names[self.snapshot.logits[position].argmax()]
        known = position, str(self.rows.ids[position]), label, answer
        match self.originals:
            case Images(sources, upright):
                return Example(*known, image=_thumbnail(sources[place], upright))
            case Texts(texts):
                return Example(*known, texts=[shortened(each[place], MOST_TEXT_CHARACTERS) for each in texts])
            case Table(frame):
                shown = columns or list(frame.columns[:MOST_CELLS])
                return Example(*known, cells={name: _cell_text(frame[name].iloc[place]) for name in shown})
        return Example(*known)


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"


def _thumbnail(source: Path | np.ndarray, upright: bool) -> str:
    image, file = read_image(source, upright, least=THUMBNAIL), io.BytesIO()
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.info.clear()  # a photograph's metadata stays out of the page
    kind = "png" if max(image.size) < THUMBNAIL / 2 else "jpeg"
    image.save(file, kind, quality=78)
    return data_url(kind, file.getvalue())


def _cell_text(value: str | float) -> str:
    return "–" if pd.isna(value) else value if isinstance(value, str) else number_text(value)
