"""The adversaries of Algorithm 1: one for each trial and class, climbing Equation 5 a batch at a time.

The gradients are written out, since autograd's bookkeeping would cost more than the step itself.
"""

import math
from dataclasses import replace

import torch
from torch import nn
from torch.nn import functional

from brdro_pipe.configs.settings import Kind
from brdro_pipe.stages.methods.weighter import Batch, Weighter

# Adversaries expect centred features of this root-mean-square length, so that β and the step size
# mean the same on any network.
FEATURE_LENGTH = 10.0
LATENT_WIDTH = 4
RANDOM_FEATURES = 512
NOISE_ROWS, NOISE_STRIDE = 8191, 3571  # primes, so that a row meets every draw before any repeats
UNIT_SOFTPLUS = math.log(math.e - 1)


class Adversary(Weighter):
    """Maximises mean((loss - eta) * weight) less β times its bitrate. Each setting is [trials].

    `layer` is [trials, classes, outputs, inputs + 1], and `mean_layer` its average over all steps.
    """

    def __init__(self, settings: dict[str, torch.Tensor], classes: int, outputs: int, inputs: int) -> None:
        super().__init__()
        self.beta = nn.Buffer(settings["beta"].view(-1, 1, 1, 1), persistent=False)
        self.lr = nn.Buffer(settings["lr"].view(-1, 1, 1, 1), persistent=False)
        self.top_fraction = nn.Buffer(settings["top_fraction"].view(-1, 1), persistent=False)
        self._largest_fraction = float(self.top_fraction.max())
        self.layer = nn.Buffer(torch.zeros(len(self.beta), classes, outputs, inputs + 1))
        self.mean_layer = nn.Buffer(self.layer.clone())
        self.steps = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def forward(self, batch: Batch) -> torch.Tensor:
        """The weights from before this step, scaled to sum to 1 so that small ones do not stall the learner."""
        self.steps += 1
        self.mean_layer.lerp_(self.layer, 1 / self.steps)
        scores = self._climb(self._inputs(batch.features), batch)
        return functional.logsigmoid(scores).softmax(1)

    def scores(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """[trials, rows]: the averaged adversary's weights, before the sigmoid."""
        raise NotImplementedError

    def bits(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """[trials]: the quantity that β penalises, for the averaged adversary on those rows."""
        raise NotImplementedError

    def _climb(self, inputs: torch.Tensor, batch: Batch) -> torch.Tensor:
        """Takes one step, and returns the scores from before it."""
        raise NotImplementedError

    def _inputs(self, features: torch.Tensor) -> torch.Tensor:
        return functional.pad(features, (0, 1), value=1.0)

    def _score_gradient(self, scores: torch.Tensor, losses: torch.Tensor) -> torch.Tensor:
        """Of the objective's first term. Eta is the largest loss outside the batch's top fraction."""
        size = losses.shape[1]
        deepest = min(size - 1, math.ceil(self._largest_fraction * size))
        ranks = (self.top_fraction * size).round().clamp(min=1).clamp(max=deepest).long()
        eta = losses.topk(deepest + 1).values.gather(1, ranks)
        weights = scores.sigmoid()
        return (losses - eta).mul_(weights).mul_(1 - weights).div_(size)

    def _add_to_layer(self, change: torch.Tensor, inputs: torch.Tensor, labels: torch.Tensor) -> None:
        """Moves each row's own class along its inputs, by `change` [trials, outputs, rows]."""
        spread = change.unsqueeze(1) * self._members(labels).unsqueeze(1)
        self.layer.view(-1, inputs.shape[1]).addmm_(spread.view(-1, len(labels)), inputs)

    def _members(self, labels: torch.Tensor) -> torch.Tensor:
        return (torch.arange(self.layer.shape[1], device=labels.device).unsqueeze(1) == labels).float()


def _own_class(layer: torch.Tensor, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """[trials, outputs, rows]: what the layer of each row's class makes of it."""
    trials, classes, outputs, width = layer.shape
    every_class = (layer.view(-1, width) @ inputs.T).view(trials, classes, outputs, -1)
    return every_class.gather(1, labels.expand(trials, 1, outputs, -1)).squeeze(1)


class L2Adversary(Adversary):
    """A linear layer whose squared length is its divergence from a Gaussian prior."""

    def __init__(self, settings: dict[str, torch.Tensor], classes: int, width: int, seed: int) -> None:
        super().__init__(settings, classes, 1, width)

    def scores(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return _own_class(self.mean_layer, self._inputs(features), labels).squeeze(1)

    def bits(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.mean_layer.square().sum((1, 2, 3)) / math.log(2)

    def _climb(self, inputs: torch.Tensor, batch: Batch) -> torch.Tensor:
        scores = _own_class(self.layer, inputs, batch.labels).squeeze(1)
        gradient = self._score_gradient(scores, batch.losses)
        self._add_to_layer(gradient.unsqueeze(1) * self.lr[:, 0], inputs, batch.labels)
        self._shrink()
        return scores

    def _shrink(self) -> None:
        """The penalty's proximal step, which is stable for any β."""
        self.layer /= 1 + 2 * self.lr * self.beta


class L1Adversary(L2Adversary):
    """A sparse linear layer."""

    def bits(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.mean_layer.abs().sum((1, 2, 3)) / math.log(2)

    def _shrink(self) -> None:
        threshold = self.lr * self.beta
        self.layer -= self.layer.clamp(-threshold, threshold)


class KernelAdversary(L2Adversary):
    """A function of bounded norm under a Gaussian kernel, through random Fourier features."""

    def __init__(self, settings: dict[str, torch.Tensor], classes: int, width: int, seed: int) -> None:
        super().__init__(settings, classes, RANDOM_FEATURES, seed)
        generator = torch.Generator().manual_seed(seed)
        self.frequencies = nn.Buffer(
            torch.randn(width, RANDOM_FEATURES, generator=generator) / FEATURE_LENGTH
        )
        self.phases = nn.Buffer(2 * math.pi * torch.rand(RANDOM_FEATURES, generator=generator))

    def _inputs(self, features: torch.Tensor) -> torch.Tensor:
        waves = torch.addmm(self.phases, features, self.frequencies).cos_()
        return super()._inputs(waves.mul_(FEATURE_LENGTH * math.sqrt(2 / RANDOM_FEATURES)))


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

    def scores(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        mean, _ = self._encode(self.mean_layer, self._inputs(features), labels)
        return (self._hidden(mean) * self.mean_output[:, :, labels]).sum(1)

    def bits(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        mean, raw_deviation = self._encode(self.mean_layer, self._inputs(features), labels)
        deviation = functional.softplus(raw_deviation)
        divergence = (mean.square() + deviation.square() - 1) / 2 - deviation.log()
        return divergence.sum(1).mean(1) / math.log(2)

    def _encode(
        self, layer: torch.Tensor, inputs: torch.Tensor, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        mean, raw_deviation = _own_class(layer, inputs, labels).chunk(2, 1)
        return mean, (raw_deviation + UNIT_SOFTPLUS).clamp_(min=-20)

    def _hidden(self, latent: torch.Tensor) -> torch.Tensor:
        return functional.pad(latent.relu(), (0, 0, 0, 1), value=1.0)

    def _climb(self, inputs: torch.Tensor, batch: Batch) -> torch.Tensor:
        self.mean_output.lerp_(self.output, 1 / self.steps)
        members = self._members(batch.labels)
        noise = self.noise[:, (batch.rows + self.steps * NOISE_STRIDE) % NOISE_ROWS]
        mean, raw_deviation = self._encode(self.layer, inputs, batch.labels)
        deviation = functional.softplus(raw_deviation)
        hidden = self._hidden(torch.addcmul(mean, deviation, noise))
        output = self.output @ members
        scores = (hidden * output).sum(1)

        by_score = self._score_gradient(scores, batch.losses).unsqueeze(1)
        by_latent = hidden[:, :-1].sign().mul_(output[:, :-1]).mul_(by_score)
        lr, beta = self.lr[:, 0], self.beta[:, 0]
        price = beta / len(batch.labels)
        by_mean = by_latent - price * mean
        by_deviation = (by_latent * noise - price * (deviation - 1 / deviation)).mul_(raw_deviation.sigmoid())
        # The penalty's curvature grows with β; the damping keeps the step stable whatever its value.
        damped = lr / (1 + lr * beta * FEATURE_LENGTH**2)
        self._add_to_layer(torch.cat([by_mean, by_deviation], 1).mul_(damped), inputs, batch.labels)
        self.output += lr * ((hidden * by_score) @ members.T)
        return scores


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
