"""What a hurried user does: each is either understood or refused, and never passed over."""

import errno
import os
import shutil
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest

import brdro_pipe
from brdro_pipe import UserError
from brdro_pipe.cache import workdir
from brdro_pipe.stages import extract
from brdro_pipe.stages.training.networks.checkpoints import find_checkpoint


@pytest.fixture
def birds(table):
    return ["--data", table["data"], "--label", "bird", "--epochs", "1"]


@pytest.fixture
def trained(table, work):
    brdro_pipe.extract(workdir=work, **table | {"attributes": None})
    return table["data"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict", "Missing argument"),
        ("extract --epochs few", "--epochs"),
        ("adversery", "adversary"),
        ("extract --dataset adult --set trian.lr=1", "Did you mean 'train'"),
        ("extract --dataset adult --set train.holdout=0", "Unknown setting 'holdout'"),
        ("adversary --set brdro-l2.beta=1", "no effect"),
        ("head --set jtt.upweight=3", "no effect"),
        ("extract --dataset digits --backbone ./nowhere", "not a folder with a config.json"),
    ],
)
def test_under_json_every_mistake_is_one_object(command, words, message):
    status, reply, _ = command(*words.split(), "--json")
    assert status == 2 and message in reply["error"]


def test_an_interrupted_command_says_how_to_go_on(command, birds, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(extract, "write_dump", interrupt)
    status, reply, errors = command("extract", *birds, "--json")
    assert status == 130 and "Repeat the command" in reply["error"] in errors


def test_the_version_is_printed(capsys):
    from brdro_pipe.cli.commands import app

    app(["--version"], standalone_mode=False)
    assert capsys.readouterr().out.strip() == version("brdro-pipe")


def test_a_setting_may_be_named_with_its_table(command, birds):
    command("extract", *birds, "--lr", "0.5")
    assert command("extract", *birds, "--set", "train.lr=0.5", "--json")[1]["cached"]


def test_a_repeated_option_adds_to_its_list(command, birds, work):
    command("extract", *birds, "--attributes", "place", "--attributes", "part")
    assert list(brdro_pipe.load_snapshot(workdir=work).rows.attribute_values) == ["place", "part"]
    results = command("head", "--method", "erm", "--method", "rwy", "--json")[1]["results"]
    assert [result["method"] for result in results] == ["erm", "rwy"]


def test_results_are_told_apart_by_their_commands(command, birds):
    for seed in "01":
        command("extract", *birds, "--seed", seed)
    assert "--seed 1" in command("status")[1]
    assert "Several results start with" in command("adversary", "--from", "extract")[2]


def test_out_never_replaces_a_pipe_or_a_link_or_takes_another_formats_name(trained, work, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name in (tmp_path / "pipe", "-", tmp_path / "out.parquet", tmp_path / "photo.JPG"):
        with pytest.raises(UserError, match="--out"):
            brdro_pipe.predict(trained, name, workdir=work)
    (tmp_path / "link.csv").symlink_to(tmp_path / "real.csv")
    brdro_pipe.predict(trained, tmp_path / "link.csv", workdir=work)
    assert (tmp_path / "pipe").is_fifo() and len(pd.read_csv(tmp_path / "real.csv")) == 900


def test_new_rows_unlike_the_training_rows_are_pointed_out(command, trained, frame, tmp_path):
    def errors(name, rows, *more):
        rows.to_csv(tmp_path / "new.csv", index=False)
        return command(name, tmp_path / "new.csv", *more)[2]

    out = ["--out", tmp_path / "out.csv"]
    assert "Many cells" not in errors("predict", frame, *out)
    assert "Many cells of 'x0', 'place' are" in errors("predict", frame.assign(x0=None, place="L"), *out)
    assert "lacks the column(s) 'x1', 'x2'" in errors("predict", frame.drop(columns=["x1", "x2"]), *out)
    assert "Name it with --label" in errors("evaluate", frame.drop(columns="bird"))
    assert "training rows count" not in errors("evaluate", frame)
    assert "training rows count" in command("evaluate", trained)[2]


def test_a_tiny_worst_group_is_shown_beside_a_steadier_measure(command, arrays, tmp_path):
    twins = np.flatnonzero(arrays["split"] == 2)[:2]
    arrays["features"][twins], arrays["labels"][twins], arrays["attributes"][twins] = 0, [0, 1], 2
    np.savez(tmp_path / "tiny.npz", **arrays)
    groups = command("import", tmp_path / "tiny.npz", "--json")[1]["results"][0]["test"]["groups"]
    steady = min(group["accuracy"] for group in groups.values() if group["n"] > 1)
    (line,) = (line for line in command("import", tmp_path / "tiny.npz")[1].splitlines() if "20+" in line)
    assert f"{100 * steady:.1f}" in line


def test_a_repeat_needs_no_room_and_no_right_to_write(command, features_file, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    command("import", features_file)
    monkeypatch.setattr(workdir, "write_json", refuse)
    status, reply, errors = command("import", features_file, "--json")
    assert status == 0 and reply["cached"] and "could not be marked as the newest" in errors


def test_a_log_or_a_link_among_the_images_changes_nothing(photos, work):
    brdro_pipe.extract(workdir=work, **photos)
    (photos["data"] / "nohup.out").write_text("Epoch 1")
    (photos["data"] / "dark" / "up").symlink_to("..")
    assert brdro_pipe.extract(workdir=work, **photos)["cached"]


def test_a_small_table_is_learnt_with_the_defaults(tmp_path, work):
    from sklearn.datasets import load_wine

    load_wine(as_frame=True).frame.to_csv(tmp_path / "wine.csv", index=False)
    plain = brdro_pipe.extract(workdir=work, data=tmp_path / "wine.csv", label="target")["results"][0]
    assert plain["train"]["average"] > 0.95


def test_a_text_model_may_be_named_without_its_owner(tiny_bert, monkeypatch, tmp_path):
    config = tmp_path / "snapshots" / "revision" / "config.json"
    shutil.copytree(tiny_bert, config.parent)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: config)
    assert find_checkpoint("bert-base-uncased", for_text=True).is_transformers
    assert not find_checkpoint("resnet18", for_text=False).is_transformers
