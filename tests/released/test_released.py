"""Every later version opens these work folders, each made by a release from 120 rows of Adult.

Never remake one. For a new format, add a folder with each result's predictions beside it.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import brdro_pipe
from brdro_pipe.cache.formats import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def released(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(f"format-{request.param}"), tmp_path / "copy"))


def test_every_result_is_whole_and_predicts_as_it_did(released):
    results = brdro_pipe.status(workdir="work")["results"]
    assert [entry["stage"] for entry in results] == ["import", "extract", "adversary", "head", "retrain"]
    for entry in results:
        assert entry["state"] == "done"
        rows = "features.npz" if entry["stage"] == "import" else "rows.csv"
        brdro_pipe.predict(rows, "now.csv", workdir="work", model=entry["id"])
        then = pd.read_csv(f"predictions/{entry['id']}.csv")
        pd.testing.assert_frame_equal(pd.read_csv("now.csv"), then, atol=1e-4)


def test_later_stages_read_it(released):
    assert brdro_pipe.report(workdir="work")["bytes"] > 0
    assert "training-rows.csv" in brdro_pipe.export("repaired", workdir="work")["files"]
    assert brdro_pipe.adversary(workdir="work", kind="l1")["results"][0]["val"]["average"] > 0.5
