"""L-BFGS for a stack of penalised linear models. Each trial has its own history, step and end."""

from typing import NamedTuple

import torch

from brdro_pipe.stages.methods.losses import Loss

HISTORY = 4
MAX_STEPS = 200
BACKTRACKS = 12


class _Pair(NamedTuple):
    move: torch.Tensor
    change: torch.Tensor  # of the gradient
    rho: torch.Tensor


def minimise(
    loss: Loss,
    rows: torch.Tensor,
    shares: torch.Tensor,
    start: torch.Tensor,
    penalty: torch.Tensor,
    variances: torch.Tensor,
    tolerance: float,
) -> torch.Tensor:
    """Minimises loss + penalty * point^2 / 2 from `start` [trials, columns, dims + 1], the bias last.

    `shares` is [trials, 1, rows], `penalty` [trials, 1, dims + 1] and `variances` [dims + 1]. A trial ends
    with the step that promises to gain less than `tolerance` times its objective. Only the products with
    `rows` are taken in its precision.
    """
    result, point = start.clone(), start
    active = torch.arange(len(start), device=start.device)
    logits = _logits(point, rows) if start.any() else shares.new_zeros(*start.shape[:2], len(rows))
    at = loss.at(logits, shares)
    value = at.value + _dot(point, penalty * point) / 2
    gradient = _pull_back(at.slope, rows).addcmul_(penalty, point)
    history: list[_Pair] = []
    for _ in range(MAX_STEPS):
        diagonal = torch.addcmul(penalty, at.bend.sum(2, keepdim=True), variances).add_(1e-9)
        ascent, bend = _inverse_hessian_times(gradient, history, diagonal), at.bend
        promise = _dot(gradient, ascent)
        going = (promise > tolerance * value + 1e-9).flatten().nonzero()[:, 0]
        if len(going) < len(active):
            result[active] = point - ascent
            if not len(going):
                return result
            state = active, point, logits, value, gradient, ascent, promise, penalty, shares, bend
            active, point, logits, value, gradient, ascent, promise, penalty, shares, bend = (
                part.index_select(0, going) for part in state
            )
            history = [_Pair(*(part.index_select(0, going) for part in pair)) for pair in history]
        # Logits are linear in the step, so neither Newton's length for it nor backtracking costs a product.
        along = _logits(ascent, rows)
        curvature = loss.curvature(bend, along) + _dot(ascent, penalty * ascent)
        step = promise / curvature.clamp_(min=promise / 8)
        for _ in range(BACKTRACKS):
            moved = torch.addcmul(point, step, ascent, value=-1)
            moved_logits = torch.addcmul(logits, step, along, value=-1)
            at = loss.at(moved_logits, shares)
            reached = at.value + _dot(moved, penalty * moved) / 2
            too_far = reached > value * (1 + 1e-6) - 1e-4 * step * promise
            if not too_far.any():
                break
            step = torch.where(too_far, step / 3, step)
        moved_gradient = _pull_back(at.slope, rows).addcmul_(penalty, moved)
        move, change = moved - point, moved_gradient - gradient
        turn = _dot(move, change)
        history = [*history[1 - HISTORY :], _Pair(move, change, torch.where(turn > 1e-20, 1 / turn, 0))]
        point, logits, value, gradient = moved, moved_logits, reached, moved_gradient
    result[active] = point
    return result


def _inverse_hessian_times(
    vector: torch.Tensor, history: list[_Pair], diagonal: torch.Tensor
) -> torch.Tensor:
    vector, parts = vector.clone(), []
    for move, change, rho in reversed(history):
        parts.append(rho * _dot(move, vector))
        vector.addcmul_(parts[-1], change, value=-1)
    vector /= diagonal
    if history:
        _, change, rho = history[-1]
        vector *= torch.where(rho > 0, 1 / (rho * _dot(change, change / diagonal)), 1)
    for (move, change, rho), part in zip(history, reversed(parts), strict=True):
        vector.addcmul_(part - rho * _dot(change, vector), move)
    return vector


def _dot(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return (left * right).sum((1, 2), keepdim=True)


def _logits(point: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return (point[:, :, :-1].to(rows.dtype).contiguous() @ rows.T).to(point.dtype).add_(point[:, :, -1:])


def _pull_back(slope: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return torch.cat([slope.to(rows.dtype) @ rows, slope.sum(2, keepdim=True)], 2)
