import csv
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from data_helpers import contents, picture, put, refusal, voc
from PIL import Image
from ultralytics import settings
from ultralytics.utils import downloads

from slp_yolo.data import chili_field
from slp_yolo.data.dataset import DataError
from slp_yolo.data.leaks import leaks_from
from slp_yolo.data.load import load_dataset
from slp_yolo.data.scenes import draw_scene, write_scenes


@pytest.fixture
def datasets_dir(tmp_path, monkeypatch):
    monkeypatch.setitem(settings, "datasets_dir", str(tmp_path / "datasets"))
    return tmp_path / "datasets"


def test_the_demo_set_is_drawn_on_first_use_without_leaks(datasets_dir):
    dataset = load_dataset("pepper-demo.yaml")
    assert {split: len(photos) for split, photos in dataset.splits.items()} == {"train": 240, "val": 48}
    assert dataset.splits["val"][0].path.is_relative_to(datasets_dir)
    assert dataset.names == load_dataset(datasets_dir / "pepper-demo").names
    assert (dataset.notes, leaks_from(dataset, "train")) == ([], [])


def test_scenes_follow_their_seed():
    one, same, other = (
        contents(write_scenes(Path(name), 2, 1, 64, seed).parent) for name, seed in zip("abc", (0, 0, 1), strict=True)
    )
    assert one == same != other


def test_scenes_go_in_an_empty_working_folder_but_not_in_a_full_one(tmp_path):
    assert write_scenes(tmp_path, 1, 1, 64).samefile("data.yaml")
    with pytest.raises(DataError, match="other files"):
        write_scenes(tmp_path / "images", 1, 1, 64)


@pytest.mark.parametrize("seed", range(5))
def test_red_boxes_hold_the_red_pixels(seed):
    pixels, boxes, classes = draw_scene(np.random.default_rng(seed), 256)
    red = pixels[..., 0].astype(int) - pixels[..., 1] > 70
    boxed = np.zeros_like(red)
    for x1, y1, x2, y2 in (boxes[classes == 1] * 256).astype(int):
        assert red[y1:y2, x1:x2].mean() > 0.05
        boxed[y1:y2, x1:x2] = True
    assert (red & ~boxed).sum() <= 0.02 * red.sum()


@pytest.fixture
def source():
    for folder, key in (("train", "a" * 32), ("valid", "b" * 32), ("test", "c" * 32)):
        picture(f"repo-0123/data/{folder}/images/x_jpg.rf.{key}.jpg", (800, 600))
        put(f"repo-0123/data/{folder}/labels/x_jpg.rf.{key}.txt", "0 .5 .5 .2 .2\n1 .1 .1 .3 .1 .2 .5\n2 .7 .7 .1 .1")
    return Path(shutil.make_archive("source", "zip", ".", "repo-0123"))


def test_chili_field_is_built_from_its_source_by_id(source, datasets_dir, monkeypatch):
    monkeypatch.setattr(downloads, "safe_download", lambda _url, file, **_: shutil.copy(source, file))
    monkeypatch.setattr(chili_field, "IDS", put("ids.csv", "split,id\nval,aaaaaaaaaa\ntrain,cccccccccc\n"))
    dataset = load_dataset("chili-field.yaml", ["train", "val"])
    (photo,) = dataset.splits["val"]
    assert (photo.path.name, photo.width, photo.height) == ("aaaaaaaaaa.jpg", 640, 480)
    assert [dataset.names[kind] for kind in photo.classes] == ["diseased", "healthy", "diseased"]
    np.testing.assert_allclose(photo.boxes[1], [0.1, 0.1, 0.3, 0.5], atol=1e-6)
    assert len(contents(datasets_dir / "chili-field")) == 4


def test_an_incomplete_source_leaves_nothing_behind(source):
    with pytest.raises(DataError, match="it lacks the photos"):
        chili_field.build(Path("built/set"), source)
    assert [path for path in Path("built").iterdir() if path.is_dir()] == []


def test_the_shipped_ids():
    rows = list(csv.DictReader(chili_field.IDS.read_text().splitlines()))
    assert Counter(row["split"] for row in rows) == {"train": 600, "val": 119, "test": 121}
    assert len({row["id"] for row in rows}) == 840


def test_the_build_reproduces_the_reference_copy(shared, monkeypatch):
    sample, reference = shared / "data/roboflow-sample", shared / "data/chili-field"
    with zipfile.ZipFile("source.zip", "w") as zipped:
        for path in sample.glob("*/*/*"):
            zipped.write(path, f"repo/data/{path.relative_to(sample)}")
    names = " ".join(zipped.namelist())
    rows = [row for row in chili_field.IDS.read_text().splitlines() if f".rf.{row[-10:]}" in names]
    monkeypatch.setattr(chili_field, "IDS", put("ids.csv", "\n".join(["split,id", *rows])))
    built = chili_field.build(Path("built"), Path("source.zip"))
    assert len(rows) > 10
    for split, name in (row.split(",") for row in rows):
        label, photo = f"labels/{split}/{name}.txt", f"images/{split}/{name}.jpg"
        np.testing.assert_allclose(np.loadtxt(built / label), np.loadtxt(reference / label), atol=1.1e-6)
        with Image.open(built / photo) as ours, Image.open(reference / photo) as theirs:
            assert ours.quantization == theirs.quantization
            assert ours.width / ours.height == pytest.approx(theirs.width / theirs.height, abs=0.01)


@pytest.mark.parametrize(("name", "label", "kind"), [("pp-set", "red chili", 2), ("ch-set", "Diseased", 1)])
def test_the_papers_sets_say_where_their_files_go(name, label, kind, datasets_dir):
    assert refusal(f"{name}.yaml").startswith(f"{datasets_dir / name}: ")
    picture(datasets_dir / name / "test/a.jpg")
    put(datasets_dir / name / "test/a.xml", voc([(label, (1, 1, 20, 20))]))
    assert load_dataset(f"{name}.yaml").splits["test"][0].classes.tolist() == [kind]
