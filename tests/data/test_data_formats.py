import json

import numpy as np
import pytest
from data_helpers import BOXES, OBJECTS, ROWS, assert_clean, coco, first, labelme, one_photo, refusal, voc
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ultralytics.data.utils import verify_image_label

from slp_yolo.data import limits
from slp_yolo.data.dataset import DataError
from slp_yolo.data.load import load_dataset

reuses_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def coco_with(**changes):
    document = coco()
    document["annotations"][1] |= changes
    return document


def shapes(*items):
    return {
        "shapes": [{"label": label, "shape_type": kind, "points": points} | more for label, kind, points, more in items]
    }


ORDINARY = {
    "plain": ("a.txt", ROWS),
    "crlf": ("a.txt", ROWS.replace("\n", "\r\n")),
    "cr": ("a.txt", ROWS.replace("\n", "\r")),
    "bom": ("a.txt", ROWS.encode("utf-8-sig")),
    "utf-16": ("a.txt", ROWS.encode("utf-16")),
    "tabs": ("a.txt", ROWS.replace(" ", "\t")),
    "blank rows": ("a.txt", "\n" + ROWS.replace("\n", "\n \n;;;;\n")),
    "decimal commas": ("a.txt", ROWS.replace(".", ",")),
    "csv": ("a.txt", ROWS.replace(" ", ",")),
    "csv with spaces": ("a.txt", ROWS.replace(" ", ", ")),
    "european csv": ("a.txt", ROWS.replace(".", ",").replace(" ", ";")),
    "header": ("a.txt", "class x_center y_center width height\n" + ROWS),
    "title and comments": ("a.txt", "Peppers\nclass cx cy w h\n# by hand\n" + ROWS),
    "float class": ("a.txt", ROWS.replace("\n1 ", "\n1.0 ")),
    "upper case": ("A.TXT", ROWS),
    "named after the whole file": ("a.jpg.txt", ROWS),
    "box and polygon": ("a.txt", "0 0.2 0.5 0.2 0.8\n1 0.5 0.25 1 0.3 0.7 0.5"),
    "voc": ("a.xml", voc()),
    "voc zero size": ("a.XML", voc(size=(0, 0))),
    "voc no size": ("a.xml", voc(size=None)),
    "voc case and space": ("a.xml", voc().replace("green", " Green\n").replace("xmin", "Xmin")),
    "voc decimal commas": ("a.xml", voc().replace(">8<", ">8,0<")),
    "voc gbk": ("a.xml", ('<?xml version="1.0" encoding="GBK"?><!-- 辣椒 -->' + voc()).encode("gbk")),
    "voc parts": ("a.xml", voc(extra="<part><name>stalk</name><bndbox><xmin>1</xmin></bndbox></part>")),
    "labelme": ("a.json", labelme()),
    "labelme bom": ("a.json", json.dumps(labelme()).encode("utf-8-sig")),
    "labelme halves of a hidden fruit": (
        "a.json",
        shapes(
            ("green", "polygon", [[8, 4], [12, 9], [9, 9]], {"group_id": 0}),
            ("red", "polygon", [[40, 10], [80, 12], [50, 20]], {"group_id": 0}),
            ("green", "circle", [[20, 32], [20, 36]], {"group_id": 0}),
        ),
    ),
    "coco from 1": ("_annotations.coco.json", coco()),
    "coco from 0": ("labels.json", coco(ids=(0, 1))),
    "coco with gaps": ("labels.json", coco(ids=(3, 90))),
    "coco text ids": ("labels.json", coco_with(image_id="10", category_id=2.0)),
    "coco windows path": ("labels.json", coco(["C:\\photos\\A.JPG"])),
    "coco polygon": (
        "labels.json",
        coco_with(bbox=[], segmentation=[[40, 10, 50, 20, 45, 15], [80, 12, 70, 12, 75, 13]]),
    ),
}


@pytest.mark.parametrize("case", ORDINARY)
def test_an_ordinary_file_reads_as_the_clean_one(case):
    dataset = load_dataset(one_photo(*ORDINARY[case]))
    assert_clean(dataset.splits["train"][0])
    assert dataset.notes == []


WRONG = {
    "class": ("a.txt", ROWS + "2 0.5 0.5 0.1 0.1", "a.txt, line 3: class 2 is out of range"),
    "negative class": ("a.txt", "-1 0.5 0.5 0.1 0.1", "line 1: the class -1"),
    "half a class": ("a.txt", "0.5 0.5 0.5 0.1 0.1", "line 1: the class 0.5"),
    "pixels": ("a.txt", "\n0 16 20 16 32", "line 2: 32 looks like pixels"),
    "corners": ("a.txt", "1 0.5 0.25 1 0.5\n0 0.1 0.1 0.3 0.9", "line 2: the box reaches past the edge"),
    "corner header": ("a.txt", "class xmin ymin xmax ymax\n0 0.4 0.4 0.5 0.5", "line 1: the header names other"),
    "swapped header": ("a.txt", "class y x h w\n0 0.4 0.4 0.5 0.5", "line 1: the header names other"),
    "no width": ("a.txt", "0 0.5 0.5 0 0.1", "line 1: the box has no width"),
    "nan": ("a.txt", "0 nan 0.5 0.1 0.1", "line 1: 'nan' is not a number"),
    "confidence": ("a.txt", "0 0.5 0.5 0.1 0.1 0.9", "line 1: the row has 6 values"),
    "prose": ("a.txt", "two peppers", "line 1: the file holds text, but no box"),
    "zeroed by a crash": ("a.txt", bytes(64), "no box"),
    "not unicode": ("a.txt", ROWS.encode() + b"\xe9", "line 3: the text is not Unicode"),
    "voc class": ("a.xml", voc([*OBJECTS, ("blue", (1, 1, 9, 9))]), "a.xml, line 4: the class 'blue'"),
    "voc size": ("a.xml", voc(size=(160, 80)), "drawn for a 160x80 photo, but a.jpg is 80x40"),
    "voc fractions": ("a.xml", voc([("red", (0.1, 0.1, 0.5, 0.5))]), "fractions of the photo, not pixels"),
    "voc corner": ("a.xml", voc().replace("<xmin>8</xmin>", ""), "line 2: 'xmin' is missing"),
    "voc cut short": ("a.xml", voc()[:-30], "line 3: invalid XML"),
    "voc nesting": ("a.xml", "<annotation>" + "<a>" * 100_000, "invalid XML"),
    "labelme point": ("a.json", shapes(("red", "point", [[1, 1]], {})), "shape 1: a shape of type 'point'"),
    "labelme nesting": ("a.json", "[" * 200_000, "nested too deeply"),
    "coco class": ("x.json", coco_with(category_id=5), "annotation 2: its category_id 5 is not in the file"),
    "coco photo": ("x.json", coco_with(image_id=5), "annotation 2: its image_id 5 is not in the file"),
    "coco box": ("x.json", coco_with(bbox=[1, 2]), "annotation 2: its bbox is not"),
    "coco id twice": ("x.json", coco(ids=(1, 1)), "category 2: the id 1 is used twice"),
    "too many boxes": ("a.txt", ROWS * limits.BOXES_PER_PHOTO, "over the limit of 10000 boxes"),
    "too many bytes": ("a.txt", b" " * (limits.TEXT_LABEL_BYTES + 1), "over the limit of 8 MiB"),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_file_is_refused_with_its_place_and_cause(case):
    label, content, expected = WRONG[case]
    assert expected in refusal(one_photo(label, content))


@pytest.mark.parametrize("definition", ['"green"', 'SYSTEM "name.txt"'])
def test_xml_entities_are_not_expanded(definition, tmp_path):
    (tmp_path / "name.txt").write_text("green")
    document = f"<!DOCTYPE annotation [<!ENTITY name {definition}>]>" + voc().replace("green", "&name;")
    assert "the XML entity &name; is not expanded" in refusal(one_photo("a.xml", document))


def test_decisions_are_taken_aloud():
    said = []
    rows = ROWS.replace("0.75 0.375 0.5", "0.76 0.375 0.52") + ROWS.splitlines()[0]
    assert_clean(load_dataset(one_photo("a.txt", rows), report=said.append).splits["train"][0])
    assert [str(note).split(" (1): ")[0] for note in said] == [
        "Boxes slightly past the edge were clipped",
        "Boxes written twice are used once",
    ]


def test_difficult_boxes_are_kept():
    dataset = load_dataset(one_photo("a.xml", voc(extra="<difficult>1</difficult>")))
    assert_clean(dataset.splits["train"][0])
    assert "`difficult` are trained on" in str(dataset.notes[0])


def test_crowds_are_left_out():
    dataset = load_dataset(one_photo("x.json", coco_with(iscrowd=1)))
    np.testing.assert_array_equal(dataset.splits["train"][0].boxes, BOXES[:1])
    assert "`iscrowd`" in str(dataset.notes[0])


def test_a_header_alone_is_an_empty_file():
    assert first(one_photo("a.txt", "class,x,y,w,h\n")).boxes.shape == (0, 4)


def test_keypoints_are_not_taken_for_a_polygon():
    assert_clean(first(one_photo("a.txt", ROWS.replace("\n", " 0.5 0.5 2 0.1 0.1 2\n"), "kpt_shape: [2, 3]")))


def test_labels_of_a_rotated_photo():
    stored = {"size": (40, 80), "orientation": 6}
    assert_clean(first(one_photo("a.xml", voc(), **stored)))
    assert "boxes_on: stored" in refusal(one_photo("a.xml", voc(size=(40, 80)), **stored))
    assert_clean(first(one_photo("a.xml", voc(size=(40, 80)), "boxes_on: upright", **stored)))
    sideways = voc([("green", (4, 56, 36, 72)), ("red", (10, 0, 20, 40))], size=(40, 80))
    assert_clean(first(one_photo("a.xml", sideways, "boxes_on: stored", **stored)))


def test_two_label_files_for_one_photo_must_agree():
    one_photo("a.txt", ROWS)
    assert_clean(first(one_photo("a.xml", voc())))
    assert "it disagrees with" in refusal(one_photo("a.xml", voc(OBJECTS[:1])))
    assert_clean(first(one_photo("a.xml", voc(OBJECTS[:1]), "format: yolo")))


centre, side = st.floats(0.25, 0.75), st.floats(0.01, 0.5)


@reuses_folder
@given(
    st.tuples(st.integers(0, 1), centre, centre, side, side),
    st.sampled_from([" ", "\t", ";", "  ", " ; "]),
    st.sampled_from(".,"),
    st.sampled_from(["{:.6f}", "{:e}", "{!r}"]),
)
def test_any_spelling_of_a_row_reads_as_ultralytics_reads_the_clean_one(row, separator, point, style):
    clean = " ".join(map(style.format, row))
    one_photo("a.txt", clean)
    kind, x, y, w, h = verify_image_label(("set/train/a.jpg", "set/train/a.txt", "", False, 2, 0, 0, False))[1][0]
    photo = first(one_photo("a.txt", clean.replace(".", point).replace(" ", separator)))
    assert photo.classes.tolist() == [kind]
    np.testing.assert_allclose(photo.boxes[0], [x - w / 2, y - h / 2, x + w / 2, y + h / 2], atol=1e-6)


junk = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=6,
)


def is_sound_or_refused(data):
    try:
        boxes = first(data).boxes
    except DataError as error:
        return bool(error.problems)
    return ((boxes >= 0) & (boxes <= 1)).all() and (boxes[:, 2:] > boxes[:, :2]).all()


@reuses_folder
@given(st.text("0123456789.,;-e \n#x", max_size=40) | st.binary(max_size=20))
def test_no_text_crashes_the_yolo_reader(content):
    assert is_sound_or_refused(one_photo("a.txt", content))


@reuses_folder
@given(st.sampled_from(["images", "annotations", "categories"]), st.integers(0, 3), junk)
def test_no_value_crashes_the_coco_reader(part, field, value):
    document = coco()
    record = document[part][0]
    record[list(record)[field % len(record)]] = value
    assert is_sound_or_refused(one_photo("x.json", document))


@reuses_folder
@given(st.sampled_from(["label", "points", "shape_type", "group_id", "flags"]), junk)
def test_no_value_crashes_the_labelme_reader(field, value):
    document = labelme()
    document["shapes"][0][field] = value
    assert is_sound_or_refused(one_photo("a.json", document))
