import os

import pytest

from brdro_pipe.cache import fingerprint
from brdro_pipe.cache.fingerprint import Digests


def test_an_edit_that_keeps_size_and_time_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "SETTLED_NANOSECONDS", -(10**9))
    path = tmp_path / "labels"
    path.write_text("0101")
    before, status = Digests(tmp_path / "memo").of([path]), path.stat()
    assert (tmp_path / "memo").exists()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_text("0100")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert Digests(tmp_path / "memo").of([path]) != before


def test_hidden_files_and_saved_outputs_leave_a_folder_as_it_was(tmp_path):
    folder, digests = tmp_path / "photos", Digests(tmp_path / "memo")
    (folder / "work" / ".brdro-locks").mkdir(parents=True)
    (folder / "a.png").write_text("a")
    before = digests.of([folder])
    for name in (".DS_Store", "predictions.csv", "notes.txt", "work/figure.png"):
        (folder / name).write_text("later")
    assert digests.of([folder]) == before
    (folder / "b.png").write_text("b")
    assert digests.of([folder]) != before


@pytest.mark.parametrize(("name", "first"), [("model", "config.json"), ("parts.parquet", "part-0")])
def test_every_file_of_a_model_or_of_a_table_in_parts_counts(name, first, tmp_path):
    folder, digests = tmp_path / name, Digests(tmp_path / "memo")
    folder.mkdir()
    (folder / first).write_text("{}")
    before = digests.of([folder])
    (folder / "more.txt").write_text("a")
    assert digests.of([folder]) != before
