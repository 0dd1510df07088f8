"""Small work folders of each kind, with a planted shortcut and with markup wherever a user's text can go."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import brdro_pipe

MARKUP = '"><img src=x id=planted><script>throw 1</script>{{7*7}}$\\a$'
CLASSES = np.array([f"cat{MARKUP}", "dog" + "g" * 300])
QUICK = {"grid": {"top_fraction": [0.07], "share": [0.45], "decay": [0.005]}}


def planted_rows(count, seed=0):
    """Labels, splits, and a place that follows the label in 92% of training rows only."""
    random = np.random.default_rng(seed)
    labels, split = random.integers(0, 2, count), np.maximum(0, np.arange(count) % 5 - 2)
    place = np.where(random.random(count) < np.where(split == 0, 0.92, 0.5), labels, 1 - labels)
    frame = pd.DataFrame({"label": CLASSES[labels], "split": np.array(["train", "val", "test"])[split]})
    return frame, labels, place, random


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """All three stages and two other methods. Some labels are flipped, and some rows have none."""
    folder = tmp_path_factory.mktemp("table")
    frame, labels, place, random = planted_rows(4000)
    frame["size"] = (random.normal(size=len(frame)) + 3.5 * labels).round(4)
    frame[f"ground{MARKUP}"] = np.array(["grass", f"snow{MARKUP}"])[place]
    frame["noise"] = np.where(random.random(len(frame)) < 0.1, np.nan, random.random(len(frame)).round(4))
    frame[f"season{MARKUP}"] = np.array(["summer", f"winter{MARKUP}"])[place]
    frame.loc[::50, "label"] = None
    path, work = folder / "<b id=planted>pets.csv", folder / "work"
    frame.to_csv(path, index=False)
    columns = {"label": "label", "attributes": [f"season{MARKUP}"]}
    reply = brdro_pipe.run(data=path, **columns, label_noise=0.1, epochs=2, lr=0.01, workdir=work)
    brdro_pipe.head("erm,rwy", workdir=work)
    adversary = next(result["id"] for result in reply["results"] if "by_beta" in result)
    return SimpleNamespace(work=work, frame=frame, adversary=adversary)


@pytest.fixture(scope="session")
def texts(tmp_path_factory, tiny_bert):
    folder = tmp_path_factory.mktemp("texts")
    frame, _, place, _ = planted_rows(300)
    frame["post"] = [
        f"{['thanks', 'you fool'][side]} {MARKUP} {row} {'x' * 500}" for row, side in enumerate(place)
    ]
    frame.to_csv(folder / "posts.csv", index=False)
    options = {"label": "label", "text": "post", "backbone": str(tiny_bert), "epochs": 0, "max_tokens": 8}
    brdro_pipe.run(data=folder / "posts.csv", **options, **QUICK, workdir=folder / "work")
    return SimpleNamespace(work=folder / "work", frame=frame)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Class folders. A photograph's red channel is twice its number."""
    folder = tmp_path_factory.mktemp("photos")
    for row in range(120):
        path = folder / "photos" / ["cat", "<i id=planted>"][row % 2] / f'"><b id=planted>{row}.png'
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 16), (2 * row, 200 * (row % 2 == (row % 7 > 0)), 0)).save(path)
    options = {"backbone": "cnn", "image_size": 8, "epochs": 1, "batch_size": 16}
    brdro_pipe.extract(data=folder / "photos", **options, workdir=folder / "work")
    brdro_pipe.adversary(**QUICK, workdir=folder / "work")
    return SimpleNamespace(work=folder / "work", folder=folder / "photos")


@pytest.fixture(scope="session")
def many_classes(tmp_path_factory):
    """62 classes of imported features, with no attributes and no test rows."""
    folder, random = tmp_path_factory.mktemp("many"), np.random.default_rng(0)
    labels = np.arange(1860) % 62
    features = random.normal(size=(62, 40))[labels] * 0.6 + random.normal(size=(len(labels), 40))
    np.savez(
        folder / "features.npz", features=features, labels=labels, split=(np.arange(len(labels)) >= 1240) * 1
    )
    brdro_pipe.import_features(folder / "features.npz", workdir=folder / "work")
    brdro_pipe.adversary(**QUICK, workdir=folder / "work")
    return SimpleNamespace(work=folder / "work")


@pytest.fixture
def markup():
    return MARKUP


@pytest.fixture(scope="session")
def browser():
    if (program := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
