from copy import deepcopy

import pytest
import torch
from torch.nn import functional

from brdro_pipe.stages.methods.brdro import class_layers, players
from brdro_pipe.stages.methods.brdro.online import live_adversary
from brdro_pipe.stages.methods.brdro.players import ADVERSARIES
from brdro_pipe.stages.methods.grids import columns
from brdro_pipe.stages.methods.registry import Live
from brdro_pipe.stages.methods.weighter import Batch

BETA, LR, ROWS = 0.02, 0.5, 40
SETTINGS = columns([{"beta": BETA, "lr": LR, "top_fraction": 0.1}])


def random_batch(seed):
    generator = torch.Generator().manual_seed(seed)
    losses, labels = (
        3 * torch.rand(1, ROWS, generator=generator),
        torch.randint(3, (ROWS,), generator=generator),
    )
    return Batch(losses, labels, torch.arange(ROWS), torch.randn(ROWS, 6, generator=generator))


def warmed(kind):
    adversary = ADVERSARIES[kind](SETTINGS, 3, 6, 0)
    for seed in range(5):
        adversary(random_batch(seed))
    return adversary


def own_class(layer, batch):
    return torch.einsum("roi,ri->ro", layer[batch.labels, 0], functional.pad(batch.features, (0, 1), value=1))


def payoff(batch, weights):
    eta = batch.losses[0].sort(descending=True).values[ROWS // 10]
    return ((batch.losses[0] - eta) * weights).mean()


@pytest.mark.parametrize("kind", ["l2", "l1"])
def test_a_linear_step_is_autograds_then_the_penaltys(kind):
    adversary, batch = warmed(kind), random_batch(9)
    layer = adversary.layer.clone().requires_grad_()
    weights = own_class(layer, batch)[:, 0].sigmoid()
    moved = layer + LR * torch.autograd.grad(payoff(batch, weights), layer)[0]
    expected = moved / (1 + 2 * LR * BETA) if kind == "l2" else functional.softshrink(moved, LR * BETA)
    torch.testing.assert_close(adversary(batch)[0], weights / weights.sum())
    torch.testing.assert_close(adversary.layer, expected)


def test_a_vib_step_is_autograds():
    adversary, batch = warmed("vib"), random_batch(9)
    layer, output = adversary.layer.clone().requires_grad_(), adversary.output.clone().requires_grad_()
    mean, raw = own_class(layer, batch).chunk(2, 1)
    posterior = torch.distributions.Normal(mean, functional.softplus(raw + players.UNIT_SOFTPLUS))
    noise = adversary.noise.T[(batch.rows + 6 * players.NOISE_STRIDE) % players.NOISE_ROWS]
    hidden = functional.pad((mean + posterior.scale * noise).relu(), (0, 1), value=1)
    weights = (hidden * output[0].T[batch.labels]).sum(1).sigmoid()
    divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1)).sum(1).mean()
    by_layer, by_output = torch.autograd.grad(payoff(batch, weights) - BETA * divergence, [layer, output])
    torch.testing.assert_close(adversary(batch)[0], weights / weights.sum())
    damped = LR / (1 + LR * BETA * players.FEATURE_LENGTH**2)
    torch.testing.assert_close(adversary.layer, layer + damped * by_layer)
    torch.testing.assert_close(adversary.output, output + LR * by_output)


@pytest.mark.parametrize("kind", ADVERSARIES)
def test_the_gpus_products_equal_the_cpus(kind, monkeypatch):
    blockwise = warmed(kind).layer
    monkeypatch.setattr(class_layers, "BLOCKWISE_DEVICES", ())
    assert blockwise.any()
    torch.testing.assert_close(warmed(kind).layer, blockwise)


@pytest.mark.parametrize("kind", ADVERSARIES)
def test_a_live_adversary_resumes_from_its_state_and_reads_no_value_in_a_step(kind):
    live = Live(random_batch(0).labels, 3, 6, 0, {}, None, {})
    running, resumed, last = live_adversary(kind, live), live_adversary(kind, live), random_batch(9)
    for seed in range(5):
        running(random_batch(seed))
    resumed.load_state_dict(deepcopy(running.state_dict()))
    assert torch.equal(running(last), resumed(last))
    running.to("meta")(Batch(*(tensor.to("meta") for tensor in vars(last).values())))
