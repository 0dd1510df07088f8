"""What every family of networks shares."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save
from torch import nn

from brdro_pipe.cache.atomic import write_bytes, write_json
from brdro_pipe.cache.layout import NETWORK
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import TrainSettings
from brdro_pipe.stages.data.types import Inputs
from brdro_pipe.stages.methods.precision import has_fast_bf16
from brdro_pipe.stages.training.feeds import Feed, Tensors
from brdro_pipe.stages.training.hardware import Hardware


class Network(nn.Module):
    family: str  # the key in `factory.FAMILIES`
    gains_from_bf16 = True
    head_is_trained = False  # the checkpoint came with a head for these very classes

    def __init__(
        self, body: nn.Module, width: int, classes: int, settings: TrainSettings, details: dict[str, Any]
    ) -> None:
        super().__init__()
        self.body, self.head = body, nn.Linear(width, classes)
        self.settings = settings
        self.details = details  # plain JSON: what `restore` needs, beside the settings

    @classmethod
    def restore(cls, settings: TrainSettings, classes: int, details: dict[str, Any], folder: Path) -> Self:
        """The architecture that `describe` left in `folder`, offline and without its weights."""
        raise NotImplementedError

    @property
    def is_pretrained(self) -> bool:
        """Whether its features are known to be of use before any training."""
        return self.family in ("timm", "transformers") and self.settings.pretrained

    def feed(self, inputs: Inputs) -> Feed:
        raise NotImplementedError

    def features(self, batch: Tensors) -> torch.Tensor:
        raise NotImplementedError

    def inference_rows(self, hardware: Hardware) -> int:
        """A CPU is fastest while a batch's activations fit in its cache."""
        return 256 if hardware.device.type == "cuda" else 4 * max(2, torch.get_num_threads())

    def fold_batch_norm(self) -> None:
        """Merges batch norm into the convolutions, for inference, where the family knows how."""

    def uses_bf16(self, hardware: Hardware) -> bool:
        if self.settings.precision == "auto":
            return self.gains_from_bf16 and has_fast_bf16(hardware.device)
        return self.settings.precision == "bf16"

    def channels_last(self) -> Self:
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
        return self

    def set_head(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        self.head.load_state_dict({"weight": weight, "bias": bias})

    def adopt_head(self, layer: nn.Module, its_classes: Sequence[str], classes: list[str]) -> None:
        """Keeps a checkpoint's final layer if it names the same classes, in any order."""
        weight, bias = layer.get_parameter("weight").flatten(1), getattr(layer, "bias", None)
        if sorted(its_classes) == sorted(classes) and weight.shape == self.head.weight.shape:
            order = [its_classes.index(name) for name in classes]
            self.set_head(weight[order], weight.new_zeros(len(order)) if bias is None else bias[order])
            self.head_is_trained = True

    def describe(self, folder: Path) -> None:
        settings = self.settings.model_dump(mode="json")
        description = {"family": self.family, "classes": self.head.out_features, "settings": settings}
        write_json(folder / NETWORK, description | {"details": self.details})

    def weights(self) -> Tensors:
        """A contiguous copy on the CPU, with no tensor shared between two names."""
        state = self.state_dict()
        return {
            name: state[name].to("cpu", copy=True, memory_format=torch.contiguous_format) for name in state
        }

    def save_weights(self, path: Path) -> None:
        write_bytes(path, save(self.weights()))

    def load_weights(self, path: Path) -> Self:
        self.load_state_dict(load_file(path))
        return self

    def wrong_inputs(self, inputs: Inputs) -> UserError:
        return UserError(
            f"The backbone {self.settings.backbone} cannot read {type(inputs).__name__.lower()}.",
            "Choose a --backbone for this kind of input, or leave it out.",
        )


def read_description(folder: Path) -> dict[str, Any]:
    return json.loads((folder / NETWORK).read_bytes())
