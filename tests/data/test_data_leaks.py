import csv
from pathlib import Path

import cv2
import numpy as np
import pytest
from data_helpers import ROWS, put
from PIL import Image, ImageEnhance, ImageOps
from ultralytics.utils import LOGGER

from slp_yolo.data import leaks
from slp_yolo.data.check import check_dataset
from slp_yolo.data.dataset import DataError
from slp_yolo.data.leaks import drop_leaks
from slp_yolo.data.load import load_dataset
from slp_yolo.data.scenes import draw_scene
from slp_yolo.data.twins import Groups, twins_between, twins_within

EDITS = {
    "renamed": lambda image: image,
    "resized": lambda image: image.resize((150, 110)),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90),
    "darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.4),
    "cropped": lambda image: image.crop((18, 5, 250, 238)),
}


def scene(seed):
    return Image.fromarray(draw_scene(np.random.default_rng(seed), 256)[0])


def add(name, image, quality=75):
    image.save(put(f"set/{name}.jpg", b""), quality=quality)
    put(f"set/{name}.txt", ROWS)


def texture(rng):
    return cv2.resize(rng.integers(0, 256, (16, 16), np.uint8), (48, 48), interpolation=cv2.INTER_CUBIC)


@pytest.fixture
def said(monkeypatch):
    lines = []
    monkeypatch.setattr(LOGGER, "warning", lines.append)
    put("set/classes.txt", "green\nred")
    return lines


def train_names(dataset):
    return [photo.path.stem for photo in dataset.splits["train"]]


def test_training_leaves_out_every_kind_of_copy(said, monkeypatch):
    for seed, (name, edit) in enumerate(EDITS.items()):
        add(f"{('val', 'test')[seed % 2]}/{seed}", scene(seed))
        add(f"train/{name}", edit(scene(seed)), quality=50)
        add(f"train/new{seed}", scene(100 + seed))
    dataset = load_dataset("set")
    clean = drop_leaks(dataset)
    assert train_names(clean) == [f"new{seed}" for seed in range(6)]
    assert clean.splits["val"] is dataset.splits["val"]
    assert len(dataset.splits["train"]) == 12
    assert said[0].startswith("Left out 6 of 12 training photos")

    with monkeypatch.context() as patch:
        patch.delattr(leaks, "twins_between")  # so the answer can only come from the cache
        assert train_names(drop_leaks(load_dataset("set"))) == train_names(clean)
    add("train/new0", scene(0))
    assert "new0" not in train_names(drop_leaks(load_dataset("set")))


def test_one_folder_for_train_and_val_is_kept_and_said(said):
    for name, seed in (("all/a", 0), ("all/b", 1), ("test/c", 1)):
        add(name, scene(seed))
    same = put("set/data.yaml", "train: all\nval: ./all/\n")
    assert train_names(drop_leaks(load_dataset(same))) == ["a", "b"]
    assert said == ["train and val are the same photos, so val scores show memory, not accuracy on new photos."]
    assert check_dataset(same).ok
    assert train_names(drop_leaks(load_dataset(put(same, "train: all\nval: all\ntest: test")))) == ["a"]


def test_a_val_folder_inside_the_train_folder_is_left_out_even_if_blank(said):
    add("all/a", scene(0))
    add("all/held/b", Image.new("RGB", (64, 64)))
    assert train_names(drop_leaks(load_dataset(put("set/data.yaml", "train: all\nval: all/held")))) == ["a"]


def test_nothing_left_to_train_on_is_an_error(said):
    add("train/a", scene(0))
    add("val/b", scene(0))
    with pytest.raises(DataError, match="every training photo has a twin"):
        drop_leaks(load_dataset("set"))


def test_groups_of_exact_copies_are_still_linked_to_each_other():
    rng = np.random.default_rng(0)
    one, other = texture(rng), texture(rng)
    thumbnails = [one] * 5 + [cv2.resize(one[2:, 3:], (48, 48))] * 5 + [other, np.rot90(other).copy(), texture(rng)]
    groups = Groups(len(thumbnails))
    for twin in twins_within(thumbnails):
        groups.join(twin.one, twin.other)
    assert groups.labels().tolist() == [0] * 10 + [10, 10, 12]


def test_an_index_of_many_cells_finds_the_same_twins():
    rng = np.random.default_rng(0)
    among = [texture(rng) for _ in range(1000)]
    copies = [cv2.resize(np.rot90(among[index], index)[1:, :-2], (48, 48)) for index in range(40)]
    found = twins_between(copies + [texture(rng) for _ in range(40)], among)
    assert [(twin.one, twin.other) for twin in found] == [(index, index) for index in range(40)]


def test_other_fruit_before_a_fixed_camera_is_no_twin():
    belt, frames = texture(np.random.default_rng(0)), []
    for angle in (0, 45, 90, 135):
        frames.append(cv2.ellipse(belt.copy(), (24, 24), (9, 2), angle, 0, 360, 255, -1))
    assert twins_within(frames) == []


def test_the_known_twins_of_real_photos_and_no_others(shared):
    root = shared / "data/roboflow-sample"
    findings = check_dataset(root)
    found = {frozenset(photo.path for photo in pair.photos) for pair in findings.leaks + findings.twins}
    rows = list(csv.reader(Path(root, "twins.csv").read_text().splitlines()))[1:]
    assert found == {frozenset(root / name for name in row) for row in rows}
    assert len(findings.leaks) == 5
