"""Standardised principal components, in which one grid of penalties fits any features."""

from dataclasses import dataclass
from functools import cached_property

import torch

from brdro_pipe.stages.methods.problem import Features, Head, Problem

COMPONENTS = 512
SAMPLE_ROWS = 30_000  # more rows would hardly move the components
POWER_STEPS = 2


@dataclass(frozen=True)
class Basis:
    """Projected training rows have mean 0 and uncorrelated columns, the first of variance 1."""

    mean: torch.Tensor  # [width]
    axes: torch.Tensor  # [width, dims]

    def project(self, features: Features) -> torch.Tensor:
        rows = self.axes.new_empty(len(features), self.axes.shape[1])
        start = 0
        for block in features.blocks(self.axes.device):
            torch.mm(block - self.mean, self.axes, out=rows[start : start + len(block)])
            start += len(block)
        return rows

    def fold(self, weight: torch.Tensor, bias: torch.Tensor) -> Head:
        """The head on raw features that equals `weight` [classes, dims] and `bias` on projected ones."""
        raw = weight @ self.axes.T
        return Head(raw, bias - raw @ self.mean)


class Projected:
    """One snapshot in its own basis. Rows are projected when first asked for."""

    def __init__(self, train: Features, val: Features, device: torch.device) -> None:
        self.basis = fit_basis(train, device)
        self._train, self._val = train, val

    @cached_property
    def train(self) -> torch.Tensor:
        return self.basis.project(self._train)

    @cached_property
    def val(self) -> torch.Tensor:
        return self.basis.project(self._val)


def projected(problem: Problem) -> Projected:
    """The last snapshot, projected once for all the methods of a command."""
    if "projected" not in problem.shared:
        problem.shared["projected"] = Projected(problem.train, problem.val, problem.device)
    return problem.shared["projected"]


def fit_basis(train: Features, device: torch.device) -> Basis:
    generator = torch.Generator().manual_seed(0)
    chosen = torch.randperm(len(train), generator=generator)[:SAMPLE_ROWS].sort().values
    rows = train.load(device, chosen.numpy())
    varies = rows.amax(0) > rows.amin(0)
    mean = rows.mean(0)
    rows -= mean
    spread = rows.square().mean(0).sqrt()
    scale = torch.where(varies & (spread > 0), 1 / spread, 0)
    variances, axes = _leading_components(rows.mul_(scale), generator)
    top = variances[0].clamp(min=1)
    # Below this, a component is rounding error. One is kept even if every column is constant.
    dims = max(1, int((variances > 1e-6 * top).sum()))
    return Basis(mean, scale[:, None] * axes[:, :dims] / top.sqrt())


def _leading_components(rows: torch.Tensor, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    """Variances, largest first, and their axes. Wide rows are first narrowed by subspace iteration."""
    count, width = rows.shape
    span = torch.eye(min(width, 2 * COMPONENTS), device=rows.device)
    if width > len(span):
        span = torch.randn(width, COMPONENTS + 32, generator=generator).to(rows.device)
        for _ in range(POWER_STEPS):
            span = torch.linalg.qr(rows.T @ (rows @ span)).Q
        rows = rows @ span
    variances, axes = torch.linalg.eigh((rows.T @ rows).double() / count)
    return variances.flip(0)[:COMPONENTS].float(), span @ axes.flip(1)[:, :COMPONENTS].float()
