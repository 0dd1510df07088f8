"""What the page says of each kind of work folder, checked against the data and the stored results."""

import html
import io
import json
import re
import shutil
import subprocess
import sys
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import brdro_pipe
from brdro_pipe import UserError

BY_ID_ALONE = "Rows are shown by id alone."


def page_of(work, **options):
    brdro_pipe.report(workdir=work, **options)
    return (work / "report.html").read_text()


def part(page, id):
    return re.search(rf'<(section|article)[^>]* id="{id}".*?</\1>', page, re.DOTALL)[0]


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def thumbnails(page):
    found = re.findall(r'<img src="data:image/(?:png|jpeg);base64,([^"]*)" alt="([^"]*)"', page)
    return [(html.unescape(id), Image.open(io.BytesIO(b64decode(content)))) for content, id in found]


def extract_small_table(folder):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(200), "town": random.choice(["Oslo", "Lima"], 200)})
    frame.assign(y=random.integers(0, 2, 200)).to_csv(folder / "rows.csv", index=False)
    brdro_pipe.extract(data=folder / "rows.csv", label="y", epochs=1, workdir=folder / "work")
    return folder / "rows.csv", folder / "work"


def test_the_figures_are_those_of_the_model_that_predict_takes(table):
    result, page = brdro_pipe.load_result(workdir=table.work).summary, page_of(table.work)
    before, after = result["plain"]["test"], result["test"]
    top = words(page[page.index("<header>") : page.index("</header>")])
    for key in ("worst_group", "average"):
        assert f"{100 * before[key]:.1f} → {100 * after[key]:.1f}" in top
    assert "{:.1f}–{:.1f}".format(*100 * np.array(after["average_interval"])) in top
    assert "Those of validation rows, only to select" in top
    for each in brdro_pipe.status(workdir=table.work)["results"]:
        assert each["id"] in part(page, "methods")
    for title in ("against β", "against bitrate", "Worst against average", "Training loss", "Retraining"):
        assert title in page
    assert "brdro_pipe.head('erm,rwy'" in words(part(page, "commands"))
    assert len(page) < 400_000


def test_the_planted_shortcut_comes_first_and_the_rows_are_the_files(table):
    page = page_of(table.work, model=table.adversary)
    rows = brdro_pipe.load_snapshot(workdir=table.work).rows
    found = brdro_pipe.load_result(table.adversary, workdir=table.work).arrays["found_group"]
    group_of = dict(zip(rows.ids[rows.of(0)].tolist(), found, strict=True))
    cards = part(page, "found").split("<article")[1:]
    assert len(cards) == 2
    for card in cards:
        label = int("dog" in card)
        traits = words(card[card.index('class="trait"') : card.index('class="side hard"')])
        assert f" is {['snow', 'grass'][label]}" in traits and "noise" not in traits
        assert f"{(found == 2 * label + 1).sum():,} rows" in card
        for side, cells in zip((1, 0), re.findall(r"<table.*?</table>", card, re.DOTALL), strict=True):
            header, *lines = (
                [words(cell) for cell in re.findall(r"<t[hd]>(.*?)</t[hd]>", line)]
                for line in cells.split("<tr>")[1:]
            )
            assert len(lines) == 4
            for line in lines:
                assert group_of[line[0]] == 2 * label + side
                assert float(line[header.index("size")]) == table.frame["size"][int(line[0])]


def test_flipped_labels_are_listed_apart_from_hard_rows(table):
    page, rows = page_of(table.work), brdro_pipe.load_snapshot(workdir=table.work).rows
    flipped = set(rows.ids[rows.labels != rows.clean_labels].tolist())
    doubted, hard = (set(re.findall(r"id (\d+) ·", words(part(page, id)))) for id in ("mislabelled", "hard"))
    assert len(doubted) == len(hard) == 4
    assert doubted <= flipped and len(hard & flipped) <= 1


def test_texts_stand_under_their_own_ids(texts):
    shown = re.findall(r"id (\d+) .*?\$ (\d+) x", words(part(page_of(texts.work), "found")))
    assert len(shown) >= 8 and all(id == written for id, written in shown)


def test_thumbnails_are_of_their_own_files(photos):
    shown = thumbnails(page_of(photos.work))
    assert len(shown) > 10
    for id, image in shown:
        assert image.getpixel((0, 0)) == Image.open(photos.folder / id).getpixel((0, 0))


@pytest.mark.parametrize("dataset", ["waterbirds", "celeba"])
def test_a_published_sets_replaced_images_are_not_shown(dataset, miniatures, tmp_path):
    [folder] = (path for path in miniatures.iterdir() if path.name.lower().startswith(dataset))
    folder, work = shutil.copytree(folder, tmp_path / folder.name), tmp_path / "work"
    brdro_pipe.extract(dataset=dataset, root=tmp_path, backbone="cnn", image_size=8, epochs=1, workdir=work)
    shown = thumbnails(page_of(work))
    assert shown and max(shown[0][1].size) <= 144
    Image.new("RGB", (9, 9)).save(folder / shown[0][0])
    page = page_of(work)
    assert not thumbnails(page) and "has changed since the extraction" in page


@pytest.mark.parametrize("fate", ["reordered", "moved", "garbled"])
def test_a_table_that_is_not_as_it_was_is_never_quoted(fate, tmp_path):
    path, work = extract_small_table(tmp_path)
    before = page_of(work)
    assert "Oslo" in part(before, "found") and BY_ID_ALONE not in before
    if fate == "reordered":
        pd.read_csv(path)[::-1].to_csv(path, index=False)
    elif fate == "moved":
        path.rename(tmp_path / "elsewhere.csv")
    else:
        path.write_bytes(b'\0"')
    after = page_of(work)
    assert "Oslo" not in after and "Lima" not in after and BY_ID_ALONE in after
    assert part(after, "groups") == part(before, "groups")


def test_an_extraction_alone_and_then_heads_alone(tmp_path):
    _, work = extract_small_table(tmp_path)
    page = page_of(work)
    assert "Nothing has repaired this model yet" in page and "→" not in page
    assert "Where plain training errs" in page and "Training loss" in page
    brdro_pipe.head("jtt", workdir=work)
    page = page_of(work)
    assert "; jtt " in page and "Worst against average" in page and "Not estimated" in page
    assert "Nothing has repaired" not in page and "against β" not in page


def test_many_classes_with_no_attributes_and_no_test_rows(many_classes):
    page = page_of(many_classes.work)
    for said in ("worst class", "There are no test rows", "54 more, which do better", BY_ID_ALONE):
        assert said in page
    assert part(page, "found").count("<article") == 6
    assert "Training curves" not in page and len(page) < 300_000


def test_data_sets_from_python_are_shown_by_id(tmp_path):
    torch.manual_seed(0)
    inputs = torch.randn(300, 4)
    rows = torch.utils.data.TensorDataset(inputs, (inputs[:, 0] + torch.randn(300) > 0).long())
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    brdro_pipe.run(learner=brdro_pipe.Learner(model, "2", rows), epochs=1, workdir=tmp_path)
    page = page_of(tmp_path)
    assert BY_ID_ALONE in page and "train/" in part(page, "found") and "Retraining" in page


def test_a_tiny_worst_group_does_not_take_the_first_sentence(tmp_path):
    labels, split = np.arange(600) % 2, np.arange(600) // 200
    features, attributes = 2.0 * labels[:, None] - 1, np.zeros(600, int)
    features[-2:], attributes[-2:] = -features[-2:], 1  # two groups of one test row, both wrong
    np.savez(tmp_path / "f.npz", features=features, labels=labels, split=split, attributes=attributes)
    brdro_pipe.import_features(tmp_path / "f.npz", workdir=tmp_path / "work")
    page = words(page_of(tmp_path / "work"))
    assert "100.0% right on its worst group of 20 rows or more" in page and "Worst group, % 0.0" in page


def test_out_never_takes_the_place_of_data(tmp_path):
    path, work = extract_small_table(tmp_path)
    (tmp_path / "link.html").symlink_to(path)
    (tmp_path / "other.csv").write_text("mine")
    content = path.read_bytes()
    for target in (
        path,
        tmp_path / "link.html",
        tmp_path / "other.csv",
        work,
        next(work.glob("*/result.json")),
    ):
        with pytest.raises(UserError, match="--out"):
            brdro_pipe.report(target, workdir=work)
    assert path.read_bytes() == content and (tmp_path / "other.csv").read_text() == "mine"


def test_a_damaged_result_is_refused(many_classes, tmp_path):
    work = shutil.copytree(many_classes.work, tmp_path / "work")
    next(work.glob("adversary-*/trials.json")).write_text("[]")
    with pytest.raises(UserError, match="altered"):
        brdro_pipe.report(workdir=work)


def test_the_command_loads_no_torch(photos, tmp_path):
    code = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr))"
    arguments = ["report", "--workdir", photos.work, "--out", tmp_path / "new" / "page.html", "--json"]
    command = [sys.executable, "-c", f"{code}; from brdro_pipe.cli import main; main()", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["bytes"] == (tmp_path / "new" / "page.html").stat().st_size
    assert done.stderr.split()[-1] == "False"
