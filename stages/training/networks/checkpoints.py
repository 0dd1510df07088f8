"""Finds what `--backbone` names: a folder, a hub repository, or one of timm's architectures."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brdro_pipe.configs.errors import UserError
from brdro_pipe.stages.data.categories import fold
from brdro_pipe.stages.progress import say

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


def find_checkpoint(backbone: str, for_text: bool) -> Checkpoint:
    """A folder's path has been made absolute by now. timm has no text model, so those are all the hub's."""
    if Path(backbone).is_absolute() and Path(backbone, CONFIG).is_file():
        return Checkpoint(backbone, json.loads(Path(backbone, CONFIG).read_bytes()), [Path(backbone)])
    if backbone.startswith((".", "~", "/")) or Path(backbone).is_file():
        raise UserError(
            f"The backbone {backbone} is not a folder with a {CONFIG}.",
            "Give the folder that transformers' `save_pretrained` or timm's `save_for_hf` wrote.",
        )
    if "/" not in backbone.removeprefix("timm/") and (backbone.startswith("timm/") or not for_text):
        return Checkpoint(backbone.removeprefix("timm/"), {}, [])

    from huggingface_hub import hf_hub_download

    config = Path(hf_hub_download(backbone, CONFIG))
    # The hub's cache notes there which revision it holds.
    return Checkpoint(backbone, json.loads(config.read_bytes()), [config.parents[2] / "refs" / "main"])


def as_classes(outputs: list[str], classes: list[str]) -> list[str]:
    """The data's class for each of a checkpoint's named outputs, or nothing if they are other classes.

    Where either side has only numbers, the order decides, and the user is told.
    """
    numbers, alike = [str(number) for number in range(len(classes))], {fold(name): name for name in classes}
    outputs = [name.removeprefix("LABEL_") for name in outputs]
    if len(outputs) != len(classes):
        return []
    if set(outputs) == set(classes):
        return outputs
    if len(alike) == len(classes) and set(map(fold, outputs)) == set(alike):
        return [alike[fold(name)] for name in outputs]
    if outputs != numbers and set(classes) != set(numbers):
        say(f"The backbone's classes ({', '.join(outputs[:20])}) are not the data's, so it gets a new head.")
        return []
    matched = numbers if set(classes) == set(numbers) else sorted(classes)
    pairs = ", ".join(f"{output} as {name}" for output, name in zip(outputs[:20], matched, strict=False))
    say(f"The backbone's outputs are read in order: {pairs}. If that is wrong, name them in its {CONFIG}.")
    return matched


def unloadable(backbone: str, error: Exception) -> UserError:
    reason = (str(error).strip() or repr(error)).splitlines()[0]
    return UserError(
        f"Cannot load the backbone {backbone}: {reason}",
        "\nGive --backbone mlp, cnn, a timm name, a hub name such as owner/model, or a saved model's folder. "
        "A hub model needs the network on first use.",
    )
