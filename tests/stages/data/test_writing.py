import csv

import numpy as np
import pytest

from brdro_pipe.stages.data.writing import write_csv


def written(path, columns):
    write_csv(path, columns)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("text", ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=1", " =1", "\r1", "＝1", "-1\n=2"])
def test_text_cannot_become_a_formula(text, tmp_path):
    assert written(tmp_path / "a.csv", {text: [text]}) == [[f"'{text}"]] * 2


@pytest.mark.parametrize("text", ["-1", "+1", "-0.5e3", "-", "01", "<=50K", "NA", "", 'a,"b"\nc', "é"])
def test_other_text_stays_as_it_is(text, tmp_path):
    assert written(tmp_path / "a.csv", {"label": np.array([text])}) == [["label"], [text]]


def test_a_semicolon_cannot_start_a_cell(tmp_path):
    write_csv(tmp_path / "a.csv", {"id": ["a;=1"]})
    assert list(csv.reader((tmp_path / "a.csv").read_text().splitlines(), delimiter=";"))[1] == ["a;=1"]


def test_numbers_gaps_and_undecodable_names(tmp_path):
    columns = {"id": ["a\udcff", None], "p": np.array([-0.1, np.nan], np.float32), "n": np.array([3, -4])}
    assert written(tmp_path / "a.csv", columns)[1:] == [["a\\udcff", "-0.1", "3"], ["", "", "-4"]]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    write_csv(tmp_path / "a.csv", {"a": [1]})
    with pytest.raises(ValueError, match="length"):
        write_csv(tmp_path / "a.csv", {"a": [1], "b": [1, 2]})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a\n1\n"]
