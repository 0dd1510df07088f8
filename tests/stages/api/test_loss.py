import io
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from brdro_pipe import BRDROLoss, UserError
from brdro_pipe.cache.rows import TEST, TRAIN
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.load import load_data
from brdro_pipe.stages.evaluation.metrics import score


def network(outputs=2):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, outputs))


def train(model, criterion, rows, steps):
    features, labels = map(torch.from_numpy, rows[:2])
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in steps:
        batch = torch.randint(len(labels), (128,), generator=torch.Generator().manual_seed(step))
        optimizer.zero_grad()
        criterion(model(features[batch]), labels[batch]).backward()
        optimizer.step()
    return model


def test_helps_the_worst_group_of_tinted_digits():
    data = load_data(DataSettings(dataset="digits"), 0)
    rows, pixels = data.rows, torch.from_numpy(data.inputs.sources / 255).flatten(1).float()
    labels, seen = torch.from_numpy(rows.labels), torch.from_numpy(rows.of(TRAIN))
    worst = []
    for robust in (False, True):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(192, 32), nn.ReLU(), nn.Linear(32, 2))
        criterion = BRDROLoss(model[2]) if robust else nn.CrossEntropyLoss()
        optimizer = torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.01)
        for batch in seen[torch.randint(len(seen), (1200, 64))]:
            optimizer.zero_grad()
            criterion(model(pixels[batch]), labels[batch]).backward()
            optimizer.step()
        worst.append(
            score(rows, rows.of(TEST), model(pixels).argmax(1).numpy()[rows.of(TEST)])["worst_group"]
        )
    assert worst[1] > worst[0] + 0.15


@pytest.mark.parametrize("kind", ["l2", "l1", "vib", "kernel"])
def test_resumes_exactly_from_its_state_dict(shortcut, kind):
    rows, model, resumed = shortcut(300, 0.9, 0), network(), network()
    criterion, fresh = BRDROLoss(model[2], kind), BRDROLoss(resumed[2], kind, seed=1)
    train(model, criterion, rows, range(10))
    torch.save([model.state_dict(), criterion.state_dict()], file := io.BytesIO())
    for part, state in zip([resumed, fresh], torch.load(io.BytesIO(file.getvalue())), strict=True):
        part.load_state_dict(state)
    train(model, criterion, rows, range(10, 20))
    train(resumed, fresh, rows, range(10, 20))
    assert torch.equal(model[0].weight, resumed[0].weight) and criterion.weights.std() > 0
    assert not list(criterion.parameters())


def test_validation_is_the_plain_loss_and_teaches_nothing():
    model, inputs, labels = network(1), torch.randn(9, 6), torch.arange(9.0) % 2
    criterion = BRDROLoss(model[2])
    before, expected = (
        deepcopy(criterion.state_dict()),
        binary_cross_entropy_with_logits(model(inputs)[:, 0], labels),
    )
    with torch.no_grad():
        torch.testing.assert_close(criterion(model(inputs), labels), expected)
    torch.testing.assert_close(criterion.eval()(model(inputs)[:, 0], labels), expected)
    torch.testing.assert_close(criterion.state_dict(), before)


def test_survives_autocast_and_an_overflow():
    model, labels = network(), torch.arange(8) % 2
    criterion = BRDROLoss(model[2])
    for scale in (1, torch.inf, 1):
        with torch.autocast("cpu", torch.bfloat16):
            loss = criterion(model(scale * torch.randn(8, 6)), labels)
    assert loss.isfinite() and loss.dtype == torch.float32


def test_the_model_can_be_copied_and_freed_of_the_hook():
    model = network()
    criterion = BRDROLoss(model[2])
    model(torch.randn(4, 6))
    deepcopy(model)
    criterion.remove_hook()
    torch.save(model, file := io.BytesIO())
    assert b"brdro" not in file.getvalue()


def test_refuses_mistakes():
    model, labels = network(), torch.tensor([0, 1])
    with pytest.raises(UserError, match=r"nn\.Linear"):
        BRDROLoss(model)
    with pytest.raises(UserError, match="beta"):
        BRDROLoss(model[2], beta=-1)
    with pytest.raises(UserError, match="has not just made"):
        BRDROLoss(model[2])(network()(torch.randn(2, 6)), labels)
    with pytest.raises(UserError, match="one-hot"):
        BRDROLoss(model[2])(model(torch.randn(2, 6)), torch.eye(2))
