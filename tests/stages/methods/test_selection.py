import pytest
import torch

from brdro_pipe.configs.settings import SelectionSettings
from brdro_pipe.stages.evaluation.groups import Groups
from brdro_pipe.stages.methods.selection import choose

LABELS = torch.arange(2000) % 2
MINORITY = torch.arange(2000) < 200
IDS = 2 * LABELS + MINORITY
GROUPS = Groups.from_ids(IDS.numpy(), list("abcd"))


def logits(majority, minority, shift=0.0):
    noise = torch.randn(2000, generator=torch.Generator().manual_seed(0))
    margins = torch.where(MINORITY, minority, majority) * (2 * LABELS - 1) + noise + shift
    return torch.stack([torch.zeros(2000), margins], 1)


BIASED_AND_FAIR = torch.stack([logits(3.0, -0.5), logits(1.1, 1.1)])


@pytest.mark.parametrize(
    ("settings", "best", "used"),
    [
        ({}, 1, "selection"),
        ({"select": "average"}, 0, "none"),
        ({"select": "no-groups"}, 0, "none"),
    ],
)
def test_each_rule_picks_its_own_winner(settings, best, used):
    choice = choose(BIASED_AND_FAIR, LABELS, GROUPS, SelectionSettings(**settings))
    assert (choice.best, choice.groups_used) == (best, used)


def test_found_groups_stand_in_for_attributes():
    choice = choose(BIASED_AND_FAIR, LABELS, None, SelectionSettings(), IDS)
    assert (choice.best, choice.groups_used) == (1, "none")


def test_an_offset_undoes_a_shift_and_the_scores_count_it():
    shifted = logits(1.0, 1.0, shift=0.9)[None]
    choice = choose(shifted, LABELS, GROUPS, SelectionSettings())
    assert float(choice.offsets[0, 0] - choice.offsets[0, 1]) == pytest.approx(0.9, abs=0.25)
    right = ((shifted[0] + choice.offsets[0]).argmax(1) == LABELS).numpy()
    assert choice.scores[0]["val_average"] == pytest.approx(right.mean())
    assert choice.scores[0]["val_worst_group"] == pytest.approx(
        min(right[IDS.numpy() == i].mean() for i in range(4))
    )
    assert not choose(shifted, LABELS, GROUPS, SelectionSettings(offsets=False)).offsets.any()


def test_offsets_level_many_classes():
    labels = torch.arange(3000) % 5
    noise = torch.randn(3000, 5, generator=torch.Generator().manual_seed(0))
    tilted = (2.5 * torch.eye(5)[labels] + noise + torch.linspace(-1, 1, 5))[None]
    plain, tuned = (choose(tilted, labels, None, SelectionSettings(offsets=on)) for on in (False, True))
    assert plain.scores[0]["val_worst_group"] < 0.7 < 0.84 < tuned.scores[0]["val_worst_group"]
