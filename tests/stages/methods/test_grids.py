import pytest

from brdro_pipe.configs.errors import UserError
from brdro_pipe.stages.methods.grids import expand, second_phase

DEFAULTS = {"alpha": [0.1, 0.2], "step": [1]}


def test_given_values_replace_the_defaults():
    assert expand(DEFAULTS, {"alpha": [1], "step": [2, 3]}) == [
        {"alpha": 1, "step": 2},
        {"alpha": 1, "step": 3},
    ]


@pytest.mark.parametrize(
    "given", [{"alpha": []}, {"alpha": [0]}, {"alpha": [1.5]}, {"alpha": [float("nan")]}, {"step": [2.5]}]
)
def test_impossible_values_are_refused(given):
    with pytest.raises(UserError, match="Each value must be"):
        expand(DEFAULTS, given)


def test_a_huge_grid_is_refused_before_it_is_built():
    with pytest.raises(UserError, match="the limit is"):
        expand(DEFAULTS, {"alpha": [0.1] * 10**5, "step": [1] * 10**5})


def test_the_second_phase_passes_over_the_first_phases_parameters():
    assert second_phase({"step_size": 0.1}, {"clusters": 4, "step_size": 0.5}) == {"step_size": 0.5}
