import numpy as np
import pandas as pd
import pytest

from brdro_pipe.cache.rows import UNKNOWN
from brdro_pipe.configs.errors import UserError
from brdro_pipe.stages.data.features import load_features
from brdro_pipe.stages.data.new_inputs import read_labelled, read_new

FEATURES = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
LABELS = np.arange(40) % 2
ATTRIBUTES = np.arange(80).reshape(40, 2) % 3 - 1


@pytest.fixture
def save(tmp_path):
    def save(write=np.savez, **arrays):
        arrays = {"features": FEATURES, "labels": LABELS} | arrays
        write(
            tmp_path / "features.npz", **{name: array for name, array in arrays.items() if array is not None}
        )
        return tmp_path / "features.npz"

    return save


@pytest.mark.parametrize("features", [FEATURES, np.asfortranarray(FEATURES), FEATURES.astype(np.float16)])
def test_uncompressed_features_are_mapped_not_copied(features, save):
    values = load_features(save(features=features), 0, 0).inputs.values
    assert isinstance(values, np.memmap)
    assert np.array_equal(values, features)


def test_npz_and_parquet_give_the_same_data(save, tmp_path):
    split = np.array(["train", "train", "val", "test", "train"] * 8)
    columns = {"embedding": list(FEATURES), "label": LABELS, "split": split, "attributes": list(ATTRIBUTES)}
    pd.DataFrame(columns).to_parquet(tmp_path / "features.parquet", row_group_size=7)
    for path in (
        save(np.savez_compressed, split=split, attributes=ATTRIBUTES),
        tmp_path / "features.parquet",
    ):
        data = load_features(path, 0, 0)
        assert np.array_equal(data.inputs.values, FEATURES)
        assert np.array_equal(data.rows.labels, LABELS)
        assert np.array_equal(data.rows.attributes, ATTRIBUTES)
        assert np.array_equal(np.array(data.rows.split_names)[data.rows.split], split)


@pytest.mark.parametrize(
    ("labels", "names"),
    [([-1, 10, 2], ["-1", "2", "10"]), ([b"cat", b"01"], ["01", "cat"]), ([True, False], ["False", "True"])],
)
def test_labels_stay_as_written(labels, names, save):
    assert load_features(save(labels=np.resize(labels, 40)), 0, 0).rows.class_names == names


def test_nan_is_an_unknown_attribute(save):
    rows = load_features(save(attributes=np.resize([np.nan, -1, 0, 1], 40)), 0, 0).rows
    assert rows.attributes[:4, 0].tolist() == [UNKNOWN, UNKNOWN, 0, 1]


def test_duplicates_stay_on_one_side(save):
    split = load_features(save(features=np.tile(FEATURES[:20], (2, 1))), 0, 0).rows.split
    assert np.array_equal(split[:20], split[20:])
    assert np.bincount(split).tolist() == [24, 8, 8]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": np.where(np.arange(40)[:, None] == 7, np.nan, FEATURES)}, "Row 7 .* NaN"),
        ({"features": FEATURES.astype(float) * 1e300}, "too large"),
        ({"features": FEATURES[:, 0]}, r"shape \(40,\)"),
        ({"features": FEATURES[:0]}, r"shape \(0, 3\)"),
        ({"features": None, "feats": FEATURES}, "Did you mean 'feats'"),
        ({"labels": None}, "Unknown array 'labels'"),
        ({"labels": LABELS * 0}, "one class"),
        ({"labels": LABELS[:39]}, "same length"),
        ({"labels": np.eye(2)[LABELS]}, "2 values in each row"),
        ({"labels": np.where(LABELS, 1, np.nan)}, "no label"),
        ({"labels": LABELS.astype(object)}, "dtype str"),
        ({"attributes": ATTRIBUTES.T}, "same length"),
        ({"split": np.full(40, 3)}, "has the split '3'"),
        ({"split": LABELS}, "No training row has the class '1'"),
    ],
)
def test_a_mistake_is_named(arrays, message, save):
    with pytest.raises(UserError, match=message):
        load_features(save(**arrays), 0, 0)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_damaged_file_is_refused(write, save):
    path = save(write)
    content = path.read_bytes()
    for damaged in (content[:400], content[:300] + bytes(8) + content[308:]):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match=r"whole|Cannot read"):
            load_features(path, 0, 0)


def test_ragged_embeddings_are_refused(tmp_path):
    pd.DataFrame({"features": [[1.0], [1.0, 2.0]], "labels": [0, 1]}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(UserError, match="differ in length"):
        load_features(tmp_path / "a.parquet", 0, 0)


def test_new_features_need_only_the_right_width(save):
    schema = load_features(save(), 0, 0).schema
    ids, inputs = read_new(save(labels=None), schema)
    assert (len(ids), inputs.values.tolist()) == (40, FEATURES.tolist())
    rows = read_labelled(save(labels=np.ones(40), attributes=LABELS), schema, ["0", "1"], None, None).rows
    assert (set(rows.labels), rows.attribute_values) == ({1}, {"attribute": ["0", "1"]})
    with pytest.raises(UserError, match="has 2 features in a row, and the model reads 3"):
        read_new(save(features=FEATURES[:, :2]), schema)
