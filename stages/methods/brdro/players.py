"""The adversaries of Algorithm 1: one for each trial and class, climbing Equation 5 a batch at a time.

The gradients are written out, since autograd's bookkeeping would cost more than the step itself.
"""

import math
from dataclasses import replace

import torch
from torch import nn
from torch.nn import functional

from brdro_pipe.configs.settings import Kind
from brdro_pipe.stages.methods.brdro.class_layers import apply_layer, class_members, move_layer
from brdro_pipe.stages.methods.weighter import Batch, Weighter

# Adversaries expect centred features of this root-mean-square length, so that β and the step size
# mean the same on any network.
FEATURE_LENGTH = 10.0
LATENT_WIDTH = 4
RANDOM_FEATURES = 512
NOISE_ROWS, NOISE_STRIDE = 8191, 3571  # primes, so that a row meets every draw before any repeats
LEAST_SCORE = -40.0  # smaller weights would be slow denormals
UNIT_SOFTPLUS = math.log(math.e - 1)


class Player(Weighter):
    """An adversary that learns batch by batch. What it reports is of its average over all steps."""

    def scores(self, features: torch.Tensor, labels: torch.Tensor, trial: int) -> torch.Tensor:
        """[rows]: one trial's weights, before the sigmoid."""
        raise NotImplementedError

    def bits(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """[trials]: the quantity that β penalises, on those rows."""
        raise NotImplementedError


class Adversary(Player):
    """Maximises mean((loss - eta) * weight) less β times its bitrate. Each setting is [trials].

    `layer` is [classes, trials, outputs, inputs + 1], and `mean_layer` its average over all steps.
    """

    gain = 1.0  # brings the features to FEATURE_LENGTH
    columns = slice(None)  # of the features, that it sees

    def __init__(self, settings: dict[str, torch.Tensor], classes: int, outputs: int, inputs: int) -> None:
        super().__init__()
        self.beta = nn.Buffer(settings["beta"].view(-1, 1, 1), persistent=False)
        self.lr = nn.Buffer(settings["lr"].view(-1, 1, 1), persistent=False)
        self.top_fraction = nn.Buffer(settings["top_fraction"].view(-1, 1), persistent=False)
        self._largest_fraction = float(self.top_fraction.max())
        self.layer = nn.Buffer(torch.zeros(classes, len(self.beta), outputs, inputs + 1))
        self.mean_layer = nn.Buffer(self.layer.clone())
        self.steps = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def forward(self, batch: Batch) -> torch.Tensor:
        """The weights from before this step. They sum to 1, so that small ones cannot stall the learner."""
        self.mean_layer.lerp_(self.layer, 1 / self.steps.add_(1))
        labels, order = batch.labels.sort(stable=True)
        inputs = self._inputs(batch.features.index_select(0, order))
        weights = self._climb(Batch(batch.losses.index_select(1, order), labels, batch.rows[order], inputs))
        return (weights / weights.sum(1, keepdim=True)).index_select(1, order.argsort())

    def scores(self, features: torch.Tensor, labels: torch.Tensor, trial: int) -> torch.Tensor:
        labels, order = labels.sort()
        return self._mean_scores(self._inputs(features[order]), labels, trial)[order.argsort()]

    def _climb(self, batch: Batch) -> torch.Tensor:
        """Takes one step on inputs sorted by label, and returns the weights from before it."""
        raise NotImplementedError

    def _mean_scores(self, inputs: torch.Tensor, labels: torch.Tensor, trial: int) -> torch.Tensor:
        raise NotImplementedError

    def _inputs(self, features: torch.Tensor) -> torch.Tensor:
        return functional.pad(self._expand(features[:, self.columns] * self.gain), (0, 1), value=1.0)

    def _expand(self, features: torch.Tensor) -> torch.Tensor:
        return features

    def _score_gradient(self, weights: torch.Tensor, losses: torch.Tensor) -> torch.Tensor:
        """Of the objective's first term. Eta is the largest loss outside the batch's top fraction."""
        size = losses.shape[1]
        deepest = min(size - 1, math.ceil(self._largest_fraction * size))
        ranks = (self.top_fraction * size).round().clamp(min=1).clamp(max=deepest).long()
        eta = losses.topk(deepest + 1).values.gather(1, ranks)
        return (losses - eta).mul_(weights).mul_(1 - weights).div_(size)


def _to_weights(scores: torch.Tensor) -> torch.Tensor:
    return scores.clamp_(min=LEAST_SCORE).sigmoid_()


class L2Adversary(Adversary):
    """A linear layer whose squared length is its divergence from a Gaussian prior."""

    def __init__(self, settings: dict[str, torch.Tensor], classes: int, width: int, seed: int) -> None:
        super().__init__(settings, classes, 1, width)

    def bits(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.mean_layer.square().sum((0, 2, 3)) / math.log(2)

    def _mean_scores(self, inputs: torch.Tensor, labels: torch.Tensor, trial: int) -> torch.Tensor:
        return apply_layer(self.mean_layer[:, trial, None], inputs, labels)[0, 0]

    def _climb(self, batch: Batch) -> torch.Tensor:
        weights = _to_weights(apply_layer(self.layer, batch.features, batch.labels).squeeze(1))
        gradient = self._score_gradient(weights, batch.losses)
        move_layer(self.layer, gradient.unsqueeze(1) * self.lr, batch.features, batch.labels)
        self._shrink()
        return weights

    def _shrink(self) -> None:
        """The penalty's proximal step, which is stable for any β."""
        self.layer.mul_(1 / (1 + 2 * self.lr * self.beta))


class L1Adversary(L2Adversary):
    """A sparse linear layer."""

    def bits(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.mean_layer.abs().sum((0, 2, 3)) / math.log(2)

    def _shrink(self) -> None:
        threshold = self.lr * self.beta
        self.layer.sub_(self.layer.clamp(-threshold, threshold))


class KernelAdversary(L2Adversary):
    """A function of bounded norm under a Gaussian kernel, through random Fourier features."""

    def __init__(self, settings: dict[str, torch.Tensor], classes: int, width: int, seed: int) -> None:
        super().__init__(settings, classes, RANDOM_FEATURES, seed)
        generator = torch.Generator().manual_seed(seed)
        self.frequencies = nn.Buffer(
            torch.randn(width, RANDOM_FEATURES, generator=generator) / FEATURE_LENGTH
        )
        self.phases = nn.Buffer(2 * math.pi * torch.rand(RANDOM_FEATURES, generator=generator))

    def _expand(self, features: torch.Tensor) -> torch.Tensor:
        waves = torch.addmm(self.phases, features, self.frequencies).cos_()
        return waves.mul_(FEATURE_LENGTH * math.sqrt(2 / RANDOM_FEATURES))


class VibAdversary(Adversary):
    """One hidden layer of Gaussian units, which pay for their divergence from a standard normal."""

    def __init__(self, settings: dict[str, torch.Tensor], classes: int, width: int, seed: int) -> None:
        super().__init__(settings, classes, 2 * LATENT_WIDTH, width)
        # The encoder starts at the prior. The output layer's last entry is its bias.
        start = torch.tensor([1.0, -1.0] * (LATENT_WIDTH // 2) + [0.0])
        self.output = nn.Buffer(start.view(1, -1, 1).repeat(len(self.beta), 1, classes))
        self.mean_output = nn.Buffer(self.output.clone())
        # Draws come from a table, by row and step: the same on any device, rank and resumed run.
        generator = torch.Generator().manual_seed(seed)
        self.noise = nn.Buffer(torch.randn(LATENT_WIDTH, NOISE_ROWS, generator=generator))

    def bits(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        labels, order = labels.sort()
        mean, deviation, _ = self._encode(self.mean_layer, self._inputs(features[order]), labels)
        divergence = (mean.square() + deviation.square() - 1) / 2 - deviation.log()
        return divergence.sum(1).mean(1) / math.log(2)

    def _mean_scores(self, inputs: torch.Tensor, labels: torch.Tensor, trial: int) -> torch.Tensor:
        mean = self._encode(self.mean_layer[:, trial, None], inputs, labels)[0]
        return (self._hidden(mean)[0] * self.mean_output[trial][:, labels]).sum(0)

    def _encode(self, layer: torch.Tensor, inputs: torch.Tensor, labels: torch.Tensor) -> list[torch.Tensor]:
        """The latent units' means and deviations, and the slope of the softplus that gives the deviations."""
        mean, raw = apply_layer(layer, inputs, labels).chunk(2, 1)
        grown = (raw + UNIT_SOFTPLUS).clamp_(-8, 40).exp_()
        total = grown + 1
        return [mean, total.log(), grown.div_(total)]

    def _hidden(self, latent: torch.Tensor) -> torch.Tensor:
        return functional.pad(latent.relu(), (0, 0, 0, 1), value=1.0)

    def _climb(self, batch: Batch) -> torch.Tensor:
        self.mean_output.lerp_(self.output, 1 / self.steps)
        members = class_members(batch.labels, len(self.layer))
        noise = self.noise.index_select(1, (batch.rows + self.steps * NOISE_STRIDE) % NOISE_ROWS)
        mean, deviation, slope = self._encode(self.layer, batch.features, batch.labels)
        hidden = self._hidden(torch.addcmul(mean, deviation, noise))
        output = self.output @ members
        weights = _to_weights((hidden * output).sum(1))

        by_score = self._score_gradient(weights, batch.losses).unsqueeze(1)
        by_latent = hidden[:, :-1].sign().mul_(output[:, :-1]).mul_(by_score)
        lr, beta = self.lr, self.beta
        price = beta / len(batch.labels)
        by_mean = by_latent - price * mean
        by_deviation = (by_latent * noise - price * (deviation - 1 / deviation)).mul_(slope)
        # The penalty's curvature grows with β; the damping keeps the step stable whatever its value.
        damped = lr / (1 + lr * beta * FEATURE_LENGTH**2)
        move_layer(
            self.layer, torch.cat([by_mean, by_deviation], 1).mul_(damped), batch.features, batch.labels
        )
        self.output.addcmul_(lr, (hidden * by_score) @ members.T)
        return weights


ADVERSARIES: dict[Kind, type[L2Adversary] | type[VibAdversary]] = {
    "vib": VibAdversary,
    "l2": L2Adversary,
    "l1": L1Adversary,
    "kernel": KernelAdversary,
}


class Rescaled(Weighter):
    """Hands an adversary a moving network's features, centred and scaled by running averages."""

    LEAST_RATE = 0.02

    def __init__(self, adversary: Adversary, width: int) -> None:
        super().__init__()
        self.adversary = adversary
        self.centre = nn.Buffer(torch.zeros(width))
        self.variance = nn.Buffer(torch.zeros(()))

    def forward(self, batch: Batch) -> torch.Tensor:
        rate = (1 / (self.adversary.steps + 1)).clamp(min=self.LEAST_RATE)
        centred = batch.features - self.centre.lerp_(batch.features.mean(0), rate)
        variance = centred.square().sum(1).mean()
        self.variance.lerp_(variance, rate)
        # Features that grow faster than the average follows must not throw the adversary.
        length = torch.maximum(self.variance, variance / 2).sqrt().clamp(min=1e-20)
        return self.adversary(replace(batch, features=centred / length * FEATURE_LENGTH))
