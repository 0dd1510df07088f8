"""L-BFGS for a stack of penalised linear models. Each trial has its own history, step and end."""

from collections.abc import Callable

import torch

# From logits [trials, columns, rows] and the trials' positions: each loss, and its slope in the logits.
Loss = Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]

HISTORY = 6
MAX_STEPS = 200
BACKTRACKS = 12


def minimise(
    loss: Loss,
    rows: torch.Tensor,
    start: torch.Tensor,
    decay: torch.Tensor,
    curvature: torch.Tensor,
    tolerance: float,
) -> torch.Tensor:
    """Minimises loss + decay / 2 * |weight|^2 over `start` [trials, columns, dims + 1], the bias last.

    `curvature` [trials, 1, dims + 1] is a guess at the Hessian's diagonal. A trial ends when its next step
    promises to gain less than `tolerance` times its objective.
    """
    result, point = start.clone(), start
    active = torch.arange(len(start), device=start.device)
    penalty = decay[:, None, None] * torch.ones_like(curvature)
    penalty[..., -1] = 0
    logits = _logits(point, rows)
    value, slope = loss(logits, active)
    value = value + _dot(point, penalty * point) / 2
    gradient = _pull_back(slope, rows) + penalty * point
    history: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []
    for _ in range(MAX_STEPS):
        direction = -_inverse_hessian_times(gradient, history, curvature)
        promise = -_dot(gradient, direction)
        going = (promise > tolerance * value + 1e-9).flatten().nonzero()[:, 0]
        if len(going) < len(active):
            result[active] = point
            if not len(going):
                return result
            state = active, point, logits, value, gradient, direction, promise, penalty, curvature
            active, point, logits, value, gradient, direction, promise, penalty, curvature = (
                part[going] for part in state
            )
            history = [(move[going], change[going], rho[going]) for move, change, rho in history]
        # Logits are linear in the step, so backtracking costs no matrix product.
        along, step = _logits(direction, rows), torch.ones_like(value)
        for _ in range(BACKTRACKS):
            moved, moved_logits = point + step * direction, torch.addcmul(logits, step, along)
            reached, slope = loss(moved_logits, active)
            reached = reached + _dot(moved, penalty * moved) / 2
            too_far = reached > value * (1 + 1e-6) - 1e-4 * step * promise
            if not too_far.any():
                break
            step = torch.where(too_far, step / 3, step)
        moved_gradient = _pull_back(slope, rows) + penalty * moved
        move, change = moved - point, moved_gradient - gradient
        bend = _dot(move, change)
        history = [*history[1 - HISTORY :], (move, change, torch.where(bend > 1e-20, 1 / bend, 0))]
        point, logits, value, gradient = moved, moved_logits, reached, moved_gradient
    result[active] = point
    return result


def _inverse_hessian_times(
    vector: torch.Tensor,
    history: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]],
    curvature: torch.Tensor,
) -> torch.Tensor:
    shares = []
    for move, change, rho in reversed(history):
        shares.append(rho * _dot(move, vector))
        vector = torch.addcmul(vector, shares[-1], change, value=-1)
    vector = vector / curvature
    if history:
        _, change, rho = history[-1]
        vector = vector * torch.where(rho > 0, 1 / (rho * _dot(change, change / curvature)), 1)
    for (move, change, rho), share in zip(history, reversed(shares), strict=True):
        vector = torch.addcmul(vector, share - rho * _dot(change, vector), move)
    return vector


def _dot(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return (left * right).sum((1, 2), keepdim=True)


def _logits(point: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    flat = point.flatten(0, 1)
    return (flat[:, :-1] @ rows.T).add_(flat[:, -1:]).unflatten(0, point.shape[:2])


def _pull_back(slope: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return torch.cat([slope @ rows, slope.sum(2, keepdim=True)], 2)
