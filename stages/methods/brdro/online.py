"""Algorithm 1: the learner and the adversary each take a gradient step on every batch."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import torch

from brdro_pipe.configs.settings import AdversarySettings, Kind
from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.brdro.players import ADVERSARIES, FEATURE_LENGTH, Player, Rescaled
from brdro_pipe.stages.methods.grids import Defaults, columns, one_trial
from brdro_pipe.stages.methods.heads import Heads
from brdro_pipe.stages.methods.minibatch import Settings, checkpoints
from brdro_pipe.stages.methods.problem import Outcome, Problem
from brdro_pipe.stages.methods.registry import Live
from brdro_pipe.stages.methods.selection import select_head
from brdro_pipe.stages.methods.weighter import Weighter

LIVE_BETA = {"vib": 0.001, "l2": 0.01, "l1": 0.001, "kernel": 0.01}
DEFAULTS = {
    "beta": (1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0),
    "lr": (0.3, 3.0),
    "top_fraction": (0.04, 0.15),
    "decay": (0.003, 0.03),
    "step": (128, 384, 1024),
}
COMPONENTS = 256  # that the adversary sees on the cache: more cost time, and gain little
SAMPLE_ROWS = 1024  # that bits are measured on
BLOCK_ROWS = 8192


def live_adversary(kind: Kind, live: Live) -> Weighter:
    trial = one_trial({"beta": LIVE_BETA[kind], "lr": 0.05, "top_fraction": 0.1}, live.params)
    return Rescaled(ADVERSARIES[kind](columns([trial]), live.classes, live.width, live.seed), live.width)


def sweep_online(problem: Problem, settings: AdversarySettings) -> Outcome:
    rows = projected(problem).train[:, :COMPONENTS]
    length = float(rows.norm() / len(rows) ** 0.5)

    def make(values: Settings) -> Player:
        adversary = ADVERSARIES[settings.kind](values, problem.classes, rows.shape[1], problem.seed)
        adversary.gain, adversary.columns = FEATURE_LENGTH / (length or 1), slice(COMPONENTS)
        return adversary

    return play(problem, settings, DEFAULTS, make)


def play(
    problem: Problem, settings: AdversarySettings, defaults: Defaults, make: Callable[[Settings], Player]
) -> Outcome:
    """Sweeps a game, selects its learner, and describes the adversary that the selected trial met."""
    grid = settings.grid | ({"beta": settings.beta} if settings.beta else {})
    sample = slice(None, None, 1 + len(problem.train_labels) // SAMPLE_ROWS)
    trials, heads, players = [], [], []
    for checkpoint in checkpoints(problem, defaults, grid, make):
        player = deepcopy(checkpoint.weighter)
        bits = player.bits(projected(problem).train[sample], problem.train_labels[sample]).tolist()
        trials += [trial | {"bits": value} for trial, value in zip(checkpoint.trials, bits, strict=True)]
        heads.append(checkpoint.heads)
        players += [(player, position) for position in range(len(bits))]
    outcome, shares = select_head(problem, Heads.joined(heads), trials)
    params = dict(outcome.params)
    facts = {"bits": params.pop("bits")}
    arrays = _describe(problem, *players[int(shares.argmax())], params["top_fraction"])
    return replace(outcome, params=params, arrays=arrays, facts=facts)


def _describe(problem: Problem, player: Player, trial: int, top_fraction: float) -> dict[str, torch.Tensor]:
    """The adversary's side is the top fraction of each class, by its score."""

    def score(rows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        blocks = zip(rows.split(BLOCK_ROWS), labels.split(BLOCK_ROWS), strict=True)
        return torch.cat([player.scores(block, own, trial) for block, own in blocks])

    space, labels = projected(problem), problem.train_labels
    scores, val_scores = score(space.train, labels), score(space.val, problem.val_labels)
    cuts = scores.new_full((problem.classes,), torch.inf)
    for label in labels.unique():
        cuts[label] = scores[labels == label].quantile(1 - top_fraction)
    return {
        "weight": torch.nn.functional.logsigmoid(scores).softmax(0),
        "adversary_score": scores,
        "found_group": 2 * labels + (scores > cuts[labels]),
        "val_found_group": 2 * problem.val_labels + (val_scores > cuts[problem.val_labels]),
    }
