"""Which rows to show: each class's hard side beside the rest, and doubtful labels beside hard rows."""

from dataclasses import dataclass

import numpy as np

from brdro_pipe.cache.rows import TRAIN, UNKNOWN, VAL
from brdro_pipe.stages.evaluation.metrics import wilson_interval
from brdro_pipe.stages.report.evidence import Evidence
from brdro_pipe.stages.report.scores import Accuracy, Change

PROBABLY = 0.5  # a label is doubted above this chance of being wrong
UNLIKELY = 0.25  # and trusted below this one
COMPARED_ROWS = 2000  # of each side, where columns and words are counted


@dataclass(frozen=True)
class Side:
    """One side of a class. Rows are positions in the snapshot."""

    rows: np.ndarray  # the highest score first, without those whose label is doubted
    size: int  # with them
    attributed: np.ndarray  # the rows whose attributes describe it
    weight: float | None = None  # its share of the class's weight
    accuracy: Change | None = None  # on validation rows

    @property
    def compared(self) -> np.ndarray:
        return spaced(self.rows, COMPARED_ROWS)


@dataclass(frozen=True)
class Parted:
    name: str
    hard: Side
    rest: Side

    @property
    def share(self) -> float:
        return self.hard.size / (self.hard.size + self.rest.size)

    @property
    def urgency(self) -> float:
        """The least by which plain training fails on the hard side, given how few rows may show it."""
        return 1 - self.hard.accuracy.before.interval[1] if self.hard.accuracy else 0

    @property
    def caveat(self) -> str:
        """The adversary always has a side to name, whether or not it fails, or gains from the repair."""
        hard, rest = self.hard.accuracy, self.rest.accuracy
        if hard and rest and hard.before.value >= rest.before.value:
            return "Plain training does no worse here than on the rest, so this is not a failing group."
        if hard and hard.after and hard.after.value < hard.before.value and not hard.is_within_chance:
            return "The repair gives up accuracy here, in favour of other rows."
        return ""

    def examples(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """From the hard side's upper half, not its very top, and from the middle half of the rest."""
        hard, rest = self.hard.rows, self.rest.rows
        margin = max(0, min(len(rest) // 4, (len(rest) - count) // 2))
        return spaced(hard[: max(count, len(hard) // 2)], count), spaced(
            rest[margin : len(rest) - margin], count
        )


@dataclass(frozen=True)
class Doubts:
    """Of training rows."""

    mislabelled: np.ndarray  # the likeliest first
    hard: np.ndarray  # plain training gets them wrong, yet their labels are trusted
    chance: np.ndarray  # [all rows] that a label is wrong
    flipped: np.ndarray | None  # [all rows] the truth, where the noise was added on purpose

    def examples(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        return self.mislabelled[:count], spaced(self.hard, count)


def spaced(rows: np.ndarray, most: int) -> np.ndarray:
    count = min(most, len(rows))
    return rows[((np.arange(count) + 0.5) * len(rows) / max(1, count)).astype(int)]


def parted_classes(evidence: Evidence) -> list[Parted]:
    """The classes that have a hard side, the most urgent first. With no adversary, that is their errors."""
    if not evidence.found:
        return sorted(_by_errors(evidence), key=lambda parted: -parted.share)
    return sorted(_by_adversary(evidence), key=lambda parted: -parted.urgency)


def doubts(evidence: Evidence) -> Doubts | None:
    """None if nothing has estimated which labels are wrong."""
    if "mislabelled" not in evidence.found:
        return None
    snapshot, rows = evidence.snapshot, evidence.snapshot.rows
    train, chance = rows.of(TRAIN), np.zeros(len(rows), np.float32)
    chance[train] = evidence.found["mislabelled"]
    doubted = np.flatnonzero(chance > PROBABLY)
    doubted = doubted[np.argsort(-chance[doubted], kind="stable")]
    trusted = train[chance[train] < UNLIKELY]
    hard = trusted[snapshot.logits.argmax(1)[trusted] != rows.labels[trusted]]
    flipped = None if rows.clean_labels is None else rows.clean_labels != rows.labels
    return Doubts(doubted, hard, chance, flipped)


def _by_adversary(evidence: Evidence) -> list[Parted]:
    rows, found = evidence.snapshot.rows, evidence.found
    train, val, groups = rows.of(TRAIN), rows.of(VAL), 2 * len(rows.class_names)
    members = _members(found["found_group"], groups, -found["adversary_score"])
    val_members = _members(found["val_found_group"], groups)
    trusted = found.get("mislabelled", np.zeros(len(train))) <= PROBABLY
    weights = np.bincount(found["found_group"], found["weight"], groups).reshape(-1, 2)
    weights = (weights / weights.sum(1, keepdims=True).clip(1e-30)).ravel()
    plain_right = evidence.snapshot.logits[val].argmax(1) == rows.labels[val]
    right = evidence.val_predictions(evidence.model) == rows.labels[val] if evidence.model else None
    known = (rows.attributes != UNKNOWN).any(1)
    by_training_rows = known[train].sum() >= known[val].sum()

    def side(group: int, name: str) -> Side:
        own, unseen = members[group], val_members[group]
        kept, accuracy = train[own[trusted[own]]], None
        if len(unseen):
            after = None if right is None else _accuracy(right[unseen])
            accuracy = Change(name, _accuracy(plain_right[unseen]), after, len(unseen))
        return Side(kept, len(own), kept if by_training_rows else val[unseen], weights[group], accuracy)

    return [
        Parted(name, side(2 * label + 1, "Found group"), side(2 * label, "The rest"))
        for label, name in enumerate(rows.class_names)
        if len(members[2 * label + 1])
    ]


def _by_errors(evidence: Evidence) -> list[Parted]:
    snapshot, rows = evidence.snapshot, evidence.snapshot.rows
    val = rows.of(VAL)
    groups = 2 * rows.labels[val] + (snapshot.logits[val].argmax(1) != rows.labels[val])
    members = _members(groups, 2 * len(rows.class_names), -snapshot.losses[val])
    sides = [Side(val[own], len(own), val[own]) for own in members]
    pairs = zip(rows.class_names, sides[1::2], sides[::2], strict=True)
    return [Parted(name, hard, rest) for name, hard, rest in pairs if hard.size]


def _members(ids: np.ndarray, groups: int, rank: np.ndarray | None = None) -> list[np.ndarray]:
    order = np.arange(len(ids)) if rank is None else rank.argsort()
    order = order[ids[order].argsort(kind="stable")]
    return np.split(order, np.bincount(ids, minlength=groups).cumsum()[:-1])


def _accuracy(right: np.ndarray) -> Accuracy:
    return Accuracy(float(right.mean()), wilson_interval(float(right.mean()), len(right)))
