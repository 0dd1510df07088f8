"""A Python user's own module. Its features are whatever enters the layer that they name."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
from torch import nn

from brdro_pipe.configs.errors import UserError, unknown
from brdro_pipe.configs.settings import TrainSettings
from brdro_pipe.stages.data.types import Inputs
from brdro_pipe.stages.training.feeds import Feed, Tensors
from brdro_pipe.stages.training.final_layer import InputTap, class_logits
from brdro_pipe.stages.training.hardware import Hardware
from brdro_pipe.stages.training.networks.base import Network

Module = TypeVar("Module", bound=nn.Module)


class OwnNetwork(Network):
    """The body is a copy of the whole module, so that its `forward` runs as written."""

    family = "own"
    gains_from_bf16 = False  # unless asked: not every module bears it

    @classmethod
    def around(cls, module: nn.Module, layer_name: str, classes: int, settings: TrainSettings) -> Self:
        body = deepcopy(module).float()
        body.zero_grad()
        layer = final_layer(body, layer_name)
        names = [name for name, each in body.named_modules(remove_duplicate=False) if each is layer]
        one_logit = layer.out_features == 1 and classes == 2
        details = {"final_layer": names, "one_logit": one_logit}
        network = cls(body, layer.in_features, classes, settings, details)
        if one_logit or layer.out_features == classes:
            bias = layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias
            network.set_head(class_logits(layer.weight.T).T, class_logits(bias[None])[0])
            network.head_is_trained = True
        return network

    @classmethod
    def restore(cls, settings: TrainSettings, classes: int, details: dict[str, Any], folder: Path) -> Self:
        raise needs_the_module()

    def feed(self, inputs: Inputs) -> Feed:
        assert isinstance(inputs, Feed)
        return inputs

    def features(self, batch: Tensors) -> torch.Tensor:
        return self._run(batch)[0]

    def inference_rows(self, hardware: Hardware) -> int:
        return self.settings.batch_size or super().inference_rows(hardware)

    def channels_last(self) -> Self:
        return self  # it would break a module that calls `view`

    @torch.no_grad()
    def check(self, batch: Tensors) -> None:
        """The module must predict what the named layer does, or a new layer there would not repair it."""
        layer = self.eval()._layer
        features, output = self._run({name: part.to(layer.weight.device) for name, part in batch.items()})
        if isinstance(output, Mapping):
            output = output.get("logits", next(iter(output.values())))
        output = output[0] if isinstance(output, tuple | list) else output
        expected = nn.functional.linear(features, layer.weight, layer.bias)
        if output.numel() != expected.numel() or not _ranks_alike(output.reshape(expected.shape), expected):
            raise self._misnamed("does not give the module's predictions")

    @property
    def _layer(self) -> nn.Linear:
        return final_layer(self.body, self.details["final_layer"][0])

    def _run(self, batch: Tensors) -> tuple[torch.Tensor, Any]:
        """The features, and the module's own output. Inputs that are named by a number go by position."""
        named = {name: part for name, part in batch.items() if not name.isdigit()}
        tap = InputTap()
        with self._layer.register_forward_hook(tap):
            output = self.body(*(part for name, part in batch.items() if name.isdigit()), **named)
        features = tap.take()
        if features is None or features.ndim != 2:
            raise self._misnamed("is not given one vector for each row")
        return features, output

    def _misnamed(self, fault: str) -> UserError:
        return UserError(
            f"The layer {self.details['final_layer'][0]!r} {fault}.",
            "Name the last nn.Linear, whose outputs are the logits.",
        )


def final_layer(module: nn.Module, name: str) -> nn.Linear:
    layers = {
        path: each
        for path, each in module.named_modules(remove_duplicate=False)
        if path and isinstance(each, nn.Linear)
    }
    if name not in layers:
        raise unknown("linear layer", name, reversed(layers))
    return layers[name]


def repaired_state(
    weights: Tensors, details: dict[str, Any], weight: torch.Tensor, bias: torch.Tensor
) -> Tensors:
    """The module's own `state_dict`, from a network's weights and the head to put in its final layer."""
    if details["one_logit"]:
        weight, bias = weight.diff(dim=0), bias.diff()
    replaced = tuple(f"body.{name}." for name in details["final_layer"])
    kept = [name for name in weights if name.startswith("body.") and not name.startswith(replaced)]
    state = {name.removeprefix("body."): weights[name] for name in kept}
    for name in details["final_layer"]:
        state |= {f"{name}.weight": weight.clone(), f"{name}.bias": bias.clone()}
    return state


def repaired_copy(module: Module, names: list[str], state: Tensors) -> Module:
    """In eval mode, on the module's device and in its precision."""
    copy, old = deepcopy(module), final_layer(module, names[0]).weight
    outputs, inputs = state[f"{names[0]}.weight"].shape
    layer = nn.utils.skip_init(nn.Linear, inputs, outputs, device=old.device, dtype=old.dtype)
    for name in names:
        copy.set_submodule(name, layer)
    try:
        copy.load_state_dict(state)
    except RuntimeError as error:
        raise UserError(
            f"The repaired weights do not fit this module. {error}", "Give the one in your Learner."
        ) from error
    return copy.eval()


def needs_the_module() -> UserError:
    return UserError(
        "This model is a module of your own, which only your code can build and feed.",
        "In Python, `brdro_pipe.load_repaired(model)` gives its repaired copy; `export` writes that out.",
    )


def _ranks_alike(output: torch.Tensor, logits: torch.Tensor) -> bool:
    """Whether a greater logit never has a smaller output, as after a softmax or a temperature."""
    return bool((output.gather(1, logits.argsort(1)).diff(dim=1) >= -1e-3 * output.abs().max()).all())
