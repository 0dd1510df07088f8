"""Algorithm 1: the learner and the adversary each take a gradient step on every batch."""

from brdro_pipe.configs.settings import Kind
from brdro_pipe.stages.methods.brdro.players import ADVERSARIES, Rescaled
from brdro_pipe.stages.methods.grids import columns, one_trial
from brdro_pipe.stages.methods.registry import Live
from brdro_pipe.stages.methods.weighter import Weighter

LIVE_BETA = {"vib": 0.1, "l2": 0.01, "l1": 0.001, "kernel": 0.01}


def live_adversary(kind: Kind, live: Live) -> Weighter:
    trial = one_trial({"beta": LIVE_BETA[kind], "lr": 0.05, "top_fraction": 0.1}, live.params)
    return Rescaled(ADVERSARIES[kind](columns([trial]), live.classes, live.width, live.seed), live.width)
