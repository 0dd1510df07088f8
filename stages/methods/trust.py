"""Estimates how often labels are flipped, and which, from logits that were not fitted on their own rows."""

from dataclasses import dataclass

import torch

from brdro_pipe.stages.methods.heads import fit_heads

FOLDS = 5
DECAY = 0.01


@dataclass(frozen=True)
class Trust:
    flip_rate: float
    clean: torch.Tensor  # [rows] the probability that each label is right


def cross_fitted_logits(
    rows: torch.Tensor, labels: torch.Tensor, classes: int, generator: torch.Generator
) -> torch.Tensor:
    """[rows, classes], each row's from a head that was fitted on the other folds."""
    folds = (torch.randperm(len(rows), generator=generator) % FOLDS).to(rows.device)
    weights = (folds != torch.arange(FOLDS, device=rows.device)[:, None]).float()
    logits = fit_heads(rows, labels, classes, weights, DECAY, tolerance=1e-3).logits(rows)
    return logits[folds, torch.arange(len(rows), device=rows.device)]


def estimate_trust(logits: torch.Tensor, labels: torch.Tensor) -> Trust:
    """Fits a scale, class shifts and a uniform flip rate by maximum likelihood."""
    classes = logits.shape[1]
    logits = (logits - logits.amax(1, keepdim=True)).clamp(min=-30)
    fitted = logits.new_zeros(classes + 2, requires_grad=True)

    def chances() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        rate = (fitted[0] - 2).sigmoid() / 2
        own = (logits * fitted[1].clamp(max=5).exp() + fitted[2:]).softmax(1).gather(1, labels[:, None])[:, 0]
        return rate, own * (1 - rate), (1 - own) * rate / max(1, classes - 1) + 1e-12

    def cost() -> torch.Tensor:
        optimiser.zero_grad()
        _, kept, flipped = chances()
        value = -(kept + flipped).log().mean() + fitted.square().sum() / (20 * len(labels))
        value.backward()
        return value

    optimiser = torch.optim.LBFGS([fitted], max_iter=40, line_search_fn="strong_wolfe")
    optimiser.step(cost)
    with torch.no_grad():
        rate, kept, flipped = chances()
        return Trust(float(rate), kept / (kept + flipped))
