"""What the writers of every format share."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from brdro_pipe.configs.errors import UserError

Loading = dict[str, Any]  # `format`, which names a template of loading code, and that template's values
PROBE_TOLERANCE = 1e-3


def write_tensors(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    path.write_bytes(save({name: tensor.detach().contiguous().clone() for name, tensor in tensors.items()}))


def write_model(folder: Path, tensors: Mapping[str, torch.Tensor], config: dict[str, Any]) -> None:
    write_tensors(folder / "model.safetensors", tensors)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def check_agreement(ours: torch.Tensor, theirs: torch.Tensor, library: str) -> None:
    """Compares the logits of a network and of its export, as `library` loads it."""
    if ours.shape != theirs.shape or not torch.allclose(
        ours.log_softmax(1), theirs.log_softmax(1), rtol=PROBE_TOLERANCE, atol=PROBE_TOLERANCE
    ):
        raise UserError(
            f"This architecture has a head that {library} would not rebuild with the same predictions.",
            "Use `predict`, or choose another --backbone.",
        )
