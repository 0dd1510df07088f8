import numpy as np
import pandas as pd
import pytest

import brdro_pipe
from brdro_pipe import UserError
from brdro_pipe.stages.export import folder


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("export"), np.random.default_rng(0)
    labels = random.integers(0, 2, 1500)
    features = random.normal(size=(1500, 3)) + 3 * labels[:, None]
    np.savez(root / "f.npz", features=features, labels=np.array(["=cat", "dog"])[labels])
    brdro_pipe.import_features(root / "f.npz", workdir=root / "work", label_noise=0.1)
    brdro_pipe.adversary(workdir=root / "work", beta=0.1)
    return root / "work"


def test_the_table_describes_each_training_row(work, tmp_path):
    reply = brdro_pipe.export(tmp_path, workdir=work)
    assert reply["files"] == ["README.md", "config.json", "model.safetensors", "training-rows.csv"]
    table, rows = pd.read_csv(tmp_path / "training-rows.csv"), brdro_pipe.load_snapshot(workdir=work).rows
    assert table["id"].tolist() == np.flatnonzero(rows.split == 0).tolist()
    assert table["label"].tolist() == np.array(["'=cat", "dog"])[rows.labels[table["id"]]].tolist()
    np.testing.assert_allclose(
        table["weight"] / len(table), brdro_pipe.load_result(workdir=work).arrays["weight"], rtol=1e-4
    )
    assert ((table["mislabelled"] > 0.5) == (rows.labels != rows.clean_labels)[table["id"]]).mean() > 0.97
    assert ((table["side"] == "hard") == table["found_group"] % 2).all()


def test_a_plain_model_has_empty_columns_and_says_so(work, tmp_path):
    reply = brdro_pipe.export(tmp_path / "a" / "b", workdir=work, model="import")
    assert pd.read_csv(tmp_path / "a/b/training-rows.csv").iloc[:, 2:].isna().all(axis=None)
    assert "no fixed row weights" in reply["notes"][0]


def test_overwrites_nothing(work, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    for out in (tmp_path, tmp_path / "README.md"):
        with pytest.raises(UserError, match="not an empty folder"):
            brdro_pipe.export(out, workdir=work)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_spares_a_file_that_appears_meanwhile(work, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "write_csv", lambda *_: (tmp_path / "README.md").write_text("mine"))
    with pytest.raises(UserError, match="Files appeared"):
        brdro_pipe.export(tmp_path, workdir=work)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", [".", "new"])
def test_an_interruption_leaves_nothing(work, tmp_path, monkeypatch, name):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(folder, "write_csv", interrupt)
    with pytest.raises(KeyboardInterrupt):
        brdro_pipe.export(tmp_path / name, workdir=work)
    assert not list(tmp_path.iterdir())


def test_stays_out_of_the_data_folder(photos, tmp_path):
    brdro_pipe.extract(workdir=tmp_path, backbone="cnn", epochs=0, workers=0, **photos)
    with pytest.raises(UserError, match="would change"):
        brdro_pipe.export(photos["data"] / "repaired", workdir=tmp_path)
