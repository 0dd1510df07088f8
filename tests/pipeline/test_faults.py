import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import brdro_pipe
from brdro_pipe import UserError
from brdro_pipe.stages import extract


def test_a_killed_command_resumes_to_the_unbroken_result(table, tmp_path):
    """`KILLS=100 pytest -s -k killed` is the long form."""
    options = ["--data", table["data"], "--label", "bird", "--attributes", "place", "--batch-size", "16"]
    driver = [
        sys.executable,
        Path(__file__).with_name("kill_driver.py"),
        tmp_path,
        os.environ.get("KILLS", "3"),
    ]
    done = subprocess.run([*driver, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "Resuming from step" in done.stderr
    print(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("limit", [100, 20_000, 100_000, 200_000])
def test_a_full_disk_gives_a_clear_message_and_spoils_nothing(command, table, features_file, work, limit):
    command("import", features_file)
    words = ["extract", "--data", table["data"], "--label", "bird", "--epochs", "1"]
    # A limit on the size of files fails writes just as a full disk does.
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        status, _, errors = command(*words)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert status == 2 and "The disk is full" in errors
    assert not list(work.rglob("*.partial"))
    assert command(*words)[0] == 0
    assert [entry["state"] for entry in brdro_pipe.status(workdir=work)["results"]] == ["done", "done"]


def test_room_is_checked_before_training(table, work, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=1000))
    monkeypatch.delattr(extract, "Training")
    with pytest.raises(UserError, match="MB free"):
        brdro_pipe.extract(workdir=work, **table)


def test_two_commands_at_once_make_one_result(features_file, work):
    brdro_pipe.import_features(features_file, workdir=work)
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: brdro_pipe.adversary(workdir=work), range(3)))
    assert sorted(reply["cached"] for reply in replies) == [False, True, True]
    assert replies[0]["results"] == replies[1]["results"] == replies[2]["results"]


def test_stage_two_reads_snapshots_while_extract_trains(table, work, monkeypatch):
    write_dump, early = extract.write_dump, []

    def then_run_stage_two(folder, epoch, *rest):
        write_dump(folder, epoch, *rest)
        if epoch == 1:
            early.append(brdro_pipe.head(workdir=work)["results"][0])
            assert brdro_pipe.clean(workdir=work, everything=True)["results"][0]["stage"] == "head"
            assert brdro_pipe.status(workdir=work)["results"][0]["state"] == "running"

    monkeypatch.setattr(extract, "write_dump", then_run_stage_two)
    brdro_pipe.extract(workdir=work, **table)
    assert early[0]["snapshot"] == 1
    assert brdro_pipe.head(workdir=work, snapshot=1)["cached"]
    assert brdro_pipe.head(workdir=work)["results"][0]["snapshot"] == 2


def test_an_input_that_changes_during_the_run_gives_no_result(table, work, monkeypatch):
    summarise = extract.summarise

    def after_an_edit(*arguments):
        table["data"].write_text("bird\n")
        return summarise(*arguments)

    monkeypatch.setattr(extract, "summarise", after_an_edit)
    with pytest.raises(UserError, match="changed while it was in use"):
        brdro_pipe.extract(workdir=work, **table)
    assert brdro_pipe.status(workdir=work)["results"] == []
