"""LfF (Nam et al., 2020): a biased model leans on easy rows, and the result on those that it finds hard."""

import torch
from torch import nn

from brdro_pipe.configs.settings import Grid
from brdro_pipe.stages.methods.grids import columns, one_trial
from brdro_pipe.stages.methods.minibatch import Settings, sweep
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.registry import Live, Method
from brdro_pipe.stages.methods.weighter import Batch, Weighter

DEFAULTS = {"q": (0.1, 0.3, 0.5, 0.7, 0.9), "head_lr": (1.0, 4.0)}
MEMORY = 0.7
BLOCK = 16
UNSEEN = -1.0


class Lff(Weighter):
    """Keeps each row's running loss under both models, in blocks of one class whose maxima are quick."""

    learners_per_trial = 2

    def __init__(self, settings: Settings, labels: torch.Tensor) -> None:
        super().__init__()
        sizes = labels.bincount()
        blocks = sizes // BLOCK + 1
        padding = blocks * BLOCK - sizes
        slots = labels.argsort(stable=True).argsort() + (padding.cumsum(0) - padding)[labels]
        self.blocks = blocks.tolist()
        self.q = nn.Buffer(settings["q"].view(-1, 1), persistent=False)
        self.slots = nn.Buffer(slots, persistent=False)
        self.running = nn.Buffer(torch.full((int(blocks.sum()), BLOCK, 2 * len(self.q)), UNSEEN))
        self.block_maxima = nn.Buffer(self.running.amax(1))

    def forward(self, batch: Batch) -> torch.Tensor:
        slots, losses, by_slot = self.slots[batch.rows], batch.losses.T, self.running.flatten(0, 1)
        before = by_slot.index_select(0, slots)
        running = torch.where(before == UNSEEN, losses, losses.lerp(before, MEMORY))
        by_slot.index_copy_(0, slots, running)
        blocks = slots // BLOCK
        self.block_maxima.index_copy_(0, blocks, self.running.index_select(0, blocks).amax(1))
        largest = torch.stack([part.amax(0) for part in self.block_maxima.split(self.blocks)]).clamp(
            min=1e-20
        )
        relative = (running / largest.index_select(0, batch.labels)).T
        result = relative[1::2] / (relative[0::2] + relative[1::2] + 1e-8)
        biased = self.q * (-self.q * batch.losses[1::2]).exp()
        return torch.stack([result, biased], 1).flatten(0, 1) / len(slots)


def fit(problem: Problem, grid: Grid) -> Outcome:
    return sweep(problem, DEFAULTS, grid, lambda settings: Lff(settings, problem.train_labels))


def live(run: Live) -> Weighter:
    return Lff(columns([one_trial({"q": 0.7}, run.params)]), run.labels)


METHOD = Method(fit, live)
