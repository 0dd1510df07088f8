"""A Python user's own module and data sets, as stages one and three take them."""

import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType
from typing import Any, cast

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from brdro_pipe.cache.fingerprint import fingerprint
from brdro_pipe.cache.rows import TEST, TRAIN, VAL
from brdro_pipe.configs.errors import UserError, unknown
from brdro_pipe.configs.limits import MAX_CLASSES
from brdro_pipe.configs.settings import Settings, TrainSettings
from brdro_pipe.stages.api.annotating import annotated_rows, attribute_table
from brdro_pipe.stages.api.datasets import Collate, DatasetFeed, Scan, digest_tensors, scan
from brdro_pipe.stages.data.load import COLUMN_ROLES
from brdro_pipe.stages.data.noise import with_label_noise
from brdro_pipe.stages.data.splits import make_split
from brdro_pipe.stages.data.types import Data, Inputs
from brdro_pipe.stages.job import Machine
from brdro_pipe.stages.training.hardware import Hardware
from brdro_pipe.stages.training.networks.base import Network, read_description
from brdro_pipe.stages.training.networks.own import OwnNetwork, final_layer

SPLITS = {"train": TRAIN, "val": VAL, "test": TEST}
BUILDING_SETTINGS = ("pretrained", "hidden", "augment", "image_size", "precrop", "resize", "max_tokens")
PROBE_ROWS = 8


class Learner:
    """Your module and data sets, for `extract`, `retrain` and `run`. They train copies of the module.

    `final_layer` names the nn.Linear that gives the logits. A row of a data set is (inputs, label) or
    (inputs, label, attributes). Without `val`, a fifth of `train` is set aside.
    `unaugmented` holds the rows of `train` in the same order, as they are to be dumped.
    `class_names` follow the order of the logits, and default to `train.classes`.
    `collate` makes a batch from a list of inputs: a tensor, or a tuple or dict of the module's arguments.
    """

    def __init__(
        self,
        model: nn.Module,
        final_layer: str,
        train: Dataset[Any],
        val: Dataset[Any] | None = None,
        test: Dataset[Any] | None = None,
        *,
        unaugmented: Dataset[Any] | None = None,
        class_names: Sequence[str] | None = None,
        collate: Collate | None = None,
    ) -> None:
        self.model, self.final_layer, self.collate = model, final_layer, collate
        given = {"train": train, "val": val, "test": test, "unaugmented": unaugmented}
        self.datasets = {name: _checked(name, each) for name, each in given.items() if each is not None}
        names = getattr(train, "classes", None) if class_names is None else class_names
        self.class_names = None if names is None else [str(name) for name in names]
        self._scans: dict[str, Scan] = {}

    def fingerprint(self, machine: Machine) -> str:
        """Reads the weights and every row anew, since either may have changed since the last stage."""
        final_layer(self.model, self.final_layer)
        workers = Hardware.find(machine.device, machine.workers).workers
        self._scans = {name: scan(each, name, self.collate, workers) for name, each in self.datasets.items()}
        if self._scans.get("unaugmented", self._scans["train"]).labels != self._scans["train"].labels:
            raise UserError("`unaugmented` and `train` differ in their labels.", "Give both the same rows.")
        rows = {
            name: [each.digests, each.labels, repr(each.attributes)] for name, each in self._scans.items()
        }
        return fingerprint(_module_digest(self.model), self.final_layer, self.class_names, rows)

    def load(self, settings: Settings) -> Data:
        """The rows as `fingerprint` last read them."""
        _refuse_idle(settings)
        scans = {name: self._scans[name] for name in SPLITS if name in self._scans}
        labels, class_names = self._classes([label for each in scans.values() for label in each.labels])
        sizes = [len(each.labels) for each in scans.values()]
        split, notes = np.repeat([SPLITS[name] for name in scans], sizes).astype(np.int8), []
        dumped = "unaugmented" if "unaugmented" in self.datasets else "train"
        if "val" not in scans:
            keys = np.array(self._scans[dumped].digests)
            split[: sizes[0]] = make_split(labels[: sizes[0]], settings.seed, keys, test=0)
            notes.append("A fifth of the training rows become validation rows.")
        ids = np.array(
            [f"{name}/{row}" for name, size in zip(scans, sizes, strict=True) for row in range(size)]
        )
        tables = [attribute_table(each.attributes, len(each.labels)) for each in scans.values()]
        rows, more = annotated_rows(ids, labels, split, class_names, tables)
        parts = [self.datasets[name] for name in [dumped, *list(scans)[1:]]]
        feed = DatasetFeed(parts, self.datasets["train"], self.collate)
        # Nothing on disk describes these inputs, so they go to the network as a ready feed.
        seen = Data(rows, cast(Inputs, feed), [], notes + more, {"kind": OwnNetwork.family})
        return with_label_noise(seen, settings.data.label_noise, settings.seed)

    def create(
        self, train: TrainSettings, data: Data, fitted: np.ndarray, seed: int
    ) -> tuple[Network, list[Path]]:
        torch.manual_seed(seed)
        network = OwnNetwork.around(self.model, self.final_layer, len(data.rows.class_names), train)
        network.check(network.feed(data.inputs).load(fitted[:PROBE_ROWS], None))
        return network, []

    def restore(self, folder: Path, weights: Path) -> Network:
        description = read_description(folder)
        train = TrainSettings.model_validate(description["settings"])
        return OwnNetwork.around(self.model, self.final_layer, description["classes"], train).load_weights(
            weights
        )

    def _classes(self, labels: list[Any]) -> tuple[np.ndarray, list[str]]:
        """Each row's position among the logits, and their names. A number is such a position already."""
        if all(isinstance(label, str) for label in labels):
            names = self.class_names or sorted(set(labels))
            positions: dict[Any, int] = {name: position for position, name in enumerate(names)}
        else:
            valid = range(MAX_CLASSES)
            count = 1 + max((int(label) for label in _distinct(labels) if label in valid), default=0)
            names = self.class_names or [str(position) for position in range(count)]
            positions = {position: position for position in range(len(names))}
        for label in _distinct(labels):
            if label not in positions:
                raise unknown("class", str(label), map(str, positions))
        if len(_distinct(labels)) < 2 or len(set(names)) < len(names):
            raise UserError("The rows need two or more classes, each with a name of its own.")
        return np.array([positions[label] for label in labels], np.int64), names


def _distinct(labels: list[Any]) -> set[Any]:
    if any(isinstance(label, list) for label in labels):
        raise UserError("A label holds several values.", "Give each row one class, as a number or a name.")
    return set(labels)


def _checked(name: str, dataset: Any) -> Any:
    if (
        isinstance(dataset, DataLoader | IterableDataset)
        or not hasattr(dataset, "__len__")
        or not len(dataset)
    ):
        raise UserError(
            f"`{name}` must be a data set with one or more rows, which are read by number.",
            "For a DataLoader, give its `dataset`.",
        )
    return dataset


def _refuse_idle(settings: Settings) -> None:
    idle = [name for name in COLUMN_ROLES if getattr(settings.data, name)]
    idle += [
        name for name in BUILDING_SETTINGS if getattr(settings.train, name) != getattr(TrainSettings(), name)
    ]
    if idle:
        raise UserError(f"`{idle[0]}` has no effect on a Learner.", "Do that in your module or data sets.")


def _module_digest(model: nn.Module) -> str:
    """Of its tensors, which of them are frozen, its layers' settings and the code of their classes."""
    parameters = dict(model.named_parameters())
    settings = [
        (
            path,
            {name: repr(value) for name, value in vars(layer).items() if _is_setting(name, value)},
            _name(layer),
        )
        for path, layer in model.named_modules()
    ]
    owners = {owner for layer in model.modules() for owner in type(layer).__mro__}
    methods = (
        inspect.unwrap(method)
        for owner in owners
        if not owner.__module__.startswith("torch.")
        for method in vars(owner).values()
        if inspect.isfunction(method)
    )
    code = sorted(
        repr(list(_instructions(method.__code__))) for method in methods if inspect.isfunction(method)
    )
    frozen = [name for name, parameter in parameters.items() if not parameter.requires_grad]
    return fingerprint(digest_tensors(parameters | dict(model.named_buffers())), frozen, settings, code)


def _name(layer: nn.Module) -> list[str]:
    """Its class, and the functions that it holds, such as an activation."""
    return [
        type(layer).__name__,
        *(each.__name__ for each in vars(layer).values() if inspect.isroutine(each)),
    ]


def _is_setting(name: str, value: Any) -> bool:
    return name != "training" and not name.startswith("_") and _is_plain(value)


def _is_plain(value: Any) -> bool:
    """Whether its `repr` is the same in every process."""
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def _instructions(code: CodeType) -> Iterator[Any]:
    yield code.co_code, code.co_names, [constant for constant in code.co_consts if _is_plain(constant)]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
