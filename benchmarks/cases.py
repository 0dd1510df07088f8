"""Features and their rows, posed to stage two's solver directly and scored on test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from brdro_pipe.cache.rows import TEST, TRAIN, VAL, Rows
from brdro_pipe.configs.settings import AdversarySettings, DataSettings, Kind, SelectionSettings, Settings
from brdro_pipe.stages.data.features import load_features
from brdro_pipe.stages.data.load import load_data
from brdro_pipe.stages.evaluation.metrics import score
from brdro_pipe.stages.methods.brdro.rounds import sweep_rounds
from brdro_pipe.stages.methods.problem import Features, Outcome, Problem
from brdro_pipe.stages.methods.registry import find_method
from brdro_pipe.stages.posing import dump_of, pose
from brdro_pipe.stages.training.hardware import fast_products, find_device

FROZEN, FINETUNED = "waterbirds-resnet50.npz", "waterbirds-finetuned.npz"
CELEBA, HATEXPLAIN = "celeba-resnet18.npz", "hatexplain-minilm.npz"
KINDS: tuple[Kind, ...] = ("l2", "vib")
LEFT_OUT = 99  # a split that nothing reads


def mean_and_error(values: Sequence[float]) -> str:
    error = f" ± {np.std(values, ddof=1) / len(values) ** 0.5:.1f}" if len(values) > 1 else ""
    return f"{np.mean(values):.1f}{error}"


@dataclass(frozen=True)
class Case:
    rows: Rows
    features: np.ndarray
    seed: int = 0
    shared: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_file(cls, path: Path, noise: float = 0.0, seed: int = 0) -> "Case":
        data = load_features(path, label_noise=noise, seed=seed)
        return cls(data.rows, data.inputs.values, seed)

    @classmethod
    def of_adult(cls, seed: int) -> "Case":
        data = load_data(DataSettings(dataset="adult"), seed=seed)
        return cls(data.rows, pd.get_dummies(data.inputs.frame).to_numpy(np.float32), seed)

    def without_shortcut(self) -> "Case":
        """Keeps as many rows of each attribute value within a class, and splits them anew, 60/20/20."""
        rng, split = np.random.default_rng(self.seed), np.full(len(self.rows), LEFT_OUT)
        for label in np.unique(self.rows.labels):
            own, attribute = self.rows.labels == label, self.rows.attributes[:, 0]
            cells = [np.flatnonzero(own & (attribute == value)) for value in np.unique(attribute)]
            for cell in cells:
                kept = rng.permutation(cell)[: min(map(len, cells))]
                split[kept] = np.resize([TRAIN, TRAIN, TRAIN, VAL, TEST], len(kept))
        return Case(replace(self.rows, split=split), self.features, self.seed)

    def problem(self, labelled: int | None) -> Problem:
        """With attributes on that many validation rows, or on all."""
        fraction = 1 if labelled is None else labelled / len(self.rows.of(VAL))
        settings = Settings(seed=self.seed, selection=SelectionSettings(group_fraction=fraction))
        posed = pose(self.rows, [dump_of(self.rows, 0, self.features)], settings, find_device("cpu"))
        return replace(posed, shared=self.shared)

    @fast_products()
    def sweep(self, kind: Kind = "l2", labelled: int | None = None) -> Outcome:
        return sweep_rounds(self.problem(labelled), AdversarySettings(kind=kind))

    @fast_products()
    def balanced(self, labelled: int | None = None) -> Outcome:
        return find_method("rwy").fit(self.problem(labelled), {})

    def worst_group(self, outcome: Outcome) -> float:
        return 100 * self._scores(outcome)["worst_group"]

    def worst_class(self, outcome: Outcome) -> float:
        return 100 * self._scores(outcome)["worst_class"]

    def flip_figures(self, outcome: Outcome) -> list[float]:
        """The estimated rate, and the shares of flipped and of clean rows that get over the mean weight."""
        flipped = torch.from_numpy((self.rows.labels != self.rows.clean_labels)[self.rows.of(TRAIN)])
        raised = 100.0 * (outcome.arrays["weight"] > 1 / len(flipped))
        return [
            100 * outcome.facts["flip_rate"],
            float(raised[flipped].mean()),
            float(raised[~flipped].mean()),
        ]

    def _scores(self, outcome: Outcome) -> dict[str, Any]:
        test = self.rows.of(TEST)
        return score(self.rows, test, outcome.head.logits(Features(self.features, test)).argmax(1).numpy())
