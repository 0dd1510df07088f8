"""Builds a network of any family. Only the family that is asked for is imported."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import TrainSettings
from brdro_pipe.stages.data.types import Data, Texts, Tokens
from brdro_pipe.stages.training.networks.base import Network, read_description
from brdro_pipe.stages.training.networks.checkpoints import find_checkpoint, unloadable

FAMILIES = {
    "mlp": "mlp.Mlp",
    "cnn": "cnn.Cnn",
    "timm": "timm_images.TimmNetwork",
    "transformers": "transformer.Transformer",
    "own": "own.OwnNetwork",
}


def create_network(
    settings: TrainSettings, data: Data, fitted: np.ndarray, seed: int
) -> tuple[Network, list[Path]]:
    """The network before training, and the files that its weights came from.

    Preprocessing is fitted on the rows at `fitted`.
    """
    torch.manual_seed(seed)
    if settings.backbone in ("mlp", "cnn"):
        return _family(settings.backbone).create(settings, data, fitted), []
    try:
        checkpoint = find_checkpoint(settings.backbone, for_text=isinstance(data.inputs, Texts | Tokens))
        family = _family("transformers" if checkpoint.is_transformers else "timm")
        return family.create(settings, data, checkpoint), checkpoint.files
    except UserError:
        raise
    except Exception as error:  # the hub, timm and transformers each have many ways to refuse a name
        raise unloadable(settings.backbone, error) from error


def restore_network(folder: Path, weights: Path) -> Network:
    description = read_description(folder)
    settings = TrainSettings.model_validate(description["settings"])
    family = _family(description["family"])
    return family.restore(settings, description["classes"], description["details"], folder).load_weights(
        weights
    )


def _family(name: str) -> Any:
    module, _, family = FAMILIES[name].partition(".")
    return getattr(import_module(f"{__package__}.{module}"), family)
