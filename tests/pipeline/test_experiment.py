import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import sem

import brdro_pipe
from brdro_pipe import UserError, run_experiment
from brdro_pipe.configs.experiment import SHIPPED, read_experiment, shipped_names
from brdro_pipe.experiment.cells import plan

SIZES = "{ rows = 120, val_rows = 60, test_rows = 60, noise_columns = 2 }"
SMALL = f'{{ dataset = "synthetic", epochs = 0, options = {SIZES} }}'
GRID = f"""
title = "A $grid^$"
figure = "lines"
seeds = [0, 1]
data.small = {SMALL}
vary.label_noise = [0.0, 0.2]
runs."=ERM" = {{ method = "erm" }}
runs.RWG = {{ method = "rwg", grid = {{ decay = [0.01] }} }}
"""


@pytest.fixture
def grid(tmp_path):
    def write(text=GRID):
        (tmp_path / "grid.toml").write_text(text, encoding="utf-8")
        return tmp_path / "grid.toml"

    return write


def features(path, attributes=True):
    rng = np.random.default_rng(5)
    labels = np.arange(200) % 2
    attribute = labels ^ (rng.random(200) < 0.15)
    values = rng.normal(size=(200, 3)) + np.column_stack([labels, 3 * attribute, labels])
    np.savez(path, features=values, labels=labels, **({"attributes": attribute} if attributes else {}))
    return path


def test_the_table_holds_the_stages_own_figures_and_a_repeat_is_cached(grid, tmp_path):
    reply = run_experiment(grid(), workdir=tmp_path / "work")
    alone = []
    for seed in (0, 1):
        source = read_experiment(grid()).data["small"]
        brdro_pipe.extract(workdir=tmp_path / "alone", seed=seed, label_noise=0.2, **source)
        result = brdro_pipe.head("rwg", workdir=tmp_path / "alone", methods={"rwg": {"decay": [0.01]}})
        alone.append(result["results"][0]["test"]["worst_group"])
    row = reply["table"][-1]
    assert (row["run"], row["label_noise"], row["group labels"], row["seeds"]) == ("RWG", 0.2, "training", 2)
    assert (row["test worst group"], row["test worst group se"]) == pytest.approx(
        (np.mean(alone), sem(alone))
    )
    written = list(csv.DictReader(Path(reply["files"][0]).read_text().splitlines()))
    assert [row["run"] for row in written] == ["'=ERM", "'=ERM", "RWG", "RWG"]
    again = run_experiment(grid(), workdir=tmp_path / "work")
    assert (reply["cached"], again["cached"], again["table"]) == (False, True, reply["table"])
    assert not brdro_pipe.status(workdir=tmp_path / "work")["results"]


def test_more_seeds_reuse_those_that_are_finished(grid, tmp_path):
    first = run_experiment(grid(), workdir=tmp_path, seeds=1)
    made = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.h5")}
    second = run_experiment(grid(), workdir=tmp_path)
    assert first["table"][0]["test average se"] is None
    assert made and all(path.stat().st_mtime_ns == time for path, time in made.items())
    assert len(list(tmp_path.rglob("*.h5"))) == 2 * len(made)
    assert first["files"] != second["files"]


@pytest.mark.parametrize("name", shipped_names())
def test_every_shipped_experiment_plans(name, tmp_path):
    experiment = read_experiment(name)
    cells = plan(experiment, tmp_path, None)
    assert {cell.seed for cell in cells} == set(experiment.seeds) and len(experiment.seeds) >= 3
    assert all({task.name for task in cell.tasks} == set(experiment.runs) for cell in cells)


@pytest.mark.parametrize("name", ["minority", "regularisation", "synthetic", "beta"])
def test_each_kind_of_figure_is_drawn(name, grid, tmp_path):
    text = (SHIPPED / f"{name}.toml").read_text(encoding="utf-8")
    for long, short in [
        ("8192", "16"),
        (", 10, 30", ""),
        ("0.00001, 0.0001, 0.001, 0.01, 0.1, ", ""),
    ]:
        text = text.replace(long, short)
    reply = run_experiment(grid(text), workdir=tmp_path, data=features(tmp_path / "rows.npz"), seeds=1)
    assert {row["run"] for row in reply["table"]} == set(read_experiment(name).runs)
    with Image.open(reply["files"][-1]) as figure:
        assert np.asarray(figure).std() > 10


def test_full_networks_run_live_and_replayed(grid, tmp_path):
    runs = """
    runs.live = { method = "gdro", stage = "network", options = { epochs = 1 }, grid = { step_size = [0.1] } }
    runs.replayed = { method = "rwy", stage = "replay", options = { epochs = 1 } }
    """
    reply = run_experiment(grid(f'title = "t"\nseeds = [0]\ndata.small = {SMALL}\n{runs}'), workdir=tmp_path)
    ids = [row["id"] for row in csv.DictReader(Path(reply["files"][1]).read_text().splitlines())]
    results = [brdro_pipe.load_result(id, workdir=tmp_path / "experiments").summary for id in ids]
    assert [(result["method"], result["replayed"]) for result in results] == [("gdro", False), ("rwy", True)]


def test_a_run_that_lacks_groups_is_listed_and_the_others_finish(grid, tmp_path):
    reply = run_experiment(grid(), workdir=tmp_path, data=features(tmp_path / "bare.npz", False), seeds=1)
    assert {row["run"] for row in reply["table"]} == {"=ERM"}
    assert [lack["run"] for lack in reply["skipped"]] == ["RWG"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"rwg"', '"rwgg"', "Did you mean 'rwg'"),
        ("grid =", "gird =", "Did you mean 'grid'"),
        ("[0, 1]", "[0, 0]", "repeats a value"),
        ("[0.0, 0.2]", "[0.0, 2.0]", "label_noise cannot be"),
        ("vary.label_noise = [0.0, 0.2]", "", "needs a setting to vary"),
        ('"erm"', '"erm", options = { solver = "online" }', "Unknown setting of erm"),
        ('"erm"', '"dfr", stage = "network"', "no meaning for a full network"),
        ("data.small", "dota.small", "has no data"),
    ],
)
def test_a_mistake_is_refused_before_any_work(old, new, message, grid, tmp_path):
    with pytest.raises(UserError, match=message):
        run_experiment(grid(GRID.replace(old, new)), workdir=tmp_path / "work")
    assert not (tmp_path / "work").exists()


def test_local_processes_give_the_table_of_one_process(grid, tmp_path):
    pytest.importorskip("submitit")
    options = ["--cluster", "local", "--jobs", "2", "--workdir", str(tmp_path / "jobs"), "--json"]
    command = [sys.executable, "-m", "brdro_pipe", "experiment", str(grid()), *options]
    reply = json.loads(subprocess.run(command, capture_output=True, check=True, cwd=tmp_path).stdout)
    inline = run_experiment(grid(), workdir=tmp_path / "inline")
    assert reply["table"] == [pytest.approx(row) for row in inline["table"]]
    assert len(list((tmp_path / "jobs").rglob("*_log.out"))) == 2


def test_a_mistake_in_a_job_comes_back_as_itself(grid, tmp_path):
    pytest.importorskip("submitit")
    with pytest.raises(UserError, match="absent"):
        run_experiment(grid(), workdir=tmp_path, data=tmp_path / "absent.npz", cluster="local", jobs=1)


@pytest.mark.skipif(bool(shutil.which("srun")), reason="Slurm is installed")
def test_slurm_that_is_not_installed_is_named(grid, tmp_path):
    with pytest.raises(UserError, match=r"slurm|submitit"):
        run_experiment(grid(), workdir=tmp_path, cluster="slurm")
