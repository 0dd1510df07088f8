import numpy as np
import pytest
import torch

from brdro_pipe.stages.evaluation.groups import Groups
from brdro_pipe.stages.methods.problem import Dump, Features, Problem


@pytest.fixture
def shortcut_problem():
    """Makes a problem in which a loud attribute agrees with the label on nine training rows in ten."""

    def make(rows=600, val_rows=400, classes=2, present=None, width=12, seed=0):
        rng, present = np.random.default_rng(seed), present or classes
        centres = rng.normal(size=(classes, width))
        centres *= 1.2 / np.linalg.norm(centres, axis=1, keepdims=True)
        if classes == 2:
            centres = np.outer([-1.2, 1.2], np.eye(width)[-1])

        def draw(count, agreeing):
            labels = rng.permutation(count) % present
            attribute = (labels + (rng.random(count) > agreeing)) % 2
            features = centres[labels] + rng.normal(size=(count, width))
            features[:, : width // 3] += 3 * attribute[:, None]
            return Features(features.astype(np.float32)), torch.from_numpy(labels), 2 * labels + attribute

        (train, labels, groups), (val, val_labels, val_groups) = draw(rows, 0.9), draw(val_rows, 0.5)
        return Problem(
            [Dump(0, train, val)],
            classes,
            labels,
            val_labels,
            torch.zeros(rows, dtype=torch.bool),
            Groups.from_ids(val_groups, [str(group) for group in range(2 * classes)]),
            torch.from_numpy(groups),
        )

    return make


@pytest.fixture
def worst_val_group():
    def measure(problem, outcome):
        right = (outcome.head.logits(problem.val).argmax(1) == problem.val_labels).numpy()
        return min(right[members > 0].mean() for members in problem.val_groups.members.toarray())

    return measure
