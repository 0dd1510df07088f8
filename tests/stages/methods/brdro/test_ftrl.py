import math

import torch
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy, one_hot

from brdro_pipe.stages.methods.basis import projected
from brdro_pipe.stages.methods.brdro.ftrl import LARGEST_ETA, Leader, tail_cuts
from brdro_pipe.stages.methods.grids import columns
from brdro_pipe.stages.methods.minibatch import descend

BETA, ALPHA, DECAY = 0.01, 0.3, 0.1


def duality_gap(rows, labels, heads, leader):
    """What the adversary would gain by its best reply to the average play, plus what the learner would."""
    groups, classes = leader.groups(rows, labels), one_hot(labels).T.float()
    losses = cross_entropy(heads.logits(rows)[0], labels, reduction="none")
    eta, chances, choices = float(leader.mean_eta), leader.mean_chances[0], groups.shape[1]
    payoffs = (classes * (losses - eta)) @ groups / (ALPHA * len(rows))
    best_payoff = BETA * ((payoffs / BETA).logsumexp(1) - math.log(choices)).sum()
    upper = best_payoff + eta + DECAY / 2 * (heads.weight[0, 1] - heads.weight[0, 0]).square().sum()

    weights = (chances[labels] * groups).sum(1) / (ALPHA * len(rows))
    reply = LogisticRegression(C=1 / DECAY, tol=1e-8).fit(rows.double(), labels, weights.numpy())
    losses = cross_entropy(torch.from_numpy(reply.predict_log_proba(rows.double())), labels, reduction="none")
    best_eta = min(0, LARGEST_ETA * (1 - float(weights.sum())))
    divergence = chances.xlogy(chances * choices).sum()
    lower = (weights * losses).sum() + DECAY / 2 * (reply.coef_**2).sum() + best_eta - BETA * divergence
    return float(upper - lower)


def test_the_duality_gap_closes_at_the_theorems_rate(shortcut_problem):
    problem = shortcut_problem(100, 10, width=3)
    rows, labels, steps = projected(problem).train, problem.train_labels, [40, 400, 4000]
    settings = columns([{"beta": BETA, "top_fraction": ALPHA, "decay": DECAY, "lr": 4, "head_lr": 0.5}])
    leader = Leader(settings, tail_cuts(rows, labels, 2))
    gaps = [
        duality_gap(rows, labels, heads, leader)
        for heads in descend(rows, labels, 2, leader, settings, steps, 0)
    ]
    assert min(gaps) > -1e-4
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < min(0.01, gaps[0] * math.sqrt(steps[0] / steps[2]))
