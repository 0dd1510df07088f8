"""Stacks of weighted logistic regressions on projected rows: one matrix product serves every trial."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.nn.functional import pad

from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.lbfgs import minimise
from brdro_pipe.stages.methods.losses import BinaryLoss, SoftmaxLoss
from brdro_pipe.stages.methods.precision import has_fast_bf16
from brdro_pipe.stages.methods.problem import Head, Problem

DECAYS = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3)  # the grid that methods share
PLAIN_DECAYS = (0.0001, 0.001, 0.01)
FEW_CLASSES = 4
NEVER = -1e4  # the bias of a class with nothing to learn from
STACK_VALUES = 2**23
BF16_VALUES = 2**20, 2**26  # fewer rows' values gain nothing from bf16, and a copy of more is too large


@dataclass(frozen=True)
class Heads:
    """Linear classifiers on projected rows."""

    weight: torch.Tensor  # [trials, classes, dims]
    bias: torch.Tensor  # [trials, classes]

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, trials: slice | list[int] | torch.Tensor) -> "Heads":
        return Heads(self.weight[trials], self.bias[trials])

    @classmethod
    def joined(cls, parts: Sequence["Heads"]) -> "Heads":
        return cls(torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]))

    def logits(self, rows: torch.Tensor) -> torch.Tensor:
        """[trials, rows, classes]"""
        return (self.weight @ rows.T).add_(self.bias[:, :, None]).mT


def trial_slices(trials: int, values_each: int) -> Iterator[slice]:
    """Cuts the trial axis so that a tensor with `values_each` values a trial stays small."""
    step = max(1, STACK_VALUES // max(1, values_each))
    return (slice(start, start + step) for start in range(0, trials, step))


def decay_unit(classes: int) -> float:
    """With many classes each has less of the loss to set against its penalty, so one grid would underfit."""
    return min(1.0, FEW_CLASSES / classes)


def class_balanced(weights: torch.Tensor, labels: torch.Tensor, classes: int) -> torch.Tensor:
    """Rescales `weights` [..., rows] to sum to 1, with an equal total for each class that has any."""
    totals = weights.new_zeros(*weights.shape[:-1], classes).index_add_(-1, labels, weights)
    return weights / (totals * (totals > 0).sum(-1, keepdim=True)).clamp(min=1e-30)[..., labels]


def fit_heads(
    rows: torch.Tensor,
    labels: torch.Tensor,
    classes: int,
    weights: torch.Tensor,
    decay: torch.Tensor | Sequence[float] | float,
    start: Heads | None = None,
    tolerance: float = 3e-4,
) -> Heads:
    """Minimises each trial's weighted mean cross-entropy + decay / 2 * |weight|^2, in units of `decay_unit`.

    `weights` is [trials, rows], on any scale, and `decay` one number or one a trial. Two classes share one
    weight vector, as in scikit-learn. A class with no weight in a trial is never predicted by its head.
    """
    trials, columns = len(weights), 1 if classes == 2 else classes
    decays = torch.as_tensor(decay, dtype=rows.dtype, device=rows.device).expand(trials) * decay_unit(classes)
    # Of every row: a sample that missed a few outliers would end the search at its first step.
    squares = sum((block.square().sum(0) for block in rows.split(1024)), rows.new_zeros(()))
    variances = pad(squares / len(rows), (0, 1), value=1)
    points = rows.new_zeros(trials, columns, rows.shape[1] + 1)
    if start is not None:
        points = torch.cat([start.weight, start.bias[:, :, None]], 2)
        points = points[:, 1:] - points[:, :1] if classes == 2 else points
    totals = rows.new_zeros(trials, classes)
    loss = BinaryLoss(labels) if classes == 2 else SoftmaxLoss(labels)
    # Logits are only ever updated, so the rounding of a distant start's would stay in them.
    inputs = _for_products(rows, tolerance) if start is None else rows
    for part in trial_slices(trials, columns * len(rows)):
        shares = weights[part] / weights[part].sum(1, keepdim=True).clamp(min=1e-30)
        totals[part].index_add_(1, labels, shares)
        penalty = pad(decays[part, None, None].expand(-1, 1, rows.shape[1]), (0, 1))
        points[part] = minimise(loss, inputs, shares[:, None], points[part], penalty, variances, tolerance)
    if classes == 2:
        points = torch.cat([-points, points], 1) / 2
    return Heads(points[:, :, :-1].contiguous(), torch.where(totals > 0, points[:, :, -1], NEVER))


def plain_head(problem: Problem) -> Head:
    """Unweighted training with no offset, at the decay with the best average validation accuracy."""
    if "plain_head" not in problem.shared:
        space, labels = projected(problem), problem.train_labels
        weights = space.train.new_ones(1, len(labels)).expand(len(PLAIN_DECAYS), -1)
        heads = fit_heads(space.train, labels, problem.classes, weights, PLAIN_DECAYS, tolerance=1e-3)
        best = (heads.logits(space.val).argmax(2) == problem.val_labels).sum(1).argmax()
        problem.shared["plain_head"] = space.basis.fold(heads.weight[best], heads.bias[best])
    return problem.shared["plain_head"]


def _for_products(rows: torch.Tensor, tolerance: float) -> torch.Tensor:
    """In bf16 where that is quicker. Rounding errors average out over rows, to less than the tolerance."""
    quicker = rows.is_cpu and BF16_VALUES[0] < rows.numel() < BF16_VALUES[1] and has_fast_bf16(rows.device)
    return rows.bfloat16() if quicker and tolerance > 1e-4 else rows
