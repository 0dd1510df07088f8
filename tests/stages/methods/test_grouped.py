import numpy as np
import pytest
import torch

from brdro_pipe.stages.methods.grouped import Grouped, Members

ROWS = 200


def drawn(seed):
    """Disjoint groups with gaps in their ids, and overlapping ones that leave some rows out."""
    rng = np.random.default_rng(seed)
    masks = [rng.choice([0, 3, 4], ROWS) == np.arange(5)[:, None], rng.random((3, ROWS)) < 0.3]
    grouped = Grouped([Members(*map(torch.from_numpy, mask.nonzero())) for mask in masks], ROWS)
    return grouped, [mask[mask.any(1)] for mask in masks], rng.random((ROWS, 4))


@pytest.mark.parametrize("seed", range(5))
def test_each_grouping_has_its_own_worst_and_smallest_group(seed):
    grouped, masks, right = drawn(seed)
    expected = [np.min([right[group].mean(0) for group in mask], 0) for mask in masks]
    np.testing.assert_allclose(grouped.worst(torch.from_numpy(right)), expected)
    np.testing.assert_allclose(grouped.soft_worst(torch.from_numpy(right)), expected, atol=0.04)
    assert grouped.fewest.tolist() == [mask.sum(1).min() for mask in masks]


def test_the_slope_agrees_with_finite_differences():
    grouped, _, right = drawn(0)
    assert torch.autograd.gradcheck(grouped.soft_worst, torch.from_numpy(right).requires_grad_())
