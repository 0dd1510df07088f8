import pytest

import brdro_pipe
from brdro_pipe import UserError
from brdro_pipe.graph import Graph


@pytest.fixture
def head(table, work):
    brdro_pipe.extract(workdir=work, **table)
    return brdro_pipe.adversary(workdir=work)["results"][0]


def test_by_default_training_goes_on_from_the_repaired_model(head, work):
    unmoved = brdro_pipe.retrain(workdir=work, lr=1e-12, offsets=False)["results"][0]
    assert unmoved["val"] == head["val"]


@pytest.mark.parametrize(
    ("options", "start", "rate"),
    [
        ({}, "repaired", 0.001),
        ({"config": {"train": {"lr": 0.02}}}, "repaired", 0.002),
        ({"lr": 0.02}, "repaired", 0.02),
        ({"hidden": [4]}, "pretrained", 0.01),
        ({"method": "brdro-l2"}, "pretrained", 0.01),
    ],
)
def test_the_start_and_its_rate(head, work, options, start, rate):
    settings = Graph(work).record(brdro_pipe.retrain(workdir=work, **options)["results"][0]["id"]).settings
    assert (settings["retrain"]["start"], settings["train"]["lr"]) == (start, pytest.approx(rate))


def test_a_repaired_start_is_refused_for_another_network(head, work):
    with pytest.raises(UserError, match="another hidden"):
        brdro_pipe.retrain(workdir=work, start="repaired", hidden=[4])
