"""Nothing in a user's file is run, and a newer snapshot is refused like a newer record."""

import json
import shutil

import h5py
import numpy as np
import pytest
import torch

import brdro_pipe
from brdro_pipe import UserError
from brdro_pipe.cache.snapshot import read_snapshot


class MakesAFile:
    """Unpickling it would."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_features_are_never_unpickled(arrays, tmp_path, work):
    np.savez(tmp_path / "pickled.npz", **arrays | {"labels": np.array([MakesAFile(tmp_path / "ran")] * 900)})
    with pytest.raises(UserError, match="labels"):
        brdro_pipe.import_features(tmp_path / "pickled.npz", workdir=work)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("carrier", ["weights", "code"])
def test_a_backbone_runs_nothing(carrier, tiny_bert, table, tmp_path, work):
    folder = shutil.copytree(tiny_bert, tmp_path / "bert")
    if carrier == "weights":
        (folder / "model.safetensors").unlink()
        torch.save({"weight": MakesAFile(tmp_path / "ran")}, folder / "pytorch_model.bin")
    else:
        (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
        config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
        (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="Cannot load the backbone"):
        brdro_pipe.extract(workdir=work, data=table["data"], label="bird", text="x0", backbone=folder)
    assert not (tmp_path / "ran").exists()


def test_a_newer_snapshot_is_refused_by_name(features_file, work):
    brdro_pipe.import_features(features_file, workdir=work)
    (path,) = work.glob("*/epoch-0000.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(UserError, match="format version 99"):
        read_snapshot(path)
