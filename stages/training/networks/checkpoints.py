"""Finds what `--backbone` names: a folder, a hub repository, or one of timm's architectures."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brdro_pipe.configs.errors import UserError

CONFIG = "config.json"


@dataclass(frozen=True)
class Checkpoint:
    name: str
    config: dict[str, Any]  # empty for one of timm's architectures
    files: list[Path]  # whose content changes when the weights do

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_absolute()

    @property
    def is_transformers(self) -> bool:
        return "model_type" in self.config


def find_checkpoint(backbone: str) -> Checkpoint:
    """A folder's path has been made absolute by now."""
    if Path(backbone).is_absolute():
        return Checkpoint(backbone, json.loads(Path(backbone, CONFIG).read_bytes()), [Path(backbone)])
    if "/" not in backbone.removeprefix("timm/"):
        return Checkpoint(backbone.removeprefix("timm/"), {}, [])

    from huggingface_hub import hf_hub_download

    config = Path(hf_hub_download(backbone, CONFIG))
    # The hub's cache notes there which revision it holds.
    return Checkpoint(backbone, json.loads(config.read_bytes()), [config.parents[2] / "refs" / "main"])


def unloadable(backbone: str, error: Exception) -> UserError:
    return UserError(
        f"Cannot load the backbone {backbone}: {str(error).strip().splitlines()[0] if str(error) else repr(error)}",
        "\nGive --backbone mlp, cnn, a timm name, a hub name such as owner/model, or a saved model's folder. "
        "A hub model needs the network on first use.",
    )
