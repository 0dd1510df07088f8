import pytest
import torch

from brdro_pipe.stages.methods.trust import estimate_trust, restrain


def trust_of(classes, distance, rate, fitted=3000):
    generator = torch.Generator().manual_seed(0)
    truth = torch.arange(3000) % classes
    rows = torch.randn(3000, 8, generator=generator) + distance * torch.eye(8)[truth]
    flipped = torch.rand(3000, generator=generator) < rate
    labels = (truth + flipped * torch.randint(1, classes, (3000,), generator=generator)) % classes
    return estimate_trust(rows / rows.std(), labels, classes, torch.arange(fitted), generator), flipped


@pytest.mark.parametrize(("classes", "rate", "fitted"), [(2, 0.1, 3000), (2, 0.25, 3000), (5, 0.2, 1500)])
def test_flipped_labels_are_counted_and_found(classes, rate, fitted):
    trust, flipped = trust_of(classes, 3, rate, fitted)
    assert trust.flip_rate == pytest.approx(rate, abs=0.03)
    assert trust.clean[flipped].mean() < 0.25
    assert trust.clean[~flipped].mean() > 0.9


@pytest.mark.parametrize("distance", [0, 0.5, 1.5, 6])
def test_a_clean_task_is_trusted_however_hard(distance):
    trust, _ = trust_of(2, distance, 0)
    assert trust.flip_rate == 0
    assert (trust.clean == 1).all()


def test_many_overlapping_classes_are_not_taken_for_noise():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(1200) % 200
    rows = (
        torch.randn(200, 2, generator=generator)[labels] + torch.randn(1200, 2, generator=generator) ** 3 / 9
    )
    assert estimate_trust(rows, labels, 200, torch.arange(1200), generator).flip_rate == 0


def test_restraint_moves_weight_from_suspect_rows_within_their_class():
    clean, labels = torch.tensor([0.2, 0.99, 0.99, 0.99, 0.99, 0.4]), torch.tensor([0, 0, 0, 1, 1, 1])
    weights = restrain(torch.tensor([[0.3, 0.1, 0.1, 0.3, 0.15, 0.05]]), clean, labels, 2)[0]
    assert weights[0] < 1 / 6
    assert weights[:3].sum() == pytest.approx(0.5)
    assert weights[3:].tolist() == pytest.approx([0.3, 0.15, 0.05])
