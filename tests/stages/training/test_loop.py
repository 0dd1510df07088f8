from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from brdro_pipe import UserError
from brdro_pipe.configs.settings import TrainSettings
from brdro_pipe.stages.methods.weighter import Weighter
from brdro_pipe.stages.training.feeds import TokenFeed, VectorFeed
from brdro_pipe.stages.training.hardware import Hardware
from brdro_pipe.stages.training.inference import feature_blocks
from brdro_pipe.stages.training.loop import Training
from brdro_pipe.stages.training.networks.mlp import Mlp
from brdro_pipe.stages.training.schedule import epoch_batches, rate_factor

CPU = Hardware(torch.device("cpu"), 0)
VALUES = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
LABELS, ROWS = (VALUES[:, 0] > 0).astype(np.int64), np.arange(40)


def network(**train):
    torch.manual_seed(0)
    return Mlp.restore(TrainSettings(**train), 2, {"widths": [3, 5]}, Path())


def test_training_equals_a_plain_torch_loop(tmp_path):
    ours = network(epochs=4, batch_size=40, optimizer="sgd", lr=0.1, weight_decay=0.01, schedule="cosine")
    plain = torch.nn.Sequential(deepcopy(ours.body), deepcopy(ours.head))
    Training(ours, VectorFeed(VALUES), ROWS, LABELS, Weighter(), 0, CPU).run(tmp_path / "state", lambda _: {})
    optimiser = torch.optim.SGD(plain.parameters(), 0.1, 0.9, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 4)
    for _ in range(4):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(plain(torch.tensor(VALUES)), torch.tensor(LABELS)).backward()
        optimiser.step()
        schedule.step()
    torch.testing.assert_close(list(ours.parameters()), list(plain.parameters()))


def test_a_damaged_checkpoint_is_not_resumed_from(tmp_path):
    def train():
        trained = network(epochs=2, batch_size=8)
        Training(trained, VectorFeed(VALUES), ROWS, LABELS, Weighter(), 0, CPU).run(checkpoint, lambda _: {})
        return trained.state_dict()

    checkpoint = tmp_path / "state"
    whole = train()
    weight = whole["head.weight"].numpy().tobytes()
    assert weight in checkpoint.read_bytes()
    checkpoint.write_bytes(checkpoint.read_bytes().replace(weight, bytes(len(weight))))
    torch.testing.assert_close(train(), whole, rtol=0, atol=0)


def test_an_overflow_in_half_precision_stops_with_its_cause():
    huge = network(precision="bf16")
    huge.body[0].weight.data.fill_(3.4e38)  # finite in fp32, but not in bf16
    with pytest.raises(UserError, match=r"overflowed.*fp32"):
        list(feature_blocks(huge, VectorFeed(np.full((4, 3), 1e-3, np.float32)), np.arange(4), CPU, ""))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(2, 300), st.integers(2, 40), st.booleans())
def test_an_epoch_holds_each_row_once_and_no_batch_of_one(rows, size, by_length):
    batches = epoch_batches(rows, size, None, np.arange(rows) % 7 if by_length else None, 0)
    assert sorted(np.concatenate(batches)) == list(range(rows))
    assert all(2 <= len(batch) <= size + 1 for batch in batches)


def test_rows_are_drawn_in_proportion_to_their_weights():
    weights = torch.tensor([3.0, 1.0, 0.0]).repeat(2000)
    drawn = np.bincount(np.concatenate(epoch_batches(6000, 32, weights, None, 0)) % 3, minlength=3)
    np.testing.assert_allclose(drawn / 6000, [0.75, 0.25, 0], atol=0.02)


def test_the_linear_and_exponential_schedules():
    assert rate_factor(TrainSettings(epochs=2, schedule="linear"), 5, 10) == 0.75
    assert rate_factor(TrainSettings(schedule="exponential", lr_decay=0.5), 25, 10) == 0.25


def test_a_batch_is_padded_only_to_its_longest_row():
    feed = TokenFeed({"input_ids": [[5], [6, 7], [1, 2, 3, 4]]}, np.array([1, 2, 4]), padding_id=9)
    batch = feed.load(np.array([1, 0]), None)
    assert batch["input_ids"].tolist() == [[6, 7], [5, 9]]
    assert batch["attention_mask"].tolist() == [[1, 1], [1, 0]]
