"""Small datasets written by hand, so that the readers are not tested against our own writers."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from slp_yolo.data.dataset import DataError
from slp_yolo.data.load import load_dataset

SIZE = (80, 40)
NAMES = ["green", "red"]
OBJECTS = [("green", (8, 4, 24, 36)), ("red", (40, 10, 80, 20))]
BOXES = np.float32([[0.1, 0.1, 0.3, 0.9], [0.5, 0.25, 1, 0.5]])
ROWS = "0 0.2 0.5 0.2 0.8\n1 0.75 0.375 0.5 0.25\n"


def put(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    content = json.dumps(content) if isinstance(content, (dict, list)) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def picture(path, size=SIZE, orientation=None, seed=0):
    path = put(path, b"")
    image = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)).resize(size)
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    image.save(path, exif=exif)
    return path


def voc(objects=OBJECTS, size=SIZE, extra=""):
    boxes = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax>"
        f"<ymax>{y2}</ymax></bndbox></object>\n"
        for name, (x1, y1, x2, y2) in objects
    )
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"<annotation>{stated}\n{boxes}</annotation>"


def labelme(objects=OBJECTS):
    shapes = [{"label": name, "shape_type": "rectangle", "points": [box[2:], box[:2]]} for name, box in objects]
    return {"shapes": shapes, "imageWidth": SIZE[0], "imageHeight": SIZE[1]}


def coco(files=("a.jpg",), ids=(1, 2)):
    marks = [
        {"image_id": 10 + image, "category_id": ids[NAMES.index(name)], "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for image in range(len(files))
        for name, (x1, y1, x2, y2) in OBJECTS
    ]
    return {
        "images": [{"id": 10 + i, "file_name": f, "width": SIZE[0], "height": SIZE[1]} for i, f in enumerate(files)],
        "annotations": [{"id": index + 1} | mark for index, mark in enumerate(marks)],
        "categories": [{"id": key, "name": name} for key, name in reversed(list(zip(ids, NAMES, strict=True)))],
    }


def one_photo(label, content, settings="", **options):
    """A YAML for one photo, a.jpg, with this label file beside it."""
    picture("set/train/a.jpg", **options)
    put(f"set/train/{label}", content)
    return put("set/data.yaml", f"train: train\nnames: [green, red]\n{settings}")


def first(data, split="train"):
    return load_dataset(data).splits[split][0]


def assert_clean(photo):
    assert (photo.width, photo.height, photo.classes.tolist()) == (*SIZE, [0, 1])
    assert (photo.boxes.dtype, photo.classes.dtype) == (np.float32, np.int64)
    np.testing.assert_array_equal(photo.boxes, BOXES)


def refusal(data, *splits):
    with pytest.raises(DataError) as caught:
        load_dataset(data, *splits)
    return str(caught.value)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
