import json
import shutil

import numpy as np
import pytest
from PIL import Image

import brdro_pipe
from brdro_pipe import UserError
from brdro_pipe.stages import extract


def states(work):
    return {entry["id"]: entry["state"] for entry in brdro_pipe.status(workdir=work)["results"]}


def only_id(reply):
    return reply["results"][0]["id"]


def test_a_change_recomputes_only_what_depends_on_it(table, work):
    def cached(**changes):
        return [
            stage["cached"] for stage in brdro_pipe.run(workdir=work, **table | changes)["stages"].values()
        ]

    assert cached() == [False, False, False]
    assert cached(workers=0, device="cpu") == [True, True, True]
    assert cached(beta=0.5) == [True, False, False]
    assert cached(lr=0.02) == [False, False, False]
    assert cached() == [True, True, True]


def test_a_repeat_makes_its_result_the_newest(table, work):
    first = only_id(brdro_pipe.extract(workdir=work, **table))
    brdro_pipe.extract(workdir=work, seed=1, **table)
    brdro_pipe.extract(workdir=work, **table)
    assert brdro_pipe.head(workdir=work)["results"][0]["source"] == first


def test_a_changed_label_never_gets_a_stale_result(table, frame, work, tmp_path):
    old = only_id(brdro_pipe.extract(workdir=work, **table))
    head = only_id(brdro_pipe.head(workdir=work))
    frame.loc[0, "bird"] = {"01": "-1", "-1": "01"}[frame.loc[0, "bird"]]
    frame.to_csv(table["data"], index=False)
    assert states(work) == {old: "stale", head: "stale"}
    for later in (brdro_pipe.head, brdro_pipe.adversary, brdro_pipe.retrain):
        with pytest.raises(UserError, match="have changed"):
            later(workdir=work)
    with pytest.raises(UserError, match="have changed"):
        brdro_pipe.retrain("erm", workdir=work, source=old)
    assert brdro_pipe.head(workdir=work, source=old)["cached"]
    assert brdro_pipe.predict(table["data"], tmp_path / "out.csv", workdir=work, model=head)["model"] == head
    assert only_id(brdro_pipe.extract(workdir=work, **table)) != old


def test_a_changed_added_or_moved_image_is_noticed(photos, work):
    folder, seen = photos["data"], {only_id(brdro_pipe.extract(workdir=work, **photos))}
    for change in (
        lambda: Image.new("RGB", (12, 14)).save(folder / "dark" / "00.png"),
        lambda: Image.new("RGB", (9, 9)).save(folder / "dark" / "new.png"),
        lambda: (folder / "dark" / "02.png").rename(folder / "light" / "02.png"),
    ):
        change()
        seen.add(only_id(brdro_pipe.extract(workdir=work, **photos)))
    assert len(seen) == 4


def test_a_changed_weights_file_is_noticed(tiny_bert, tmp_path, work):
    from safetensors.torch import load_file, save_file

    backbone = shutil.copytree(tiny_bert, tmp_path / "bert")
    lines = [f"{row % 2},{['thanks', 'fool'][row % 2]} {row}" for row in range(40)]
    (tmp_path / "posts.csv").write_text("\n".join(["rude,post", *lines]))
    options = {
        "data": tmp_path / "posts.csv",
        "label": "rude",
        "text": "post",
        "backbone": backbone,
        "epochs": 0,
    }
    brdro_pipe.extract(workdir=work, **options)
    before = brdro_pipe.load_snapshot(workdir=work).features
    weights = {name: 2 * tensor for name, tensor in load_file(backbone / "model.safetensors").items()}
    save_file(weights, backbone / "model.safetensors")
    assert not brdro_pipe.extract(workdir=work, **options)["cached"]
    assert not np.allclose(brdro_pipe.load_snapshot(workdir=work).features, before)


def test_adding_attributes_never_reruns_the_network(table, frame, work, monkeypatch):
    frame.drop(columns="place").to_csv(table["data"], index=False)
    brdro_pipe.extract(workdir=work, **table | {"attributes": None})
    before = brdro_pipe.load_snapshot(workdir=work)
    frame.to_csv(table["data"], index=False)
    monkeypatch.delattr(extract, "Training")
    monkeypatch.delattr(extract, "feature_blocks")
    assert brdro_pipe.extract(workdir=work, **table)["results"][0]["val"]["grouped_by"] == "attribute"
    np.testing.assert_array_equal(brdro_pipe.load_snapshot(workdir=work).logits, before.logits)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-9])


def alter(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [truncate, alter, lambda path: path.unlink()])
@pytest.mark.parametrize(
    "pattern",
    [
        "extract-*/epoch-0002.h5",
        "extract-*/epoch-0002.safetensors",
        "extract-*/network.json",
        "head-*/model.h5",
    ],
)
def test_a_damaged_file_is_named_and_rebuilt(table, work, tmp_path, pattern, damage):
    brdro_pipe.extract(workdir=work, **table)
    brdro_pipe.head(workdir=work)
    (path,) = work.glob(pattern)
    whole = path.read_bytes()
    damage(path)
    assert states(work)[path.parent.name] == "damaged"
    with pytest.raises(UserError, match=f"{path.name} is missing, truncated or altered"):
        brdro_pipe.predict(table["data"], tmp_path / "out.csv", workdir=work)
    brdro_pipe.extract(workdir=work, **table)
    brdro_pipe.head(workdir=work)
    assert path.read_bytes() == whole
    assert set(states(work).values()) == {"done"}


@pytest.mark.parametrize("damage", [truncate, alter])
def test_a_damaged_record_is_named_and_rebuilt(features_file, work, damage):
    id = only_id(brdro_pipe.import_features(features_file, workdir=work))
    damage(work / id / "result.json")
    with pytest.raises(UserError, match=r"result\.json is damaged"):
        brdro_pipe.adversary(workdir=work)
    brdro_pipe.import_features(features_file, workdir=work)
    assert states(work) == {id: "done"}


def test_a_work_folder_can_be_moved_and_outlives_its_data(table, work, tmp_path):
    best = only_id(brdro_pipe.run(workdir=work, **table))
    moved = shutil.move(shutil.copytree(work, tmp_path / "copy"), tmp_path / "moved")
    shutil.rmtree(work)
    assert brdro_pipe.run(workdir=moved, **table)["cached"]
    rows = table["data"].rename(tmp_path / "renamed.csv")
    assert brdro_pipe.predict(rows, tmp_path / "out.csv", workdir=moved)["model"] == best


def test_a_newer_format_is_refused_by_name(features_file, work):
    record = work / only_id(brdro_pipe.import_features(features_file, workdir=work)) / "result.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        brdro_pipe.status(workdir=work)


def test_clean_shows_first_and_touches_only_its_own_files(table, work):
    source = only_id(brdro_pipe.extract(workdir=work, **table))
    head = only_id(brdro_pipe.head(workdir=work))
    mine = [work / "notes.txt", work / source / "plot.png", work / "extract-notes" / "model.h5"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert brdro_pipe.clean(workdir=work, remove=True)["results"] == []
    assert [entry["id"] for entry in brdro_pipe.clean([source], workdir=work)["results"]] == [source, head]
    assert set(states(work).values()) == {"done"}
    brdro_pipe.clean(workdir=work, everything=True, remove=True)
    left = [path for path in work.rglob("*") if path.is_file() and path.parent.name != ".brdro-locks"]
    assert sorted(left) == sorted(mine)
