import numpy as np
import pytest

from brdro_pipe.stages.report.findings import Parted, Side
from brdro_pipe.stages.report.scores import Accuracy, Change


def side(size=10, before=0.9, after=0.9):
    accuracies = (Accuracy(value, [value - 0.05, value + 0.05]) for value in (before, after))
    return Side(np.arange(size), size, np.arange(size), 0.5, Change("side", *accuracies))


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        (0.3, 0.8, ""),
        (0.6, 0.55, ""),
        (0.6, 0.2, "The repair gives up"),
        (0.95, 0.95, "Plain training does no"),
    ],
)
def test_a_group_that_does_not_fail_or_that_loses_is_marked(before, after, said):
    caveat = Parted("bird", side(before=before, after=after), side()).caveat
    assert caveat.startswith(said) and bool(caveat) == bool(said)


@pytest.mark.parametrize("size", [0, 1, 4, 5, 7, 1000])
def test_examples_are_distinct_and_as_many_as_there_can_be(size):
    for rows in Parted("bird", side(size), side(size)).examples(4):
        assert len(set(rows)) == len(rows) == min(4, size)
