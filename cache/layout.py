"""The names of the files in a result's folder."""

from pathlib import Path

MODEL = "model.h5"
TRIALS = "trials.json"
SCHEMA = "schema.json"
HISTORY = "history.json"
NETWORK = "network.json"
BACKBONE = "backbone"
CHECKPOINT = "checkpoint.pt"
RETRAINED_WEIGHTS = "network.safetensors"


def snapshot_path(folder: Path, epoch: int) -> Path:
    return folder / f"epoch-{epoch:04}.h5"


def weights_path(folder: Path, epoch: int) -> Path:
    return snapshot_path(folder, epoch).with_suffix(".safetensors")


def snapshot_epochs(folder: Path) -> list[int]:
    return sorted(int(path.stem.removeprefix("epoch-")) for path in folder.glob("epoch-*[0-9].h5"))
