"""Each kind of adversary's best response to one class's losses, and the bits that it spends."""

import math

import torch

from brdro_pipe.configs.settings import Kind

BETAS: dict[Kind, tuple[float, ...]] = {
    "l2": (0.01, 0.05, 0.3),
    "l1": (0.003, 0.01, 0.03),
    "kernel": (0.01, 0.05, 0.3),
    "vib": (0.003, 0.01, 0.03),
}
FOURIER_FEATURES = 512


class Adversary:
    """One class's adversary, linear in the principal components of that class's inputs."""

    def __init__(
        self, kind: Kind, rows: torch.Tensor, trust: torch.Tensor, generator: torch.Generator
    ) -> None:
        self.kind = kind
        if kind == "kernel":
            frequencies = torch.randn(rows.shape[1], FOURIER_FEATURES // 2, generator=generator).to(
                rows.device
            )
            self.frequencies = frequencies / (2 * rows.var(0, correction=0).sum().sqrt().clamp(min=1e-6))
        self.shares = trust / trust.sum()
        inputs = self._inputs(rows)
        self.mean = self.shares @ inputs
        self.centred = inputs - self.mean
        variances, self.axes = torch.linalg.eigh((self.centred.T * self.shares) @ self.centred)
        self.top = variances[-1].clamp(min=1e-12)
        self.variances = (variances / self.top).clamp(min=1e-6)

    def respond(self, losses: torch.Tensor, beta: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """From losses [trials, rows] and beta [trials]: weights [trials, inputs] and bits [trials]."""
        targets = losses - (losses @ self.shares)[:, None]
        targets = targets / (targets.square() @ self.shares).sqrt().clamp(min=1e-12)[:, None]
        moments = (targets * self.shares) @ self.centred @ self.axes / self.top.sqrt()
        beta = beta[:, None]
        if self.kind == "vib":
            explained = moments.square() / self.variances
            weight = moments / self.variances * (1 - beta / explained).clamp(min=0)
            nats = (explained / beta).clamp(min=1).log().sum(1) / 2
        elif self.kind == "l1":
            weight = moments.sign() * (moments.abs() - beta).clamp(min=0) / self.variances
            nats = weight.abs().sum(1)
        else:
            weight = moments / (self.variances + beta)
            nats = weight.square().sum(1)
        return weight @ self.axes.T / self.top.sqrt(), nats / math.log(2)

    def scores(self, weight: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return weight @ (self._inputs(rows) - self.mean).T

    def _inputs(self, rows: torch.Tensor) -> torch.Tensor:
        if self.kind != "kernel":
            return rows
        phases = rows @ self.frequencies
        return torch.cat([phases.cos(), phases.sin()], 1)
