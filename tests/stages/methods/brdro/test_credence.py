import pytest
import torch

from brdro_pipe.stages.methods.brdro.credence import credible_groups
from brdro_pipe.stages.methods.brdro.sides import ByClass

ROWS = 4000


def believed(distance=5.0, repaired=0.88, error=0.05):
    """The share of one grouping, whose hard side is a tenth of the rows and `distance` from the rest."""
    generator = torch.Generator().manual_seed(0)
    labels, hard = torch.arange(ROWS) % 2, torch.rand(ROWS, generator=generator) < 0.1
    scores = torch.randn(ROWS, generator=generator) + distance * hard
    before, after = (
        (torch.rand(ROWS, generator=generator) < torch.where(hard, *chances)).float()
        for chances in [(0.5, 0.98), (repaired, repaired)]
    )
    sides = (scores > scores.quantile(0.9)).float()
    by_class = ByClass(labels, 2, torch.ones(ROWS))
    found = credible_groups(
        by_class, scores[None], sides[None], [], before, after[None, None], torch.tensor(error)
    )
    return sum(share for share, _ in found.groups)


def test_a_group_that_stands_apart_and_can_be_repaired_decides():
    assert believed() > 0.8


@pytest.mark.parametrize("change", [{"distance": 0.0}, {"repaired": 0.55}])
def test_a_mere_tail_or_a_hopeless_group_has_no_say(change):
    assert believed(**change) == 0


@pytest.mark.parametrize("change", [{"distance": 2.6}, {"error": 0.3}])
def test_a_faint_group_or_a_hard_task_gives_a_small_say(change):
    assert 0 < believed(**change) < 0.2
