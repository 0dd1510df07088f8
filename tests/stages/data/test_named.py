import pickle
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from brdro_pipe.cache.rows import TEST, TRAIN, VAL
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.layers import dataset_names, preset_layer, validated
from brdro_pipe.configs.settings import DataSettings, Settings
from brdro_pipe.stages.data.load import load_data
from brdro_pipe.stages.data.named.multinli import TOKEN_FILES, has_negation

ON_DISK = ["waterbirds", "celeba", "civilcomments", "fmow", "camelyon17", "multinli"]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("The network was used."))


def load(name, root=None, seed=0, **settings):
    return load_data(DataSettings(dataset=name, root=root, **settings), seed)


def row_painted_on(path):
    with Image.open(path) as image:
        return image.getpixel((0, 0))[0]


@pytest.mark.parametrize("name", dataset_names())
def test_every_data_set_has_a_valid_preset_and_three_splits(name, miniatures):
    validated(Settings, preset_layer(DataSettings(dataset=name)))
    data = load(name, miniatures)
    rows = data.rows
    assert all(len(rows.of(split)) for split in (TRAIN, VAL, TEST))
    assert len(set(rows.ids)) == len(rows)
    assert rows.labels.max() < len(rows.class_names)
    assert (rows.attributes.max(axis=0) < [len(values) for values in rows.attribute_values.values()]).all()
    assert all(path.is_file() for path in data.files)
    assert data.schema["kind"] in ("table", "text", "image", "vectors")


@pytest.mark.parametrize("name", ON_DISK)
def test_a_missing_folder_gets_the_layout_and_is_not_created(name, tmp_path):
    with pytest.raises(UserError, match=r"(?s)Expected there.*\.csv.*--download"):
        load(name, tmp_path / "typo")
    assert not list(tmp_path.iterdir())


def test_the_root_may_be_the_folder_itself_or_come_from_the_environment(miniatures, monkeypatch):
    monkeypatch.setenv("BRDRO_DATA", str(miniatures))
    assert load("waterbirds").files == load("waterbirds", miniatures / "waterbirds_v1.0").files


def test_another_data_sets_folder_is_refused(miniatures):
    with pytest.raises(UserError, match="not as waterbirds publishes it"):
        load("waterbirds", miniatures / "camelyon17_v1.0")


def test_column_options_are_refused_for_a_named_data_set():
    with pytest.raises(UserError, match="--attributes has no effect"):
        load("adult", attributes=["race"])


def test_adult_keeps_its_official_test_rows_and_hides_sex():
    data = load("adult")
    assert (len(data.rows), len(data.rows.of(TEST))) == (48_842, 16_281)
    assert not {"sex", "income", "split"} & set(data.inputs.frame)


def test_the_digits_tint_gives_the_class_away_in_training_only():
    data = load("digits")
    rows, is_green = data.rows, data.inputs.sources.sum(axis=(1, 2)).argmax(axis=1)
    assert (is_green == rows.attributes[:, 0]).all()
    assert (is_green == rows.labels)[rows.of(TRAIN)].mean() == pytest.approx(0.95, abs=0.02)
    assert (is_green == rows.labels)[rows.of(TEST)].mean() == pytest.approx(0.5, abs=0.07)


def test_synthetic_rows_follow_appendix_b2():
    options = {
        "rows": 20_000,
        "majority": 0.8,
        "core_variance": 2,
        "spurious_variance": 0.1,
        "noise_columns": 9,
    }
    data = load("synthetic", options=options)
    training = data.rows.of(TRAIN)
    x, y, a = data.inputs.values[training], data.rows.labels[training], data.rows.attributes[training, 0]
    assert (a == y).mean() == pytest.approx(0.8, abs=0.01)
    assert np.mean((x[:, 0] - (2 * y - 1)) ** 2) == pytest.approx(2, rel=0.05)
    assert np.mean((x[:, 1] - (2 * a - 1)) ** 2) == pytest.approx(0.1, rel=0.05)
    assert (x[:, 2:] ** 2).sum(axis=1).mean() == pytest.approx(1, rel=0.05)
    with pytest.raises(UserError, match="Did you mean 'majority'"):
        load("synthetic", options={"majorty": 0.5})


def test_label_noise_flips_training_labels_only():
    rows = load("synthetic", label_noise=0.25).rows
    flipped = rows.labels != rows.clean_labels
    assert flipped[rows.of(TRAIN)].mean() == pytest.approx(0.25, abs=0.03)
    assert not flipped[rows.split != TRAIN].any()


def test_celeba_loads_at_a_size_that_pandas_reads_in_parallel(miniatures, tmp_path):
    for path in (miniatures / "celebA_v1.0").glob("*.csv"):
        table = pd.read_csv(path).sample(60_000, replace=True, random_state=0)
        table.to_csv(tmp_path / path.name, index=False)
    assert (tmp_path / "list_attr_celeba.csv").stat().st_size > 5 * 2**20
    assert len(load("celeba", tmp_path).rows) == 60_000


def test_celeba_refuses_files_in_different_orders(miniatures, tmp_path):
    shutil.copy(miniatures / "celebA_v1.0" / "list_attr_celeba.csv", tmp_path)
    partition = pd.read_csv(miniatures / "celebA_v1.0" / "list_eval_partition.csv")
    partition[::-1].to_csv(tmp_path / "list_eval_partition.csv", index=False)
    with pytest.raises(UserError, match="same order"):
        load("celeba", tmp_path)


def test_civilcomments_keeps_comments_that_look_missing(miniatures):
    assert load("civilcomments", miniatures).inputs.columns[0][:4] == [
        "NA",
        "",
        "null",
        'He wrote:\n"so, what?"',
    ]


def test_fmow_pairs_each_row_with_its_own_image_and_year(miniatures):
    data = load("fmow", miniatures)
    rows = data.rows
    table = pd.read_csv(miniatures / "fmow_v1.1" / "rgb_metadata.csv")
    table = table.iloc[[row_painted_on(path) for path in data.inputs.sources]]
    assert [rows.class_names[label] for label in rows.labels] == table["category"].tolist()
    found = set(zip(np.array(rows.split_names)[rows.split], table["timestamp"].str[:4], strict=True))
    years = {
        "train": ["2002", "2012"],
        "id_val": ["2012"],
        "id_test": ["2012"],
        "val": ["2013"],
        "test": ["2016"],
    }
    assert found == {(split, year) for split in years for year in years[split]}
    assert len(rows.class_names) == 62


def test_camelyon17_splits_by_hospital(miniatures):
    rows = load("camelyon17", miniatures).rows
    hospitals = {name: set(rows.attributes[rows.of(split), 0]) for split, name in enumerate(rows.split_names)}
    assert hospitals == {"train": {0, 3, 4}, "val": {1}, "test": {2}, "id_val": {0, 3, 4}}


def test_multinli_gives_the_same_rows_from_text_and_from_tokens(miniatures):
    text, tokens = load("multinli", miniatures / "raw"), load("multinli", miniatures)
    for field in ("ids", "labels", "split", "attributes"):
        assert np.array_equal(getattr(text.rows, field), getattr(tokens.rows, field))
    assert text.inputs.columns[0] == [f"Premise {number}." for number in text.rows.ids]
    assert tokens.inputs.arrays["input_ids"][:, 1].tolist() == [int(number) for number in tokens.rows.ids]


def test_multinli_without_its_metadata_finds_negations_and_says_that_the_split_is_new(miniatures, tmp_path):
    for path in (miniatures / "raw").rglob("*.jsonl"):
        shutil.copy(path, tmp_path)
    data, published = load("multinli", tmp_path), load("multinli", miniatures).rows
    assert np.array_equal(data.rows.attributes, published.attributes)
    assert np.array_equal(data.rows.labels, published.labels)
    assert "new 50/20/30 split" in data.notes[0]
    assert not has_negation("I do not know, nor note it.")


def test_multinli_refuses_metadata_of_other_pairs(miniatures, tmp_path):
    folder = shutil.copytree(miniatures / "multinli", tmp_path / "multinli")
    path = folder / "data" / "metadata_random.csv"
    pd.read_csv(path)[::-1].to_csv(path, index=False)
    with pytest.raises(UserError, match="do not have the labels"):
        load("multinli", tmp_path)


def test_multinli_runs_nothing_from_a_token_file(miniatures, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    folder = shutil.copytree(miniatures / "multinli", tmp_path / "multinli")
    (folder / TOKEN_FILES[0]).write_bytes(pickle.dumps([Touch()], protocol=2))
    with pytest.raises(UserError, match="other than tokens"):
        load("multinli", tmp_path)
    assert not (tmp_path / "ran").exists()
