"""Clusters within each class, which stand in for groups."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning

SAMPLE_ROWS = 8_000  # over all classes


def cluster_classes(
    splits: list[tuple[torch.Tensor, torch.Tensor]], fit: Callable[[np.ndarray], Any], seed: int
) -> list[torch.Tensor]:
    """A cluster for each row of each split (points, labels); the first split is the one fitted on.

    `fit` makes a scikit-learn model of one class's points, or None to leave the class whole.
    """
    points, labels = splits[0]
    clusters = [torch.zeros_like(own) for _, own in splits]
    generator, present = torch.Generator().manual_seed(seed), labels.unique()
    for label in present:
        rows = (labels == label).nonzero()[:, 0]
        sample = torch.randperm(len(rows), generator=generator)[: max(200, SAMPLE_ROWS // len(present))]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = fit(points[rows[sample]].cpu().numpy())
        for ids, (values, own) in zip(clusters, splits, strict=True):
            if model is not None and (inside := own == label).any():
                ids[inside] = torch.from_numpy(model.predict(values[inside].cpu().numpy())).to(ids)
    most = 1 + int(torch.cat(clusters).max())
    return [own * most + ids for ids, (_, own) in zip(clusters, splits, strict=True)]
