"""The one loop that trains a stack of linear heads under a weighter."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

import torch
from torch.nn.functional import pad

from brdro_pipe.configs.settings import Grid
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.grids import Defaults, Trial, columns, expand, first_phase
from brdro_pipe.stages.methods.heads import NEVER, Heads, decay_unit, trial_slices
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.selection import select_head
from brdro_pipe.stages.methods.weighter import Batch, Weighter

# Every method of this loop has these parameters. Each `step` is a checkpoint, so selection stops early.
LEARNER = {"decay": (0.0003, 0.003, 0.03), "head_lr": (2.0,), "step": (32, 64, 128, 256, 512, 1024)}
LEAST_LOGIT = -40.0  # smaller chances would be slow denormals

Settings = dict[str, torch.Tensor]  # each parameter's values along the trial axis
W = TypeVar("W", bound=Weighter)


@dataclass(frozen=True)
class Checkpoint(Generic[W]):
    trials: list[Trial]
    heads: Heads
    weighter: W  # it moves on when the next checkpoint is asked for


def sweep(
    problem: Problem,
    defaults: Defaults,
    grid: Grid,
    make: Callable[[Settings], Weighter],
    found_groups: torch.Tensor | None = None,
    anchor: Heads | None = None,
) -> Outcome:
    """Trains every trial of the grid under the weighter that `make` builds, and selects."""
    return select_head(problem, *train_all(problem, defaults, grid, make, anchor), found_groups)[0]


def train_all(
    problem: Problem,
    defaults: Defaults,
    grid: Grid,
    make: Callable[[Settings], Weighter],
    anchor: Heads | None = None,
) -> tuple[Heads, list[Trial]]:
    trials, heads = [], []
    for checkpoint in checkpoints(problem, defaults, grid, make, anchor):
        trials += checkpoint.trials
        heads.append(checkpoint.heads)
    return Heads.joined(heads), trials


def checkpoints(
    problem: Problem,
    defaults: Defaults,
    grid: Grid,
    make: Callable[[Settings], W],
    anchor: Heads | None = None,
) -> Iterator[Checkpoint[W]]:
    trials = expand({**LEARNER, **defaults}, _in_steps(grid, len(problem.train_labels)))
    steps = sorted({int(trial["step"]) for trial in trials})
    runs = [trial for trial in trials if trial["step"] == steps[0]]
    rows = projected(problem).train
    parts = list(trial_slices(len(runs), max(len(rows), 8 * problem.classes * rows.shape[1])))
    for done, part in enumerate(parts):
        settings = columns(runs[part], problem.device)
        weighter = make(settings).to(problem.device)
        stack = descend(
            rows, problem.train_labels, problem.classes, weighter, settings, steps, problem.seed, anchor
        )
        for step, heads in zip(steps, stack, strict=True):
            problem.report_progress(done * steps[-1] + step, len(parts) * steps[-1])
            yield Checkpoint([run | {"step": step} for run in runs[part]], heads, weighter)


def _in_steps(grid: Grid, count: int) -> Grid:
    """A grid may give its checkpoints as `epoch`."""
    if "epoch" not in grid:
        return grid
    epochs, rest = first_phase("epoch", [], grid)
    steps = {math.ceil(epoch * (count // batch_size(count))) for epoch in epochs}
    return rest | {"step": sorted({*steps, *rest.get("step", [])})}


def descend(
    rows: torch.Tensor,
    labels: torch.Tensor,
    classes: int,
    weighter: Weighter,
    settings: Settings,
    steps: Sequence[int],
    seed: int,
    anchor: Heads | None = None,
) -> Iterator[Heads]:
    """Stochastic gradient descent. Yields each trial's average iterate after each of `steps`.

    Heads start at `anchor`, one head, and decay towards it; without one, at and towards zero.
    """
    learners, outputs = weighter.learners_per_trial, 1 if classes == 2 else classes
    lr, decay = (settings[name].repeat_interleave(learners).view(-1, 1, 1) for name in ("head_lr", "decay"))
    origin = rows.new_zeros(classes, rows.shape[1] + 1)
    if anchor is not None:
        origin = torch.cat([anchor.weight[0], anchor.bias[0, :, None]], 1)
    origin[:, -1].masked_fill_(labels.bincount(minlength=classes) == 0, NEVER)
    # Two classes share one weight vector, as in `fit_heads`: their difference, which both steps move.
    start, lr = (origin[1:] - origin[:1], 2 * lr) if classes == 2 else (origin, lr)
    keep = 1 / (1 + lr * decay_unit(classes) * pad(decay.expand(-1, 1, rows.shape[1]), (0, 1)))
    moves = rows.new_zeros(len(lr), outputs, rows.shape[1] + 1)
    average, flat = moves.clone(), moves.flatten(0, 1)
    for step, chosen in enumerate(
        islice(batches(len(rows), weighter.sampling, seed, rows.device), max(steps)), 1
    ):
        features, own = rows.index_select(0, chosen), labels.index_select(0, chosen)
        inputs = pad(features, (0, 1), value=1.0)
        logits = (flat @ inputs.T).view(len(lr), outputs, -1).add_(start @ inputs.T)
        losses, slopes = (_binary_loss if classes == 2 else _softmax_loss)(logits, own)
        weights = weighter(Batch(losses, own, chosen, features))
        flat.addmm_(slopes.mul_(weights.unsqueeze(1) * lr).flatten(0, 1), inputs, alpha=-1)
        average.lerp_(moves.mul_(keep), 1 / step)
        if step in steps:
            moved = average[::learners]
            heads = origin + (torch.cat([-moved, moved], 1) / 2 if classes == 2 else moved)
            yield Heads(heads[:, :, :-1].contiguous(), heads[:, :, -1])


def _binary_loss(logits: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's loss [learners, rows], and its slope along logits [learners, outputs, rows]."""
    signs = 1.0 - 2 * labels
    odds = logits.mul_(signs).clamp_(LEAST_LOGIT, -LEAST_LOGIT).exp_()
    total = odds + 1
    return total[:, 0].log(), odds.div_(total).mul_(signs)


def _softmax_loss(logits: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    log_chances, own = logits.log_softmax(1), labels.expand(len(logits), 1, -1)
    losses = log_chances.gather(1, own).squeeze(1).neg_()
    return losses, log_chances.clamp_(min=LEAST_LOGIT).exp_().scatter_(1, own, -1.0, reduce="add")


def batch_size(count: int) -> int:
    """Larger data gets larger batches, so that one range of steps fits all."""
    return min(count, 512, max(128, count // 64))


def batches(
    count: int, sampling: torch.Tensor | None, seed: int, device: torch.device, size: int | None = None
) -> Iterator[torch.Tensor]:
    """Row positions, without end."""
    size = min(count, size or batch_size(count))
    generator = torch.Generator().manual_seed(seed)
    while True:
        if sampling is None:
            order = torch.randperm(count, generator=generator)[: count - count % size]
        else:
            order = torch.multinomial(
                sampling.cpu().double(), 64 * size, replacement=True, generator=generator
            )
        yield from order.to(device).split(size)
