import json
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from brdro_pipe.cli import main


def shortcut_rows(count=900, seed=5):
    """A noisy core column, and a clean one that follows the label in 92% of training rows only."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, 2, count)
    split = np.where(np.arange(count) % 5 < 3, 0, np.arange(count) % 5 - 2)
    place = np.where(random.random(count) < np.where(split == 0, 0.92, 0.5), labels, 1 - labels)
    features = random.normal(size=(count, 6))
    features[:, 0] += 2.2 * labels
    features[:, 1] = 0.3 * features[:, 1] + 2 * place
    return {"features": features.astype(np.float32), "labels": labels, "split": split, "attributes": place}


@pytest.fixture
def arrays():
    return shortcut_rows()


@pytest.fixture
def features_file(tmp_path, arrays):
    np.savez(tmp_path / "features.npz", **arrays)
    return tmp_path / "features.npz"


@pytest.fixture
def frame(arrays):
    frame = pd.DataFrame(arrays["features"]).add_prefix("x")
    frame["bird"] = np.array(["01", "-1"])[arrays["labels"]]
    frame["place"] = np.array(["land", "water"])[arrays["attributes"]]
    frame["part"] = np.array(["train", "val", "test"])[arrays["split"]]
    return frame


@pytest.fixture
def table(tmp_path, frame):
    """Options for `extract`, on a table that trains in a moment."""
    frame.to_csv(tmp_path / "table.csv", index=False)
    columns = {"label": "bird", "attributes": "place", "split": "part"}
    return {"data": tmp_path / "table.csv", **columns, "epochs": 2, "batch_size": 64, "lr": 0.01}


@pytest.fixture
def photos(tmp_path):
    """Options for `extract`, on a folder of class folders."""
    random = np.random.default_rng(0)
    for row in range(60):
        path = tmp_path / "photos" / ["dark", "light"][row % 2] / f"{row:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 150, (14, 12, 3), np.uint8) + np.uint8(100 * (row % 2))).save(path)
    return {
        "data": tmp_path / "photos",
        "backbone": "cnn",
        "image_size": 8,
        "epochs": 2,
        "batch_size": 8,
        "lr": 0.01,
    }


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def command(work, monkeypatch, capsys):
    """Runs the command line in this process. Gives its status, output (parsed under --json) and errors."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["brdro-pipe", *map(str, words), "--workdir", str(work)])
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, errors = capsys.readouterr()
        return stop.value.code, json.loads(out) if "--json" in words else out, errors

    return run
