"""XRM (Pezeshki et al., 2024): twins learn from half the rows each and copy each other's confident mistakes.

The rows that either then gets wrong make the groups for Group DRO, and for its selection too.
"""

from dataclasses import replace
from itertools import islice

import torch
from torch.nn.functional import pad

from brdro_pipe.configs.settings import Grid
from brdro_pipe.stages.methods.baselines import gdro
from brdro_pipe.stages.methods.basis import Basis
from brdro_pipe.stages.methods.grids import first_phase
from brdro_pipe.stages.methods.heads import NEVER, Heads
from brdro_pipe.stages.methods.minibatch import batches
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.registry import Method

DEFAULTS = gdro.DEFAULTS | {"adjustment": (0,)}
TWIN_LRS = (0.05, 0.15, 0.5)
STEPS = 300
SAMPLE_ROWS = 8192  # in a batch, and to find the components from
COMPONENTS = 128
# The published twins see uncentred features, whose long mean acts as a bias that learns first. Without
# one, the larger class loses labels before the boundary has settled.
BIAS_INPUT = 2.5


def fit(problem: Problem, grid: Grid) -> Outcome:
    rates, rest = first_phase("twin_lr", TWIN_LRS, grid)
    basis, labels = _twins_basis(problem), problem.train_labels
    rows = basis.project(problem.train)
    twins, flipped = train_twins(rows, labels, problem.classes, rates, problem.seed)
    found = [_groups(twins, rows, labels), _groups(twins, basis.project(problem.val), problem.val_labels)]
    # The most flipped labels win, among the runs that leave the fewest classes undivided.
    divided = [sum(len(groups[run].unique()) for groups in found) for run in range(len(rates))]
    best = max(range(len(rates)), key=lambda run: (divided[run], flipped[run]))
    outcome = gdro.sweep_found(
        replace(problem, val_groups=None), DEFAULTS, rest, found[0][best], found[1][best]
    )
    no_mistakes = "XRM's twins made no mistake on training rows, so its groups are the classes."
    return replace(
        outcome,
        params=outcome.params | {"twin_lr": rates[best]},
        facts={"flipped": flipped[best]},
        notes=[] if (found[0][best] % 2).any() else [no_mistakes],
    )


def _twins_basis(problem: Problem) -> Basis:
    """Leading components about the mean of the classes. Standardising would hide which features are easy."""
    generator = torch.Generator().manual_seed(0)
    chosen = torch.randperm(len(problem.train), generator=generator)[:SAMPLE_ROWS].sort().values
    rows, labels = problem.train.load(problem.device, chosen.numpy()), problem.train_labels[chosen]
    shares = 1 / labels.bincount()[labels]
    mean = shares @ rows / shares.sum()
    centred = rows - rows.mean(0)
    span = torch.randn(rows.shape[1], min(COMPONENTS, rows.shape[1]), generator=generator).to(rows)
    for _ in range(2):
        span = torch.linalg.qr(centred.T @ (centred @ span)).Q
    spread = torch.linalg.matrix_norm(centred @ span, 2) / len(rows) ** 0.5
    return Basis(mean, span / torch.where(spread > 0, spread, 1))


def train_twins(
    rows: torch.Tensor, labels: torch.Tensor, classes: int, rates: list[float], seed: int
) -> tuple[Heads, list[float]]:
    """Two adjacent heads for each step size, and the share of labels that each pair ends up changing."""
    generator = torch.Generator().manual_seed(seed)
    second_owns = (torch.rand(len(rows), generator=generator) < 0.5).to(rows.device)
    lr = rows.new_tensor(rates).view(-1, 1, 1)
    twins = rows.new_zeros(len(rates), 2, classes, rows.shape[1] + 1)
    twins[..., -1] = torch.where(labels.bincount(minlength=classes) > 0, 0, NEVER)
    flat, current = twins.view(-1, twins.shape[3]), labels.repeat(len(rates), 1)
    for chosen in islice(batches(len(rows), None, seed, rows.device, SAMPLE_ROWS), STEPS):
        inputs, second = pad(rows.index_select(0, chosen), (0, 1), value=BIAS_INPUT), second_owns[chosen]
        logits = (flat @ inputs.T).view(len(rates), 2, classes, -1)
        chances = logits.log_softmax(2).clamp_(min=-40).exp_()
        owner = torch.where(second, chances[:, 1], chances[:, 0])
        confidence, guess = torch.where(second, chances[:, 0], chances[:, 1]).max(1)

        now = current.index_select(1, chosen)
        targets = torch.zeros_like(owner).scatter_(1, now.unsqueeze(1), 1)
        sizes = targets.sum(2).gather(1, now).unsqueeze(1)
        slopes = (owner - targets) * lr / sizes
        flat.addmm_(torch.stack([slopes * ~second, slopes * second], 1).view(len(flat), -1), inputs, alpha=-1)

        draws = torch.rand(len(chosen), generator=generator).to(rows.device)
        flips = draws * (classes - 1) < confidence * classes - 1
        current.index_copy_(1, chosen, torch.where(flips, guess, now))
    heads = twins.flatten(0, 1)
    return Heads(heads[..., :-1], heads[..., -1] * BIAS_INPUT), (current != labels).float().mean(1).tolist()


def _groups(twins: Heads, rows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """[runs, rows]: 2 * label, plus 1 where either twin is wrong."""
    wrong = twins.logits(rows).argmax(2) != labels
    return 2 * labels + (wrong[0::2] | wrong[1::2])


METHOD = Method(fit, gdro.live_on_found, two_phase=True)
