import subprocess
import sys

import numpy as np
import pytest
from typer.main import get_command

from brdro_pipe.cli.commands import app
from brdro_pipe.configs.layers import dataset_names
from brdro_pipe.stages.methods.registry import method_names


def flags(table):
    return [word for name, value in table.items() for word in (f"--{name.replace('_', '-')}", value)]


def test_json_replies_keep_the_contract(command, table):
    command("extract", *flags(table))
    for words in (["adversary"], ["head", "--method", "erm,jtt"], ["retrain"], ["run", *flags(table)]):
        status, reply, _ = command(*words, "--json")
        assert status == 0 and reply["cached"] == (words[0] == "run") and reply["seconds"] >= 0
        for result in reply["results"]:
            assert {"id", "method", "trials", "params"} <= set(result)
            assert result["groups_used"] in ("none", "selection")
            for scores in (result["val"], result["test"]):
                groups = scores["groups"].values()
                assert scores["worst_group"] == min(group["accuracy"] for group in groups)
                assert scores["average"] == pytest.approx(sum(g["n"] * g["accuracy"] for g in groups) / 180)


def test_every_command_prints_for_people(command, table, tmp_path):
    for words, expected in [
        (["extract", *flags(table)], "01, place=water"),
        (["adversary", "--beta", "1e-2:1:3"], "flipped training labels"),
        (["adversary", "--select", "no-groups"], "not by average accuracy"),
        (["head", "--method", "erm,rwg"], "training"),
        (["retrain", "--method", "brdro-l2", "--beta", "0.3", "--set", "clip=1"], "beta 0.3"),
        (["run", *flags(table)], "retrained"),
        (["predict", table["data"], "--out", tmp_path / "out.csv"], "900 predictions"),
        (["evaluate", table["data"]], "worst group"),
        (["status"], "done"),
        (["clean", "--all"], "Nothing was removed"),
        (["clean", "--all", "--yes"], "Removed"),
        (["status"], "Missing: extract"),
    ]:
        status, out, _ = command(*words)
        assert status == 0 and expected in out, words


def test_without_test_rows_test_is_null(command, arrays, tmp_path):
    np.savez(tmp_path / "no-test.npz", **arrays | {"split": arrays["split"].clip(0, 1)})
    command("import", tmp_path / "no-test.npz")
    assert command("adversary", "--json")[1]["results"][0]["test"] is None
    assert "on val rows" in command("adversary")[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("extract", "Name one source"),
        ("extract --dataset waterbird", "Did you mean 'waterbirds'"),
        ("extract --dataset adult --epochs -1", "train.epochs cannot be -1"),
        ("extract --dataset adult --set epocs=1", "Did you mean 'epochs'"),
        ("extract --dataset adult --config nowhere.toml", "Cannot read nowhere.toml"),
        ("extract --dataset adult --device tpu", "no device 'tpu'"),
        ("extract --dataset adult --backbone cnn", "cannot read table"),
        ("extract --dataset digits --backbone resnet_18", "Did you mean 'resnet18'"),
        ("import nowhere.npz", "nowhere.npz"),
        ("adversary --kind l3", "'l2'"),
        ("adversary --beta 0", "beta"),
        ("adversary --beta 1:2:9999999", "Ask for 1 to"),
        ("adversary --from nothing", "Unknown result"),
        ("head --method gdr", "Did you mean 'gdro'"),
        ("head --method jtt --set jtt.upwieght=3", "Did you mean 'upweight'"),
        ("retrain", "no network to retrain"),
        ("predict nowhere.npz --out out.csv", "nowhere.npz"),
        ("predict nowhere.npz --out out.csv --precision half", "'fp32'"),
    ],
)
def test_a_mistake_gets_status_2_and_a_remedy(command, features_file, words, message):
    command("import", features_file)
    status, out, errors = command(*words.split())
    assert (status, out) == (2, "")
    assert message in errors


def test_labels_cannot_drive_the_terminal(command, arrays, tmp_path):
    np.savez(tmp_path / "odd.npz", **arrays | {"labels": np.array(["[red]a", "\x1b[2Jb"])[arrays["labels"]]})
    _, out, _ = command("import", tmp_path / "odd.npz")
    assert "[red]a" in out and "\x1b" not in out


def test_every_command_has_examples_and_help_names_every_choice(command):
    for name in get_command(app).commands:
        assert f"  brdro-pipe {name}" in command(name, "--help")[1]
    assert all(name in command("extract", "--help")[1] for name in dataset_names())
    assert all(name in command("head", "--help")[1] for name in method_names())


def test_help_status_and_repeats_load_no_torch(command, table, work):
    command("run", *flags(table))
    for words in (["run", "--help"], ["status"], ["run", *flags(table)]):
        arguments = [
            sys.executable,
            "-X",
            "importtime",
            "-m",
            "brdro_pipe",
            *map(str, words),
            "--workdir",
            work,
        ]
        imported = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr.split()
        assert "typer" in imported and "torch" not in imported
