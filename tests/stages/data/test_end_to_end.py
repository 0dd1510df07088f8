"""Every kind of data goes through the stages, on backbones small enough to train at once."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import brdro_pipe

SMALL_CNN = {"backbone": "cnn", "image_size": 16, "resize": 16}
LABELS = np.array(["01", "-1", "NA"] * 20)


@pytest.mark.parametrize(
    ("name", "folder"),
    [(name, ".") for name in ("waterbirds", "celeba", "civilcomments", "fmow", "camelyon17", "multinli")]
    + [("multinli", "raw"), ("synthetic", "."), ("digits", ".")],
)
def test_a_named_data_set_is_extracted_and_repaired(name, folder, miniatures, tiny_bert, tmp_path):
    text = {"backbone": tiny_bert}
    network = {"civilcomments": text, "multinli": text, "synthetic": {}}.get(name, SMALL_CNN)
    brdro_pipe.extract(dataset=name, root=miniatures / folder, epochs=1, workdir=tmp_path, **network)
    result = brdro_pipe.adversary(workdir=tmp_path)["results"][0]
    for scores in (result["val"], result["test"]):
        assert scores["grouped_by"] == "attribute"
        assert scores["worst_group"] == min(
            group["accuracy"] for group in scores["groups"].values() if group["n"]
        )


@pytest.mark.parametrize("kind", ["table", "text", "pairs", "paths", "folder", "features"])
def test_a_users_data_is_learnt_predicted_and_evaluated(kind, tiny_bert, tmp_path):
    """Each input gives its label away, so a row out of order or a label misspelt shows as an error."""
    rng, classes = np.random.default_rng(0), np.arange(len(LABELS)) % 3
    signal = np.eye(3)[classes] + rng.uniform(0, 0.1, (len(LABELS), 3))
    files = [f"images/{label}/{row:02}.png" for row, label in enumerate(LABELS)]
    for name, colour in zip(files, (signal * 230).astype(int).tolist(), strict=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), tuple(colour)).save(tmp_path / name)
    words = [f"{['fool', 'thanks', 'rain'][code]} " * 5 + f"x{row}" for row, code in enumerate(classes)]
    table = pd.DataFrame(signal).assign(
        y=LABELS, site=["north", "south"] * 30, file=files, words=words, to="you"
    )
    table.to_csv(tmp_path / "table.csv", sep=";", decimal=",", index=False)
    np.savez(tmp_path / "features.npz", features=signal, labels=LABELS)

    work, columns = {"workdir": tmp_path / "work"}, {"label": "y", "attributes": "site"}
    source = tmp_path / {"folder": "images", "features": "features.npz"}.get(kind, "table.csv")
    options = {
        "table": columns | {"exclude": "words"},
        "text": columns | {"text": "words", "backbone": tiny_bert},
        "pairs": columns | {"text": "to,words", "backbone": tiny_bert},
        "paths": columns | {"image": "file"} | SMALL_CNN,
        "folder": SMALL_CNN,
    }
    if kind == "features":
        brdro_pipe.import_features(source, **work)
    else:
        brdro_pipe.extract(
            data=source, epochs=8, lr=0.01, batch_size=8, dump_every=8, **options[kind], **work
        )
    brdro_pipe.adversary(**work)
    brdro_pipe.predict(source, tmp_path / "out.csv", **work)

    predictions = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)["prediction"]
    assert predictions.tolist() == (sorted(LABELS) if kind == "folder" else LABELS.tolist())
    assert brdro_pipe.evaluate(source, **work)["worst_group"] == 1
