import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from data_helpers import BOXES, NAMES, OBJECTS, ROWS, coco, contents, first, one_photo, picture, put, voc
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lxml import html
from PIL import Image
from pycocotools.coco import COCO
from typer.testing import CliRunner
from ultralytics.data.utils import verify_image_label

from slp_yolo.cli import app
from slp_yolo.data.dataset import Photo
from slp_yolo.data.load import load_dataset
from slp_yolo.data.offline import alter, cropped
from slp_yolo.data.pairing import FORMATS
from slp_yolo.data.split import split_dataset
from slp_yolo.data.write import write_dataset


def run(*arguments, code=0):
    result = CliRunner().invoke(app, ["data", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def add(name, seed, rows=ROWS):
    put(f"set/{name}.txt", rows)
    put("set/classes.txt", "green\nred")
    return picture(f"set/{name}.jpg", (160, 160), seed=seed)


def test_check_counts_and_passes_a_clean_set():
    add("train/a", 1), add("train/b", 2, ROWS.splitlines()[0]), add("val/c", 3)
    before = contents("set")
    assert "No problems and no leaks" in run("check", "set")
    report = json.loads(Path("runs/check/report.json").read_text())
    assert report["instances"] == {"train": {"green": 2, "red": 1}, "val": {"green": 1, "red": 1}}
    size, aspect = (dict(zip(h["bins"], h["counts"]["train"], strict=True)) for h in report["histograms"].values())
    assert (size["160-320"], aspect["3.5-5"], aspect["2-2.5"]) == (3, 2, 1)  # 128x512 twice, and 320x160
    assert len(html.parse("runs/check/report.html").findall(".//rect")) == 5
    assert "check-2" in run("check", "set")
    assert contents("set") == before


def test_check_names_problems_and_leaks_and_keeps_text_as_text():
    nasty = "<img src=x onerror=a> & 'b'"
    add(f"train/{nasty}", 1), add("val/twin", 1), add("val/wrong", 2, "5 .5 .5 .1 .1")
    put("set/classes.txt", "<script>\nred")
    output = run("check", "set", "--out", "report", code=1)
    assert f"train: {nasty}.jpg = val: twin.jpg" in output
    assert "wrong.txt, line 1: class 5" in output
    page = html.parse("report/report.html")
    assert page.findall(".//script") + page.findall(".//img") == []
    assert len(page.findall(".//div[@class='pair']//image")) == 2
    assert nasty in page.getroot().text_content()


def test_check_reports_a_yaml_that_cannot_be_read():
    assert "invalid YAML" in run("check", put("a.yaml", "a: [b"), code=1)
    assert json.loads(Path("runs/check/report.json").read_text())["ok"] is False
    assert "there is no such dataset" in run("check", "nothing", code=1)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a file name is always text")
def test_file_names_that_are_not_text():
    add(os.fsdecode(b"train/caf\xe9"), 1), add("val/b", 1)
    assert "Leaks across splits (1)" in run("check", "set", code=1)
    run("convert", "set", "out", "--to", "voc")
    assert first("out").path.name == "caf_.jpg"


@pytest.mark.parametrize("command", ["convert", "split", "augment"])
def test_nothing_is_overwritten_or_written_into_the_source(command):
    for seed in range(4):
        add(f"train/{seed}", seed)
    put("out/mine.txt", "mine")
    before = contents(".")
    assert "it already exists" in run(command, "set", "out", code=1)
    assert "inside the source" in run(command, "set", "set/train/out", code=1)
    assert contents(".") == before
    run(command, "set", "new")
    assert before.items() <= contents(".").items()


corners = st.lists(st.integers(0, 10**6), min_size=2, max_size=2, unique=True).filter(
    lambda p: abs(p[0] - p[1]) > 10**5
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=10)
@given(corners.map(sorted), corners.map(sorted), st.permutations(FORMATS))
def test_a_trip_through_every_format_changes_nothing(xs, ys, formats):
    start = load_dataset(one_photo("a.txt", ROWS, size=(333, 77), orientation=8))
    boxes = np.float32([[xs[0], ys[0], xs[1], ys[1]]]) / np.float32(10**6)
    photo = replace(start.splits["train"][0], boxes=boxes, classes=np.array([1]))
    dataset = replace(start, names=["no", "辣椒 <&>"], splits={"train": [photo], "test": [photo]})
    for format in formats:
        shutil.rmtree(format, ignore_errors=True)
        dataset = load_dataset(write_dataset(dataset, Path(format), format))
        assert (dataset.names, list(dataset.splits)) == (["no", "辣椒 <&>"], ["train", "test"])
        (again,) = dataset.splits["test"]
        assert (again.boxes.tolist(), again.classes.tolist()) == (boxes.tolist(), [1])
        assert again.path.read_bytes() == photo.path.read_bytes()


def test_other_tools_read_what_convert_writes():
    data = one_photo("a.xml", voc(extra="<difficult>1</difficult>"))
    assert "no place for `difficult` flags: 2 not written" in run("convert", data, "yolo", "--to", "yolo")
    rows = verify_image_label(("yolo/images/train/a.jpg", "yolo/labels/train/a.txt", "", False, 2, 0, 0, False))[1]
    np.testing.assert_allclose(rows, np.loadtxt(ROWS.splitlines()))
    run("convert", data, "coco", "--to", "coco")
    read = COCO("coco/annotations/instances_train.json")
    assert [(read.cats[item["category_id"]]["name"], item["bbox"]) for item in read.imgToAnns[1]] == [
        ("green", [8, 4, 16, 32]),
        ("red", [40, 10, 40, 10]),
    ]
    run("convert", "coco", "labelme", "--to", "labelme")
    run("convert", "labelme", "voc", "--to", "voc")
    objects = ElementTree.parse("voc/Annotations/a.xml").findall("object")
    assert [(o.findtext("name"), tuple(int(c.text) for c in o.find("bndbox"))) for o in objects] == OBJECTS
    assert [o.findtext("difficult") for o in objects] == ["1", "1"]


def test_crowds_survive_in_coco():
    document = coco()
    document["annotations"][1]["iscrowd"] = 1
    run("convert", one_photo("x.json", document), "out", "--to", "coco")
    assert first("out").crowds == (("red", tuple(BOXES[1])),)


@pytest.mark.parametrize("format", FORMATS)
def test_photos_of_one_name_stay_apart(format):
    for seed, name in enumerate(["mon/a", "tue/A", "tue/a-2", "wed/a"]):
        add(name, seed, f"0 0.5 0.5 0.{seed + 1} 0.5" if seed else "")

    def labelled(data):
        return {photo.path.read_bytes(): photo.boxes.tolist() for photo in load_dataset(data).splits["train"]}

    run("convert", "set", "out", "--to", format)
    assert labelled("out") == labelled("set")


def test_split_is_seeded_and_balances_photos_and_a_rare_class():
    for seed in range(100):
        add(f"{seed}", seed, ROWS if seed < 10 else ROWS.splitlines()[0])
    dataset = load_dataset("set")
    one, same, other = (split_dataset(dataset, seed=seed).splits for seed in (0, 0, 1))
    assert [len(photos) for photos in one.values()] == [70, 20, 10]
    assert [sum(photo.classes.sum() for photo in photos) for photos in one.values()] == [7, 2, 1]
    paths = [[photo.path for photo in splits["val"]] for splits in (one, same, other)]
    assert paths[0] == paths[1] != paths[2]


def test_split_keeps_each_scene_together():
    families = [
        [add("twin", 1), add("renamed", 1)],
        [add("IMG_20211119_161955", 2), add("IMG_20211119_162004", 3), add("2021-11-19 16.20.13", 4)],
        [add(f"x_jpg.rf.{'a' * 32}", 5), add(f"x_jpg.rf.{'b' * 32}", 6)],
        [add("y", 7), add("y.copy1", 8)],
        [add("first", 9), add("second", 10)],
    ]
    for path, second in zip(families[-1], (10, 15), strict=True):
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0x9003] = f"2022:01:01 09:00:{second}"
        Image.open(path).copy().save(path, exif=exif)
    dataset = load_dataset("set")

    def kept_together(**options):
        splits = split_dataset(dataset, (1, 1, 1), **options).splits
        where = {photo.path.name: split for split, photos in splits.items() for photo in photos}
        assert (len(splits), len(where)) == (3, 11)
        return all(len({where[path.name] for path in family}) == 1 for family in families)

    assert all(kept_together(seed=seed) for seed in range(10))
    assert not all(kept_together(seed=seed, burst=0) for seed in range(10))


def test_split_refuses_what_it_cannot_do():
    add("a", 1), add("b", 1), add("c", 2)
    assert "2 scene(s), too few for 3 splits" in run("split", "set", "out", code=1)
    assert "two or three numbers" in run("split", "set", "out", "--ratios", "1:nan", code=1)
    run("split", "set", "out", "--ratios", "99:1")
    assert [len(photos) for photos in load_dataset("out").splits.values()] == [2, 1]


def test_augment_copies_only_train_photos_that_do_not_leak():
    add("train/a", 1), add("train/leak", 2), add("val/b", 2)
    for out, seed in (("one", 0), ("same", 0), ("other", 1)):
        run("augment", "set", out, "--seed", seed)
    assert contents("one") == contents("same") != contents("other")
    dataset = load_dataset("one")
    assert sorted(photo.path.stem for photo in dataset.splits["train"]) == ["a", *(f"a.copy{n}" for n in range(1, 6))]
    assert [photo.path.read_bytes() for photo in dataset.splits["val"]] == [Path("set/val/b.jpg").read_bytes()]
    assert dataset.names == NAMES


@given(st.integers(0, 10**6), st.integers(0, 100), st.integers(0, 40))
def test_an_altered_copy_s_box_stays_on_its_object(seed, x, y):
    pixels = np.full((100, 200, 3), (30, 40, 20), np.uint8)
    pixels[y : y + 60, x : x + 100] = (200, 190, 180)
    photo = Photo(
        Path("a.jpg"), 200, 100, np.float32([[x / 200, y / 100, x / 200 + 0.5, y / 100 + 0.6]]), np.array([0])
    )
    altered, labelled = alter(pixels, photo, np.random.default_rng(seed))
    assert altered.shape == (labelled.height, labelled.width, 3)
    bright = Image.fromarray(altered.mean(2) > 100).getbbox()
    np.testing.assert_allclose(labelled.boxes[0] * ([labelled.width, labelled.height] * 2), bright, atol=1.01)


def test_a_crop_clips_boxes_and_drops_slivers():
    photo = Photo(Path("a.jpg"), 80, 40, BOXES, np.array([0, 1]), difficult=frozenset({1}))
    _, result = cropped(np.zeros((40, 80, 3), np.uint8), photo, (22, 0, 62, 40))
    np.testing.assert_allclose(result.boxes, [[0.45, 0.25, 1, 0.5]], atol=1e-6)
    assert (result.classes.tolist(), result.difficult) == ([1], {0})
