"""Decoding, class folders, and tables of image paths."""

import shutil

import numpy as np
import pytest
from PIL import Image

from brdro_pipe.cache.rows import TEST
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data import images
from brdro_pipe.stages.data.images import check_images, read_image
from brdro_pipe.stages.data.load import load_data
from brdro_pipe.stages.data.new_inputs import read_labelled, read_new
from brdro_pipe.stages.data.types import Images


def fill(root, *folders, count=5):
    for number, folder in enumerate(folders):
        (root / folder).mkdir(parents=True, exist_ok=True)
        for row in range(count):
            Image.new("RGB", (4, 4), (number, row, 0)).save(root / folder / f"{row}.PNG")
    return root


def load(path, **settings):
    return load_data(DataSettings(data=path, **settings), 0)


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "seen"),
    [
        ("L", 77, "png", (77, 77, 77)),
        ("CMYK", (0, 255, 255, 0), "jpg", (255, 0, 0)),
        ("RGBA", (255, 0, 0, 0), "png", (255, 255, 255)),
        ("LA", (0, 128), "png", (127, 127, 127)),
        ("I;16", 32896, "png", (128, 128, 128)),
        ("F", 0.2, "tif", (51, 51, 51)),
    ],
)
def test_an_image_is_read_as_a_viewer_shows_it(mode, colour, suffix, seen, tmp_path):
    Image.new(mode, (8, 8), colour).save(tmp_path / f"a.{suffix}")
    assert read_image(tmp_path / f"a.{suffix}", True).getpixel((4, 4)) == pytest.approx(seen, abs=2)


def test_exif_rotation_is_applied_only_when_asked(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "a.jpg", exif=exif)
    assert [read_image(tmp_path / "a.jpg", upright).size for upright in (True, False)] == [(4, 8), (8, 4)]


def test_all_unreadable_images_are_named_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 64 * 64)
    Image.effect_noise((64, 64), 50).save(tmp_path / "good.jpg")
    Image.new("L", (65, 64)).save(tmp_path / "huge.png")
    (tmp_path / "half.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:1200])
    (tmp_path / "empty.png").touch()
    names = ["good.jpg", "half.jpg", "empty.png", "absent.png", "huge.png"]
    with pytest.raises(
        UserError, match=r"(?s)4 image.*half.jpg.*empty.png.*absent.png.*huge.png: over the limit"
    ):
        check_images(Images([tmp_path / name for name in names]))


def test_class_folders_are_split_with_copies_together_and_hidden_files_skipped(tmp_path):
    fill(tmp_path, "car", "train", ".thumbnails", "car/.cache", "__MACOSX/car")
    for path in list((tmp_path / "car").glob("*.PNG")):
        shutil.copy(path, path.with_name(f"copy {path.name}"))
    (tmp_path / "car" / "._0.png").touch()
    (tmp_path / "car" / "notes.txt").touch()
    rows = load(tmp_path).rows
    assert (rows.class_names, np.bincount(rows.labels).tolist()) == (["car", "train"], [10, 5])
    assert np.array_equal(rows.split[:5], rows.split[5:10])
    assert np.bincount(rows.split).tolist() == [9, 3, 3]


def test_split_folders_are_kept_and_validation_rows_are_made(tmp_path):
    rows = load(fill(tmp_path, "Train/01", "Train/02/deeper", "test/02")).rows
    assert rows.class_names == ["01", "02"]
    assert np.bincount(rows.split).tolist() == [8, 2, 5]
    assert all(name.startswith("test/02/") for name in rows.ids[rows.of(TEST)])


@pytest.mark.parametrize(
    ("folders", "settings", "message"),
    [
        ([], {}, "no images"),
        (["."], {}, "no class folder"),
        (["cat"], {}, "one class"),
        (["train", "test"], {}, "no class folders"),
        (["train/cat", "train/dog", "extra/cat"], {}, "'extra' beside"),
        (["train/cat", "train/dog", "val/cow"], {}, "No training row has the class 'cow'"),
        (["cat", "dog"], {"attributes": ["site"]}, "no column 'site'"),
    ],
)
def test_a_wrong_layout_is_named(folders, settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(fill(tmp_path, *folders), **settings)


def test_image_paths_start_at_the_table(tmp_path):
    fill(tmp_path, "cat", "dog")
    lines = [f"cat/{row}.PNG,cat\ndog\\{row}.PNG,dog\n" for row in range(5)]
    (tmp_path / "list.csv").write_text("file,kind\n" + "".join(lines))
    data = load(tmp_path / "list.csv", label="kind", image="file")
    assert data.inputs.sources[:2] == [tmp_path / "cat" / "0.PNG", tmp_path / "dog" / "0.PNG"]
    assert set(data.files) == {tmp_path / "list.csv", *tmp_path.rglob("*.PNG")}
    # A model trained on folders knows no column, and finds it.
    assert read_new(tmp_path / "list.csv", load(tmp_path).schema)[1].sources == data.inputs.sources


def test_new_images_come_from_a_folder_at_any_depth_or_one_file(tmp_path):
    schema = load(fill(tmp_path / "old", "cat", "dog")).schema
    new = fill(tmp_path / "new", "dog/deep", ".", count=1)
    assert read_new(new, schema)[0].tolist() == ["0.PNG", "dog/deep/0.PNG"]
    assert read_new(new / "0.PNG", schema)[1].sources == [new / "0.PNG"]
    assert read_labelled(new, schema, ["cat", "dog"], None, None).rows.labels.tolist() == [1]


def test_a_jpeg_is_shrunk_no_further_than_asked(tmp_path):
    Image.new("RGB", (800, 400)).save(tmp_path / "a.jpg")
    assert read_image(tmp_path / "a.jpg", True, least=100).size == (200, 100)
