import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from data_helpers import (
    NAMES,
    OBJECTS,
    ROWS,
    assert_clean,
    coco,
    contents,
    first,
    labelme,
    one_photo,
    picture,
    put,
    refusal,
    voc,
)
from ultralytics import settings
from ultralytics.utils import downloads

from slp_yolo.data.classes import match_classes
from slp_yolo.data.dataset import DataError
from slp_yolo.data.load import load_dataset

CLASSES = "green\nred\n"
PHOTO = None
YOLO = {"images/train/a.jpg": PHOTO, "labels/train/a.txt": ROWS, "images/val/b.jpg": PHOTO, "labels/val/b.txt": ROWS}
ROBOFLOW = {
    "train/images/a.jpg": PHOTO,
    "train/labels/a.txt": ROWS,
    "valid/images/b.jpg": PHOTO,
    "valid/labels/b.txt": ROWS,
}
VOC = {"JPEGImages/a.jpg": PHOTO, "JPEGImages/b.jpg": PHOTO, "Annotations/a.xml": voc(), "Annotations/b.xml": voc()}
VOC |= {"ImageSets/Main/train.txt": "a\n", "ImageSets/Main/val.txt": "b\r\n", "ImageSets/Main/red_val.txt": "b 1"}


def roboflow_coco(name):
    document = coco([name])
    children = [category | {"supercategory": "peppers"} for category in document["categories"]]
    return document | {"categories": [{"id": 0, "name": "peppers", "supercategory": "none"}, *children]}


def listing(train, val):
    return {"data.yaml": f"train: {train}\nval: {val}\nnames: {{1: red, 0: green}}"}


LAYOUTS = {
    "ultralytics": YOLO | listing("images/train", "[images/val]"),
    "windows paths": YOLO | listing("images\\train", ".\\images\\val"),
    "photo lists": YOLO | listing("t.txt", "v.txt") | {"t.txt": "./images/train/a.jpg", "v.txt": "images\\val\\b.jpg"},
    "no yaml": YOLO | {"labels/train/classes.txt": CLASSES, "labels/val/classes.txt": CLASSES},
    "only names": YOLO | {"peppers.yml": "names: [green, red]"},
    "wrapped": {f"export/{name}": content for name, content in (YOLO | {"classes.txt": CLASSES}).items()},
    "roboflow yolo": ROBOFLOW | listing("../train/images", "../valid/images"),
    "roboflow voc": {"train/a.jpg": PHOTO, "train/a.xml": voc(), "valid/b.jpg": PHOTO, "valid/b.xml": voc()},
    "roboflow coco": {"train/a.jpg": PHOTO, "train/_annotations.coco.json": roboflow_coco("a.jpg")}
    | {"valid/b.jpg": PHOTO, "valid/_annotations.coco.json": roboflow_coco("b.jpg")},
    "voc": VOC,
    "coco 2017": {"train2017/a.jpg": PHOTO, "annotations/instances_train2017.json": coco(["a.jpg"])}
    | {"val2017/b.jpg": PHOTO, "annotations/instances_val2017.json": coco(["b.jpg"], ids=(4, 7))},
    "coco, one photo folder": {"images/a.jpg": PHOTO, "images/b.jpg": PHOTO}
    | {"train.json": coco(["a.jpg"]), "val.json": coco(["b.jpg"])},
    "coco, one file": {"train/a.jpg": PHOTO, "val/b.jpg": PHOTO, "all.json": coco(["train/a.jpg", "val/b.jpg"])},
    "phone folders": {"Train/día 1/a.JPG": PHOTO, "Train/día 1/a.json": labelme(), "Train/día 1/._a.JPG": "litter"}
    | {"Validation/辣椒 [2]/b.jfif": PHOTO, "Validation/辣椒 [2]/b.xml": voc()},
}


def lay_out(files, root="set"):
    for name, content in files.items():
        picture(Path(root, name)) if content is PHOTO else put(Path(root, name), content)
    return Path(root)


def assert_whole(dataset):
    assert (dataset.names, dataset.notes) == (NAMES, [])
    assert {split: [p.path.stem for p in photos] for split, photos in dataset.splits.items()} == {
        "train": ["a"],
        "val": ["b"],
    }
    for photos in dataset.splits.values():
        assert_clean(photos[0])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_alike_and_is_left_untouched(layout, monkeypatch):
    root = lay_out(LAYOUTS[layout]).absolute()
    before = contents(root)
    dataset = load_dataset("set")
    assert_whole(dataset)
    monkeypatch.chdir(root)
    assert_whole(load_dataset(dataset.source))
    assert contents(root) == before


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_archives(kind):
    lay_out(LAYOUTS["roboflow yolo"])
    put("set/data.yaml", "path: /content/elsewhere\n" + Path("set/data.yaml").read_text())
    assert_whole(load_dataset(shutil.make_archive("export", kind, ".", "set")))


@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "{here}/out.txt"])
def test_no_archive_writes_outside_its_folder(name, tmp_path, monkeypatch):
    monkeypatch.setenv("SLP_YOLO_CACHE", str(tmp_path / "cache"))
    name = name.format(here=tmp_path)
    with zipfile.ZipFile("bad.zip", "w") as zipped, tarfile.open("bad.tar", "w") as tar:
        zipped.writestr(name, "")
        tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    assert "points outside" in refusal("bad.zip")
    assert "points outside" in refusal("bad.tar")
    assert not list(tmp_path.rglob("*out.txt"))


def test_archives_with_links_or_damage_are_refused():
    os.symlink("..", "up")
    with tarfile.open("link.tar", "w") as tar:
        tar.add("up")
    assert "is a link" in refusal("link.tar")
    assert "not unpacked" in refusal(put("cut.zip", "PK"))


def test_a_roboflow_export_inside_another_reads_its_own_photos():
    lay_out({"train/images/outer.jpg": PHOTO}, ".")
    assert_whole(load_dataset(lay_out(LAYOUTS["roboflow yolo"])))


def test_path_is_also_looked_for_under_datasets_dir(tmp_path):
    lay_out(YOLO, Path(settings["datasets_dir"], tmp_path.name))
    text = f"path: {tmp_path.name}\ntrain: images/train\nval: images/val\n"
    assert_whole(load_dataset(put("a.yaml", text + "names: [green, red]")))
    assert load_dataset(put("a.yaml", text + "nc: 3")).names == ["class_0", "class_1", "class_2"]


def test_a_stock_name_downloads_once(monkeypatch):
    fetched = []
    monkeypatch.setattr(
        downloads, "safe_download", lambda url, dir, **_: fetched.append(url) or lay_out(YOLO, dir / "coco8")
    )
    monkeypatch.setitem(settings, "datasets_dir", str(Path("datasets").absolute()))
    datasets = [load_dataset(name) for name in ("coco8.yaml", "coco8")]
    assert [url.rpartition("/")[2] for url in fetched] == ["coco8.zip"]
    assert [len(dataset.names) for dataset in datasets] == [80, 80]


def test_a_stranger_s_download_script_is_not_run():
    assert "script is run only" in refusal(put("a.yaml", "train: gone\nnc: 1\ndownload: open('ran', 'w')"))
    assert not Path("ran").exists()


def test_only_the_splits_asked_for_are_read():
    root = lay_out(LAYOUTS["ultralytics"] | {"images/train/a.jpg": "broken"})
    assert list(load_dataset(root, ["val"]).splits) == ["val"]
    assert "a.jpg: the photo is truncated" in refusal(root)


def test_names_found_in_labels_do_not_depend_on_the_split():
    dataset = load_dataset(lay_out(VOC | {"Annotations/b.xml": voc(OBJECTS[1:])}), ["val"])
    assert (dataset.names, dataset.splits["val"][0].classes.tolist()) == (NAMES, [1])


def test_a_folder_without_splits_serves_as_the_one_asked_for():
    root = lay_out({"test.jpg": PHOTO, "test.txt": ROWS})
    assert [list(load_dataset(root, asked).splits) for asked in (["val"], ["train", "val"])] == [["val"], ["train"]]
    with pytest.raises(DataError, match="slp-yolo data split"):
        load_dataset(root).split("val")


def test_all_problems_come_at_once():
    broken = {"labels/train/a.txt": "7 .5 .5 .1 .1\n0 50 50 9 9", "images/val/b.jpg": "", "labels/val/b.txt": "0 x"}
    message = refusal(lay_out(LAYOUTS["ultralytics"] | broken))
    assert message.startswith("4 problems")
    assert all(place in message for place in ("a.txt, line 1", "a.txt, line 2", "b.jpg:", "b.txt, line 1"))


def test_photos_without_labels_and_labels_without_photos():
    data = one_photo("gone.txt", ROWS)
    assert "1 of 1 train photos have no labels (a.jpg)" in refusal(data)
    lay_out(
        {
            f"train/{index}{suffix}": content
            for index in range(9)
            for suffix, content in ((".jpg", PHOTO), (".txt", ROWS))
        }
    )
    dataset = load_dataset(data)
    assert [len(photo.boxes) for photo in dataset.splits["train"]] == [2] * 9 + [0]
    assert {note.text: [file.name for file in note.files] for note in dataset.notes} == {
        "Labels without a photo are not used": ["gone.txt"],
        "Photos without a label file are used as background": ["a.jpg"],
    }
    picture("set/train/b.jpg")
    assert "2 of 11" in refusal(data)
    for choice, count in (("skip", 9), ("background", 11)):
        assert len(load_dataset(one_photo("gone.txt", ROWS, f"unlabelled: {choice}")).splits["train"]) == count


@pytest.mark.parametrize("files", [{}, {"test/images/c.jpg": PHOTO}])
def test_a_missing_or_unlabelled_test_split_stops_only_its_own_scoring(files):
    text = LAYOUTS["roboflow yolo"]["data.yaml"] + "\ntest: ../test/images"
    dataset = load_dataset(lay_out(ROBOFLOW | files | {"data.yaml": text}))
    assert list(dataset.splits) == ["train", "val"]
    assert "The test split is not used" in str(dataset.notes[0])
    assert "test photos" in refusal("set", ["test"])


def test_photos_beside_the_splits_are_mentioned():
    (note,) = load_dataset(lay_out(LAYOUTS["roboflow voc"] | {"monday/c.jpg": PHOTO})).notes
    assert [file.name for file in note.files] == ["monday"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"labels/val/classes.txt": "red\ngreen"}, "it numbers the classes red, green"),
        ({"images/val/b.png": PHOTO}, "it could label b.jpg or b.png"),
        (listing("t.txt", "images/val") | {"t.txt": "\nimages/train/z.jpg"}, "t.txt, line 2: there is no photo"),
        (listing("images/train", "images/vla"), "the val photos are not there"),
        ({"data.yaml": "names: [a, b]\nnc: 3"}, "`nc` is 3 but there are 2 names"),
        ({"data.yaml": "names: {1: a, 2: b}"}, "numbered from 0"),
        ({"data.yaml": "names: [a, b]\nunlabelled: yes"}, "Write background or skip"),
        ({"data.yaml": "names: [a, b]\nclass_map: {c: a}"}, "the class map names 'c'"),
        ({"data.yaml": "names: [a, b]\nclass_map: {a: null, b: null}"}, "no class to detect"),
        ({"data.yaml": "names: [a\nval: b: c"}, "line 2: invalid YAML"),
        ({"data.yaml": "names: " + "[" * 2000}, "nested too deeply"),
        ({"images/val/" + "d/" * 40 + "c.jpg": PHOTO}, "nest more than 32 deep"),
    ],
)
def test_an_ambiguous_dataset_is_refused(files, expected):
    assert expected in refusal(lay_out(LAYOUTS["ultralytics"] | files))


def test_links_are_followed_but_not_in_circles():
    lay_out(YOLO | listing("linked", "images/val"))
    os.symlink("images/train", "set/linked")
    os.symlink(".", "set/images/val/loop")
    assert_whole(load_dataset("set"))


def test_class_names_stay_text():
    assert load_dataset(lay_out(YOLO | {"data.yaml": "names: [no, 01]"})).names == ["no", "01"]


@pytest.mark.parametrize("label", [("a.txt", ROWS), ("a.xml", voc()), ("x.json", coco())])
@pytest.mark.parametrize(
    ("class_map", "names", "classes"),
    [
        ("{green: unripe}", ["unripe", "red"], [0, 1]),
        ("{green: pepper, red: pepper}", ["pepper"], [0, 0]),
        ("{green: null}", ["red"], [0]),
        ("{green: red, red: green}", ["red", "green"], [0, 1]),
    ],
)
def test_a_class_map_renames_merges_and_drops(label, class_map, names, classes):
    dataset = load_dataset(one_photo(*label, f"class_map: {class_map}"))
    assert (dataset.names, dataset.splits["train"][0].classes.tolist()) == (names, classes)


def test_a_class_map_can_lead_other_words_into_the_names():
    assert_clean(
        first(
            one_photo("a.xml", voc().replace("green", "1").replace("red", "rouge"), "class_map: {1: green, rouge: red}")
        )
    )


def test_classes_are_matched_to_a_model_by_name():
    dataset = load_dataset(one_photo("a.txt", ROWS))
    matched = match_classes(dataset, ["Red", "green"])
    assert (matched.names, matched.splits["train"][0].classes.tolist()) == (["Red", "green"], [1, 0])
    assert dataset.splits["train"][0].classes.tolist() == [0, 1]
    for other in (["green", "ripe"], ["green"], ["bell", "green", "red"]):
        with pytest.raises(DataError, match="class_map"):
            match_classes(dataset, other)
    mapped = load_dataset(one_photo("a.txt", ROWS, "class_map: {green: chili, red: chili}"))
    assert match_classes(mapped, ["bell", "chili"]).splits["train"][0].classes.tolist() == [1, 1]
