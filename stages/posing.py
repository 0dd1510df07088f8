"""Turns cached rows into what a method may see. Test rows and training groups stop here."""

import numpy as np
import torch
from scipy import sparse

from brdro_pipe.cache.rows import TRAIN, VAL, Rows
from brdro_pipe.configs.settings import Settings
from brdro_pipe.stages.evaluation.groups import Groups, attribute_groups
from brdro_pipe.stages.methods.problem import Dump, Features, Head, Problem

FRACTION_STREAM = 7  # keeps this draw unrelated to others from the same seed


def dump_of(rows: Rows, epoch: int, features: np.ndarray, head: Head | None = None) -> Dump:
    return Dump(epoch, Features(features, rows.of(TRAIN)), Features(features, rows.of(VAL)), head)


def pose(rows: Rows, dumps: list[Dump], settings: Settings, device: torch.device) -> Problem:
    held = np.zeros(len(rows), bool) if rows.holdout is None else rows.holdout
    return Problem(
        dumps=dumps,
        classes=len(rows.class_names),
        train_labels=torch.from_numpy(rows.labels[rows.of(TRAIN)]).to(device),
        val_labels=torch.from_numpy(rows.labels[rows.of(VAL)]).to(device),
        holdout=torch.from_numpy(held[rows.of(TRAIN)]).to(device),
        val_groups=selection_groups(rows, settings),
        selection=settings.selection,
        seed=settings.seed,
        device=device,
    )


def selection_groups(rows: Rows, settings: Settings) -> Groups | None:
    """The validation rows' groups, as far as the settings let selection know them."""
    groups, count = attribute_groups(rows, rows.of(VAL)), len(rows.of(VAL))
    if groups is None or settings.selection.select == "no-groups":
        return None
    order = np.random.default_rng([settings.seed, FRACTION_STREAM]).permutation(count)
    members = sparse.csr_array(groups.members.multiply(order < settings.selection.group_fraction * count))
    members.eliminate_zeros()
    return Groups(groups.names, members) if members.nnz else None
