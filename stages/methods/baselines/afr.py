"""AFR (Qiu et al., 2023): the head is tuned on held-out rows, weighted by how unsure it is of them."""

from dataclasses import replace

import torch
from torch import nn
from torch.nn.functional import pad

from brdro_pipe.configs.settings import Grid
from brdro_pipe.stages.methods.baselines._folds import FOLDS, random_folds
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.heads import Heads, fit_heads
from brdro_pipe.stages.methods.minibatch import Settings, sweep
from brdro_pipe.stages.methods.problem import Head, Outcome, Problem
from brdro_pipe.stages.methods.registry import Method
from brdro_pipe.stages.methods.weighter import Batch, Weighter

DEFAULTS = {
    "gamma": (0, 1, 2, 4, 6, 9, 14, 20),
    "decay": (0.0003, 0.003, 0.03, 0.3),
    "step": (8, 16, 32, 64, 128, 256, 512, 1024),
}
FIRST_DECAY = 0.001
SAMPLE_ROWS = 30_000


def held_out_weights(
    chances: torch.Tensor, labels: torch.Tensor, held: torch.Tensor, gamma: torch.Tensor
) -> torch.Tensor:
    """[trials, rows]: exp(-gamma * the label's chance) over the class's size, on held-out rows alone."""
    sizes = chances.new_zeros(int(labels.max()) + 1).index_add_(0, labels, held.float())
    return torch.where(held, -gamma[:, None] * chances - sizes[labels].log(), -torch.inf).softmax(1)


class Fixed(Weighter):
    """Draws rows by `sampling`, and corrects each draw to its trial's weight."""

    def __init__(self, weights: torch.Tensor, sampling: torch.Tensor) -> None:
        super().__init__()
        self.sampling = sampling
        self.ratios = nn.Buffer(weights / sampling.clamp(min=1e-30), persistent=False)

    def forward(self, batch: Batch) -> torch.Tensor:
        return self.ratios.index_select(1, batch.rows) / len(batch.rows)


def fit(problem: Problem, grid: Grid) -> Outcome:
    labels, network = problem.train_labels, problem.dumps[-1].head
    if network is not None and problem.holdout.any():
        held, first = problem.holdout, _in_basis(problem, network)
        logits = network.logits(problem.train)
    else:
        held = torch.ones_like(problem.holdout)
        first, logits = _cross_fitted(problem)
    chances = logits.softmax(1).gather(1, labels[:, None])[:, 0]

    def weights(gammas: list[float] | torch.Tensor) -> torch.Tensor:
        return held_out_weights(chances, labels, held, torch.as_tensor(gammas).to(chances))

    # One mixture covers the heavy rows of every gamma, whichever trials share the stack.
    sampling = weights([0, 4, 20, 1e4]).mean(0)

    def make(settings: Settings) -> Weighter:
        return Fixed(weights(settings["gamma"]), sampling)

    outcome = sweep(problem, DEFAULTS, grid, make, anchor=first)
    return replace(outcome, arrays={"weight": weights([outcome.params["gamma"]])[0]})


def _cross_fitted(problem: Problem) -> tuple[Heads, torch.Tensor]:
    """Where no row was held out, each fifth is in turn. Gives a plain head, and each row's unseen logits."""
    rows, labels = projected(problem).train, problem.train_labels
    folds = random_folds(labels, problem.seed)
    # No row is in the last fold, so the last head sees them all.
    seen = folds != torch.arange(FOLDS + 1, device=folds.device)[:, None]
    heads = fit_heads(rows, labels, problem.classes, seen.float(), FIRST_DECAY, tolerance=1e-3)
    return heads[FOLDS:], heads.logits(rows)[folds, torch.arange(len(rows), device=folds.device)]


def _in_basis(problem: Problem, head: Head) -> Heads:
    """The head on projected rows whose logits are nearest to the network's."""
    every = slice(None, None, 1 + len(problem.train) // SAMPLE_ROWS)
    inputs = pad(projected(problem).train[every], (0, 1), value=1.0)
    gram = (inputs.T @ inputs).double() + 1e-6 * torch.eye(inputs.shape[1], device=problem.device)
    solved = torch.linalg.solve(gram, (inputs.T @ head.logits(problem.train)[every]).double()).T.float()
    return Heads(solved[None, :, :-1], solved[None, :, -1])


METHOD = Method(fit)
