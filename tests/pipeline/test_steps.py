import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

import brdro_pipe
from brdro_pipe import UserError
from brdro_pipe.stages.methods.registry import find_method, method_names


def test_a_snapshot_is_plain_hdf5_whose_losses_follow_from_its_features(table, work, arrays):
    made = brdro_pipe.extract(workdir=work, **table | {"epochs": 5, "dump_every": 2, "holdout": 0.25})
    paths = sorted((work / made["results"][0]["id"]).glob("*.h5"))
    assert [path.stem for path in paths] == ["epoch-0002", "epoch-0004", "epoch-0005"]
    with h5py.File(paths[-1]) as file:
        logits = file["features"][()] @ file["head_weight"][()].T + file["head_bias"][()]
        np.testing.assert_allclose(file["logits"], logits, atol=1e-4)
        np.testing.assert_allclose(
            file["losses"], -log_softmax(logits, 1)[np.arange(900), file["labels"]], atol=1e-4
        )
        np.testing.assert_array_equal(file["split"], arrays["split"])
        held = file["holdout"][()]
    assert held[arrays["split"] == 0].mean() == pytest.approx(0.25, abs=0.01)
    assert not held[arrays["split"] > 0].any()


def test_held_out_rows_never_reach_the_network(table, frame, tmp_path):
    brdro_pipe.extract(workdir=tmp_path / "a", holdout=0.2, **table)
    before = brdro_pipe.load_snapshot(workdir=tmp_path / "a")
    frame.loc[before.rows.holdout, "x0"] += 50
    frame.to_csv(table["data"], index=False)
    brdro_pipe.extract(workdir=tmp_path / "b", holdout=0.2, **table)
    np.testing.assert_array_equal(
        brdro_pipe.load_snapshot(workdir=tmp_path / "b").head_weight, before.head_weight
    )


def test_the_embedded_table_is_repaired(work):
    best, *_, plain = brdro_pipe.run(workdir=work)["results"]
    assert plain["baseline"]
    assert best["val"]["worst_group"] > 0.73 > 0.62 > plain["val"]["worst_group"]


def test_the_embedded_images_are_repaired(work):
    best, *_, plain = brdro_pipe.run(dataset="digits", workdir=work)["results"]
    assert best["val"]["worst_group"] > plain["val"]["worst_group"] + 0.05


@pytest.mark.parametrize("solver", ["rounds", "online"])
@pytest.mark.parametrize("kind", ["l2", "vib"])
def test_each_solver_lifts_the_worst_group(features_file, work, kind, solver):
    brdro_pipe.import_features(features_file, workdir=work)
    result, plain = brdro_pipe.adversary(workdir=work, kind=kind, solver=solver, beta="0.01,0.1")["results"]
    assert result["method"] == f"brdro-{kind}"
    assert [trial["beta"] for trial in result["by_beta"]] == [0.01, 0.1]
    assert result["val"]["worst_group"] > plain["val"]["worst_group"] + 0.05


def test_a_frozen_backbone_gives_stage_two_losses_and_can_be_retrained(photos, work):
    brdro_pipe.extract(workdir=work, **photos | {"epochs": 0})
    snapshot = brdro_pipe.load_snapshot(workdir=work)
    assert snapshot.epoch == 0 and not snapshot.rows.holdout.any()
    assert (snapshot.logits.argmax(1) == snapshot.rows.labels).mean() > 0.9
    brdro_pipe.adversary(workdir=work)
    assert len(brdro_pipe.retrain(workdir=work)["results"][0]["history"]) > 0


def test_any_snapshot_can_be_chosen(table, work):
    brdro_pipe.extract(workdir=work, **table)
    chosen = {
        each: brdro_pipe.head("rwy", workdir=work, snapshot=each)["results"][0] for each in (1, 2, "all")
    }
    assert [chosen[epoch]["snapshot"] for epoch in (1, 2)] == [1, 2]
    assert chosen["all"]["val"] == chosen[chosen["all"]["snapshot"]]["val"]
    with pytest.raises(UserError, match="Unknown snapshot '3'"):
        brdro_pipe.adversary(workdir=work, snapshot=3)


def test_methods_that_lack_groups_are_listed_and_the_rest_run(arrays, tmp_path, work):
    del arrays["attributes"]
    np.savez(tmp_path / "bare.npz", **arrays)
    brdro_pipe.import_features(tmp_path / "bare.npz", workdir=work)
    reply = brdro_pipe.head("gdro,erm,dfr,rwy", workdir=work)
    assert [(r["method"], r["groups_used"]) for r in reply["results"]] == [("erm", "none"), ("rwy", "none")]
    assert [skipped["method"] for skipped in reply["skipped"]] == ["gdro", "dfr"]


def test_a_model_that_predicts_one_class_says_so(tmp_path, work):
    rows = np.arange(100)
    np.savez(tmp_path / "flat.npz", features=np.ones((100, 3)), labels=rows % 5 == 0, split=rows % 2)
    brdro_pipe.import_features(tmp_path / "flat.npz", workdir=work)
    assert "predicts one class" in brdro_pipe.head("erm", workdir=work)["results"][0]["notes"][-1]


LIVE = [name for name in method_names() if find_method(name).live]


@pytest.mark.parametrize("method", [None, "brdro-l2", "brdro-vib", *LIVE])
def test_every_method_trains_a_full_network_whose_scores_evaluate_repeats(
    table, frame, work, tmp_path, method
):
    brdro_pipe.extract(workdir=work, **table)
    if method is None:
        brdro_pipe.adversary(workdir=work)
    result = brdro_pipe.retrain(method, workdir=work, epochs=3)["results"][0]
    scores = [epoch["score"] for epoch in result["history"]]
    assert result["params"]["epoch"] == 1 + np.argmax(scores)
    assert result["val"]["average"] > 0.55
    assert (result["groups_used"] == "training") == (method in ("gdro", "rwg", "subg"))
    frame[frame["part"] == "test"].to_csv(tmp_path / "test.csv", index=False)
    assert (
        brdro_pipe.evaluate(tmp_path / "test.csv", workdir=work, model=result["id"])["groups"]
        == result["test"]["groups"]
    )


def test_predict_keeps_the_head_when_the_network_loses(table, work, tmp_path):
    brdro_pipe.extract(workdir=work, **table)
    head = brdro_pipe.adversary(workdir=work)["results"][0]
    network = brdro_pipe.retrain(workdir=work, epochs=1, lr=1e-9, start="pretrained")["results"][0]
    assert network["loses_to_head"] and "keeps the head" in network["notes"][0]
    assert brdro_pipe.predict(table["data"], tmp_path / "out.csv", workdir=work)["model"] == head["id"]


def test_predictions_are_in_order_with_labels_as_written(table, work, tmp_path):
    brdro_pipe.extract(workdir=work, **table)
    brdro_pipe.head("erm", workdir=work)
    better = brdro_pipe.head("rwg", workdir=work)["results"][0]["id"]
    brdro_pipe.head("suby", workdir=work, offsets=False)
    assert brdro_pipe.predict(table["data"], tmp_path / "out.csv", workdir=work)["model"] == better
    written = pd.read_csv(tmp_path / "out.csv", dtype={"prediction": str})
    names = np.array(brdro_pipe.load_snapshot(workdir=work).rows.class_names)
    assert set(names) == {"01", "-1"}
    np.testing.assert_array_equal(
        written["prediction"], names[brdro_pipe.load_result(workdir=work).arrays["predictions"]]
    )
    np.testing.assert_allclose(written["p_01"] + written["p_-1"], 1, atol=1e-5)


def test_predict_never_writes_over_the_users_data(table, work, tmp_path):
    brdro_pipe.extract(workdir=work, **table)
    content = table["data"].read_bytes()
    (tmp_path / "new.csv").write_bytes(content)
    for out in (table["data"], tmp_path / "new.csv"):
        with pytest.raises(UserError, match="another name"):
            brdro_pipe.predict(tmp_path / "new.csv", out, workdir=work)
        assert out.read_bytes() == content


def test_another_seed_in_stage_three_keeps_the_splits(photos, work):
    brdro_pipe.extract(workdir=work, label_noise=0.3, **photos)
    result, plain = brdro_pipe.retrain("erm", workdir=work, seed=9)["results"]
    assert [g["n"] for g in result["train"]["groups"].values()] == [
        g["n"] for g in plain["train"]["groups"].values()
    ]


def test_divergence_stops_the_run_with_its_cause(table, work):
    with pytest.raises(UserError, match=r"diverged.*learning rate of 1e\+12"):
        brdro_pipe.extract(workdir=work, optimizer="sgd", **table | {"lr": 1e12})
    assert not list(work.glob("*/*.h5"))


def test_a_pretrained_backbone_is_also_dumped_before_training(tiny_bert, tmp_path, work):
    lines = [f"{row % 2},{['thanks', 'fool'][row % 2]} {row}" for row in range(40)]
    (tmp_path / "posts.csv").write_text("\n".join(["rude,post", *lines]))
    options = {"data": tmp_path / "posts.csv", "label": "rude", "text": "post", "backbone": tiny_bert}

    def dumps(**changes):
        made = brdro_pipe.extract(workdir=work, epochs=1, **options | changes)["results"][0]
        epochs = [each["epoch"] for each in made["snapshots"]]
        return {epoch: brdro_pipe.load_snapshot(epoch, workdir=work).features for epoch in epochs}

    clean, noisy = dumps(), dumps(label_noise=0.4)
    np.testing.assert_array_equal(noisy[0], clean[0])
    assert not np.array_equal(noisy[1], clean[1])
    assert list(dumps(pretrained=False)) == [1]
