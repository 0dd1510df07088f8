"""Estimates how often labels are flipped, and which, from logits that were not fitted on their own rows."""

from dataclasses import dataclass

import torch
from torch.nn.functional import one_hot

from brdro_pipe.stages.methods.heads import Heads, fit_heads, trial_slices

FOLDS = 4
# A strongly decayed head follows a shortcut, and would take its exceptions for wrong labels.
DECAYS = (0.01, 0.0005)
EVIDENCE = 5.0  # nats by which flips must explain the labels better than a hard task does
# Flips show only on rows whose class is beyond doubt: at least this part of them must be this certain.
ANCHORS, CERTAIN = 0.03, 0.9
PRIOR = 0.1
SCORING_STEPS = 30
MARGIN = 0.8  # on the limits to upweighting, since the probabilities are estimates


@dataclass(frozen=True)
class Trust:
    flip_rate: float
    clean: torch.Tensor  # [rows] the probability that each label is right
    decay: float  # at which heads predict these labels best


@dataclass(frozen=True)
class _NoiseModel:
    """The true class follows scaled and shifted logits; its label is flipped evenly to another at `rate`."""

    rate: torch.Tensor
    scale: torch.Tensor
    shifts: torch.Tensor

    def truth(self, logits: torch.Tensor) -> torch.Tensor:
        return (logits * self.scale + self.shifts).softmax(1)

    def chances(self, logits: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The chances of each row's label coming about unflipped, and flipped."""
        own = self.truth(logits).gather(1, labels[:, None])[:, 0]
        return own * (1 - self.rate) + 1e-12, (1 - own) * self.rate / max(1, len(self.shifts) - 1)

    def cost(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return -torch.add(*self.chances(logits, labels)).log().sum()

    def slopes(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Of each row's log-likelihood, in the logit of twice the rate, the scale's log and the shifts."""
        kept, flipped = self.chances(logits, labels)
        chance, own = kept + flipped, kept / (1 - self.rate)
        by_rate = (flipped - own * self.rate) * (1 - 2 * self.rate) / chance
        errors = one_hot(labels, len(self.shifts)) - self.truth(logits)
        by_shift = errors * ((kept - own * self.rate / max(1, len(self.shifts) - 1)) / chance)[:, None]
        return torch.column_stack([by_rate, self.scale * (by_shift * logits).sum(1), by_shift])


def estimate_trust(
    rows: torch.Tensor,
    labels: torch.Tensor,
    classes: int,
    sample: torch.Tensor,
    generator: torch.Generator,
    evidence: float = EVIDENCE,
) -> Trust:
    """Fits on the rows at `sample`, and answers for all. The rate is 0 unless the labels clearly show one."""
    folds = (torch.randperm(len(rows), generator=generator) % FOLDS).to(rows.device)
    seen, seen_labels, seen_folds = rows[sample], labels[sample], folds[sample]
    weights = (seen_folds != torch.arange(FOLDS, device=rows.device)[:, None]).float()
    fits, heads = [], None
    for decay in DECAYS:
        heads = fit_heads(seen, seen_labels, classes, weights, decay, start=heads, tolerance=1e-3)
        logits = _unseen_logits(heads, seen, seen_folds)
        model = _fit_noise(logits, seen_labels, flips=True)
        fits.append((float(model.cost(logits, seen_labels)), decay, heads, logits, model))
    cost, decay, heads, logits, model = min(fits, key=lambda fit: fit[0])
    gain = _fit_noise(logits, seen_labels, flips=False).cost(logits, seen_labels) - cost
    if gain < evidence or model.truth(logits).amax(1).quantile(1 - ANCHORS) < CERTAIN:
        return Trust(0.0, rows.new_ones(len(rows)), decay)
    kept, flipped = model.chances(_unseen_logits(heads, rows, folds), labels)
    return Trust(float(model.rate), kept / (kept + flipped), decay)


def restrain(weights: torch.Tensor, clean: torch.Tensor, labels: torch.Tensor, classes: int) -> torch.Tensor:
    """Holds suspect rows below the mean weight, and gives what they lose to the rest of their class.

    A row is suspect if it is more likely mislabelled than not, or if upweighting it would leave the
    upweighted rows likelier to be mislabelled than the others. `weights` is [trials, rows], summing to 1.
    """
    doubt, mean = 1 - clean, 1 / len(clean)
    ranked, order = doubt.sort()
    excess = ((ranked - MARGIN * doubt.mean()) * (weights[:, order] > mean)).cumsum(1)
    suspect = doubt > (ranked * (excess <= 0)).amax(1, keepdim=True).clamp(max=0.5)
    held, free = weights.clamp(max=MARGIN * mean) * suspect, weights * ~suspect
    owed, kept = (
        weights.new_zeros(len(weights), classes).index_add_(1, labels, part)
        for part in (weights - held, free)
    )
    restrained = held + free * (owed / kept.clamp(min=1e-20))[:, labels]
    return restrained / restrained.sum(1, keepdim=True)


def _unseen_logits(heads: Heads, rows: torch.Tensor, folds: torch.Tensor) -> torch.Tensor:
    """[rows, classes], each row's from the head that left its fold out."""
    parts = []
    for part in trial_slices(len(rows), heads.bias.numel()):
        logits = heads.logits(rows[part]).take_along_dim(folds[None, part, None], 0)[0]
        parts.append((logits - logits.amax(1, keepdim=True)).clamp(min=-30))
    return torch.cat(parts)


def _fit_noise(logits: torch.Tensor, labels: torch.Tensor, flips: bool) -> _NoiseModel:
    """Maximum likelihood by Fisher scoring. A faint prior keeps it finite on separable rows."""

    def model(at: torch.Tensor) -> _NoiseModel:
        return _NoiseModel(flips * (at[0] - 2).sigmoid() / 2, at[1].exp(), at[2:])

    def cost(at: torch.Tensor) -> float:
        return float(model(at).cost(logits, labels) + PRIOR / 2 * at.square().sum())

    point = logits.new_zeros(logits.shape[1] + 2)
    least = cost(point)
    for _ in range(SCORING_STEPS):
        slopes = model(point).slopes(logits, labels).double()
        information = slopes.T @ slopes + PRIOR * torch.eye(len(point), device=point.device)
        step = torch.linalg.solve(information, slopes.sum(0) - PRIOR * point).float()
        step /= step.abs().max().clamp(min=1)
        while (reached := cost(point + step)) > least and step.abs().max() > 1e-3:
            step /= 3
        point, gain, least = point + step, least - reached, reached
        if gain < 0.01:
            break
    return model(point)
