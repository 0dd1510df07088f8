"""What a row is given, and what it finds."""

from dataclasses import dataclass
from pathlib import Path

from brdro_pipe.configs.settings import Precision


@dataclass(frozen=True)
class Bench:
    scratch: Path
    device: str
    precision: Precision
    size: int  # multiplies the number of images, texts and training steps
    features: Path
    waterbirds: Path
    texts: Path
    text_column: str
    xrm: Path


@dataclass(frozen=True)
class Comparison:
    work: str
    against: str
    ours: float  # seconds, for the same amount of work
    theirs: float
    target: float  # for `speed`
    agreement: str  # of the two answers, in words
    agrees: bool

    @property
    def speed(self) -> float:
        return self.theirs / self.ours

    @property
    def verdict(self) -> str:
        return "ANSWERS DIFFER" if not self.agrees else "met" if self.speed >= self.target else "missed"
