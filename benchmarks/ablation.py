"""What each part of the default solver is worth, found by patching it out."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.cases import CELEBA, FINETUNED, FROZEN, HATEXPLAIN, LEFT_OUT, Case, mean_and_error
from brdro_pipe.cache.rows import TRAIN
from brdro_pipe.cache.snapshot import read_snapshot
from brdro_pipe.stages.methods import selection, trust
from brdro_pipe.stages.methods.brdro import game, rounds
from brdro_pipe.stages.methods.brdro.credence import Credence
from brdro_pipe.stages.methods.brdro.responses import Adversary
from brdro_pipe.stages.methods.heads import fit_heads

# Each column's file, flip rate, and validation rows with attributes (None for all).
ABLATED = {
    "Frozen": (FROZEN, 0.0, None),
    "Frozen, 20% flipped": (FROZEN, 0.2, None),
    "Fine-tuned": (FINETUNED, 0.0, None),
    "Fine-tuned, no groups": (FINETUNED, 0.0, 0),
    "CelebA, no groups": (CELEBA, 0.0, 0),
    "HateXplain": (HATEXPLAIN, 0.0, None),
}


class Unshared(Adversary):
    """Each class learns from its own rows alone."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.lessons = torch.stack([self.labels == 0, self.labels == 1]) * self.shares

    def _relative(self, distances: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return distances.gather(1, labels.expand(len(distances), 1, -1))[:, 0]


def ablation(folder: Path, seeds: range) -> Iterator[list[str]]:
    """Only flipped labels differ much between seeds, so the clean columns use the first seed alone."""
    variants: dict[str, AbstractContextManager[Any]] = {
        "The default, l2": nullcontext(),
        "One response to the losses, no further rounds": patch.multiple(game, HELD_ROUNDS=1, FREE_ROUNDS=0),
        "No free rounds": patch.object(game, "FREE_ROUNDS", 0),
        "No narrow adversaries": patch.object(game, "NARROW", ()),
        "Classes share nothing": patch.object(rounds, "Adversary", Unshared),
        "Next to no bitrate limit (β = 1e-6)": patch.object(rounds, "BETAS", (1e-6,)),
        "Every label trusted": patch.object(trust, "CERTAIN", np.inf),
        "The best head alone, not averaged": patch.object(selection, "BLENDED", 1),
        "Found groups not used to select": patch.object(
            rounds, "credible_groups", return_value=Credence(0, [])
        ),
    }
    columns = [
        ([Case.of_file(folder / name, noise, seed) for seed in (seeds if noise else seeds[:1])], labelled)
        for name, noise, labelled in ABLATED.values()
    ]
    for title, change in variants.items():
        with change:
            scores = [
                [case.worst_group(case.sweep("l2", known)) for case in cases] for cases, known in columns
            ]
        yield [title, *map(mean_and_error, scores)]


def snapshots(extraction: Path) -> Iterator[list[str]]:
    """Where the first losses come from, and which rows fit the head, on an extraction with a holdout."""
    files = sorted(extraction.glob("epoch-*.h5"))
    first, last = read_snapshot(files[0]), read_snapshot(files[-1])
    rows, train = last.rows, last.rows.of(TRAIN)
    case, fitted = Case(rows, last.features), (rows.split == TRAIN) & ~rows.holdout

    def with_losses(losses: np.ndarray | torch.Tensor) -> AbstractContextManager[Any]:
        return patch.object(rounds, "cross_entropy", return_value=torch.tensor(np.array(losses)).float())

    def without(dropped: np.ndarray) -> Case:
        return Case(replace(rows, split=np.where(dropped, LEFT_OUT, rows.split)), last.features)

    variants = {
        "The default: the last snapshot, a fresh head's losses": (case, nullcontext()),
        "The network's cached losses": (case, with_losses(last.losses[train])),
        "The first snapshot's losses": (case, with_losses(first.losses[train])),
        "Cross-fitted losses": (case, with_losses(_cross_fitted_losses(case))),
        "The first snapshot throughout": (Case(rows, first.features), nullcontext()),
        "Held-out rows alone": (without(fitted), nullcontext()),
        "Fitted rows alone": (without(rows.holdout), nullcontext()),
    }
    for title, (each, change) in variants.items():
        with change:
            yield [title, *(f"{each.worst_group(each.sweep('l2', known)):.1f}" for known in (None, 0))]


def _cross_fitted_losses(case: Case) -> torch.Tensor:
    problem = case.problem(None)
    rows, labels = rounds.projected(problem).train, problem.train_labels
    places = torch.arange(len(rows))
    others = (places % trust.FOLDS != torch.arange(trust.FOLDS)[:, None]) / labels.bincount()[labels]
    logits = fit_heads(rows, labels, problem.classes, others, rounds.REFERENCE_DECAY).logits(rows)
    return torch.nn.functional.cross_entropy(logits[places % trust.FOLDS, places], labels, reduction="none")
