"""Any timm model, by name, hub name or folder."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn
from torch.fx.experimental.optimization import fuse

from brdro_pipe.configs.errors import unknown
from brdro_pipe.configs.settings import TrainSettings
from brdro_pipe.stages.data.types import Data, Images, Inputs
from brdro_pipe.stages.progress import say
from brdro_pipe.stages.training.feeds import Feed, Tensors
from brdro_pipe.stages.training.networks.base import Network
from brdro_pipe.stages.training.networks.checkpoints import Checkpoint, as_classes
from brdro_pipe.stages.training.pixels import ImageFeed, Normalise, Prepare, SquareCrop

PREPROCESSING = ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std", "fixed_input_size")


@dataclass(frozen=True)
class OwnGeometry:
    """The resizing and cropping that the checkpoint was published with."""

    transform: Any

    def __call__(self, image: Image.Image) -> np.ndarray:
        return self.transform(image).permute(1, 2, 0).numpy()


@dataclass(frozen=True)
class InGrey:
    """For a model of one channel."""

    prepare: Prepare

    def __call__(self, image: Image.Image) -> np.ndarray:
        return np.atleast_3d(self.prepare(image.convert("L")))


class TimmNetwork(Network):
    family = "timm"

    @classmethod
    def create(cls, settings: TrainSettings, data: Data, checkpoint: Checkpoint) -> Self:
        name, arguments = checkpoint.name, dict(checkpoint.config.get("model_args") or {})
        if checkpoint.config:
            name = f"{'local-dir' if checkpoint.is_local else 'hf-hub'}:{name}"
            fixed_size = checkpoint.config.get("pretrained_cfg", {}).get("fixed_input_size")
        elif timm.is_model(name):
            fixed_size = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
        else:
            raise unknown("backbone", name, ["mlp", "cnn", *timm.list_models()])
        if settings.image_size and fixed_size:
            arguments["img_size"] = settings.image_size
        model = timm.create_model(name, pretrained=settings.pretrained, **arguments)
        published, classifier = model.pretrained_cfg, model.get_classifier()
        its_classes = _class_names(published.get("label_names"), model.num_classes)
        details = {
            "architecture": published["architecture"],
            "arguments": arguments,
            "preprocessing": {key: published[key] for key in PREPROCESSING if key in published},
        }
        network = cls(
            model, _remove_classifier(model, arguments), len(data.rows.class_names), settings, details
        )
        if settings.pretrained and isinstance(classifier, nn.Linear | nn.Conv2d):
            classes = data.rows.class_names
            network.adopt_head(classifier, as_classes(its_classes, classes), classes)
        elif settings.pretrained and len(its_classes) == len(data.rows.class_names):
            say("The backbone's classifier is not one linear layer, so it gets a new head.")
        return network

    @classmethod
    def restore(cls, settings: TrainSettings, classes: int, details: dict[str, Any], folder: Path) -> Self:
        model = build(details)
        return cls(model, _remove_classifier(model, details["arguments"]), classes, settings, details)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.normalise = Normalise(*(self.details["preprocessing"][key] for key in ("mean", "std")))

    @cached_property
    def data_config(self) -> dict[str, Any]:
        return timm.data.resolve_data_config(pretrained_cfg=self.details["preprocessing"])

    def feed(self, inputs: Inputs) -> Feed:
        if not isinstance(inputs, Images):
            raise self.wrong_inputs(inputs)
        transform = timm.data.create_transform(**self.data_config, normalize=False)
        prepare = SquareCrop.asked_for(self.settings) or OwnGeometry(transform)
        grey = self.data_config["input_size"][0] == 1
        return ImageFeed(inputs, InGrey(prepare) if grey else prepare, self.settings)

    def features(self, batch: Tensors) -> torch.Tensor:
        return self.body(self.normalise(batch["pixels"]))

    def fold_batch_norm(self) -> None:
        if any(type(module) is nn.BatchNorm2d for module in self.body.modules()):
            # Tracing fails in many ways on a model whose flow depends on its input. That one runs as it is.
            with suppress(Exception):
                self.body = fuse(self.body)


def build(details: dict[str, Any], **arguments: Any) -> Any:
    """The architecture without weights. timm takes a fixed image size from the checkpoint's preprocessing."""
    arguments = details["arguments"] | arguments
    return timm.create_model(
        details["architecture"], pretrained_cfg_overlay=details["preprocessing"], **arguments
    )


def _remove_classifier(model: Any, arguments: dict[str, Any]) -> int:
    """Returns the width of the features that the model now gives."""
    width = getattr(model.get_classifier(), "in_features", model.head_hidden_size)
    # Unless told again, many architectures go back to average pooling here.
    model.reset_classifier(0, **{name: arguments[name] for name in arguments if name == "global_pool"})
    return width


def _class_names(label_names: list[str] | dict[str, str] | None, count: int) -> list[str]:
    if isinstance(label_names, dict):
        return [label_names.get(str(index), str(index)) for index in range(count)]
    return label_names or [str(index) for index in range(count)]
