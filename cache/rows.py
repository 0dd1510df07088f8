"""What the cache knows of each row, apart from its features."""

from dataclasses import dataclass, field

import numpy as np

TRAIN, VAL, TEST = 0, 1, 2
UNKNOWN = -1


@dataclass(frozen=True)
class Grouping:
    """How attributes make groups. The default crosses the label with each value of each attribute."""

    scored: list[str] | None = None  # the attributes that make groups; None is all
    by_label: bool = True
    skipped_values: list[str] = field(default_factory=list)  # values that make no group
    training: list[str] | None = None  # their combinations are the disjoint training groups; None is `scored`
    pairs: bool = False  # also report the groups of two attributes at once
    train_weighted: bool = False  # also report the average under the training rows' group shares
    select_by_average: bool = False  # the data set's official metric is the plain average


@dataclass(frozen=True)
class Rows:
    ids: np.ndarray  # [n] text
    labels: np.ndarray  # [n] int64, positions in `class_names`
    split: np.ndarray  # [n] int8, positions in `split_names`
    attributes: np.ndarray  # [n, k] int32, positions in `attribute_values`, or UNKNOWN
    class_names: list[str]
    attribute_values: dict[str, list[str]]  # by attribute name, in column order
    split_names: list[str] = field(default_factory=lambda: ["train", "val", "test"])  # more may follow
    grouping: Grouping = field(default_factory=Grouping)
    holdout: np.ndarray | None = None  # [n] bool: training rows that the network was not fitted on
    clean_labels: np.ndarray | None = None  # [n] the labels before `--label-noise`, for measurement only

    def __len__(self) -> int:
        return len(self.labels)

    def of(self, split: int) -> np.ndarray:
        """The positions of one split's rows."""
        return np.flatnonzero(self.split == split)
