"""LabelMe JSON: one file a photo, with named rectangles, polygons and circles in pixels."""

import json
import math
from pathlib import Path
from typing import Any

from slp_yolo.data import limits
from slp_yolo.data.dataset import Box, DataError, Photo, Problem
from slp_yolo.data.files import folded, read_json
from slp_yolo.data.formats.labels import Labels, Mark, around, class_name, flag, in_pixels, number

_AREAS = ("rectangle", "polygon", "rotation", "oriented_rectangle", "mask")


def read(path: Path) -> Labels:
    """Read one photo's file. Shapes of one class that share a `group_id` are parts of one object."""
    document = read_json(path, limits.LABEL_BYTES)
    if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
        remedy = "Move it elsewhere, or name the format of the real labels with `format:` in the dataset YAML"
        raise DataError(Problem(path, "it is not a LabelMe file: it has no `shapes` list", remedy))
    labels = Labels(path, in_pixels=True)
    labels.expect(len(document["shapes"]))
    with labels.reading("imageWidth, imageHeight", "Correct the size, or remove it"):
        labels.set_size(document.get("imageWidth"), document.get("imageHeight"))
    objects: dict[object, Mark] = {}
    for index, shape in enumerate(document["shapes"], 1):
        with labels.reading(f"shape {index}", "Draw it again as a rectangle, polygon or circle, or delete it"):
            name, box = class_name(shape["label"]), _box(shape)
            key = index if shape.get("group_id") is None else (name, shape["group_id"])
            if key in objects:
                box = around(objects[key].box + box)
            difficult = flag((shape.get("flags") or {}).get("difficult")) or flag(shape.get("difficult"))
            objects[key] = Mark(name, box, f"shape {index}", difficult)
    labels.marks = list(objects.values())
    return labels


def _box(shape: dict[str, Any]) -> Box:
    kind = folded(shape.get("shape_type") or "polygon")
    if kind not in (*_AREAS, "circle"):
        raise ValueError(f"a shape of type {kind[:40]!r} has no area to put a box around")
    if any(not isinstance(point, list) or len(point) != 2 for point in shape["points"]):
        raise ValueError("a point is not an [x, y] pair")
    values = [number(value) for point in shape["points"] for value in point]
    if kind == "circle" and len(values) == 4:
        x, y, radius = values[0], values[1], math.dist(values[:2], values[2:])
        return x - radius, y - radius, x + radius, y + radius
    return around(values)


def text(photo: Photo, names: list[str]) -> str:
    """A photo's label file, to be saved beside it."""
    shapes = []
    for row, (kind, box) in enumerate(zip(photo.classes, photo.boxes, strict=True)):
        corners = in_pixels(box, photo.width, photo.height)
        flags = {"difficult": True} if row in photo.difficult else {}
        points = [corners[:2], corners[2:]]
        shapes.append({"label": names[kind], "points": points, "shape_type": "rectangle", "flags": flags})
    size = {"imageWidth": photo.width, "imageHeight": photo.height}
    document: dict[str, Any] = {
        "version": "5.0.0",
        "flags": {},
        "shapes": shapes,
        "imagePath": photo.path.name,
        "imageData": None,
    }
    return json.dumps(document | size, ensure_ascii=False, indent=1)
