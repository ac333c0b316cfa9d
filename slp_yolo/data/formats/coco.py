"""COCO JSON: one file for many photos, with boxes in pixels that refer to photos and classes by id."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from slp_yolo.data import limits
from slp_yolo.data.dataset import Box, DataError, Photo, Problem
from slp_yolo.data.files import read_json
from slp_yolo.data.formats.labels import Labels, Mark, around, class_name, flag, in_pixels, number

_REMEDY = "Correct the record, or export the labels again"


@dataclass
class Coco:
    """A COCO file: class names in id order, and labels by each photo's `file_name`."""

    names: list[str]
    photos: dict[str, Labels] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)  # those that belong to no one photo


def read(path: Path) -> Coco | None:
    """Read a file; None if it is JSON of some other kind."""
    document = read_json(path, limits.COCO_BYTES)
    if not isinstance(document, dict) or not {"images", "categories"} <= document.keys():
        return None
    for part in ("images", "categories", "annotations"):
        if not isinstance(document.get(part), list):
            raise DataError(Problem(path, f"it has no `{part}` list", "Export the labels again as COCO"))
    whole = Labels(path, in_pixels=True)
    names: dict[int | str, str] = {}
    for index, category in enumerate(document["categories"], 1):
        with whole.reading(f"category {index}", _REMEDY):
            names[_new_id(category, names)] = class_name(category["name"])
    if whole.problems:  # every box of such a class would be reported as well
        raise DataError(*whole.problems)
    photos: dict[str, Labels] = {}
    by_id: dict[int | str, Labels] = {}
    for index, image in enumerate(document["images"], 1):
        with whole.reading(f"image {index}", _REMEDY):
            name = image["file_name"].strip().replace("\\", "/")
            if name in photos:
                raise ValueError(f"{name} is listed twice")
            labels = by_id[_new_id(image, by_id)] = photos[name] = Labels(path, in_pixels=True)
            labels.set_size(image.get("width"), image.get("height"))
    used = set()
    for index, item in enumerate(document["annotations"], 1):
        with whole.reading(f"annotation {index}", _REMEDY):
            place = f"annotation {index} (id {item.get('id')})"
            labels, name = _referred(item, "image_id", by_id), _referred(item, "category_id", names)
            used.add(_id(item["category_id"]))
            labels.marks.append(Mark(name, _box(item), place, flag(item.get("difficult")), flag(item.get("iscrowd"))))
    for labels in photos.values():
        labels.expect(len(labels.marks))
    if not whole.problems:
        # Roboflow adds the project's name as an unused parent of the real classes.
        parents = [category.get("supercategory") for category in document["categories"]]
        for category in document["categories"]:
            key = _id(category["id"])
            if category.get("supercategory") == "none" and category["name"] in parents and key not in used:
                del names[key]
    ordered = [names[key] for key in sorted(names, key=lambda key: (isinstance(key, str), key))]
    return Coco(list(dict.fromkeys(ordered)), photos, whole.problems)


def _id(value: Any) -> int | str:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, str):
        return int(value) if value.strip().isdecimal() else value
    return int(value) if number(value).is_integer() else str(value)


def _new_id(record: dict[str, Any], known: dict[int | str, Any]) -> int | str:
    if (key := _id(record["id"])) in known:
        raise ValueError(f"the id {key} is used twice")
    return key


def _referred(record: dict[str, Any], key: str, known: dict[int | str, Any]) -> Any:
    if (value := _id(record[key])) not in known:
        raise ValueError(f"its {key} {value} is not in the file")
    return known[value]


def _box(item: dict[str, Any]) -> Box:
    if not item.get("bbox") and isinstance(item.get("segmentation"), list):
        return around([value for polygon in item["segmentation"] for value in polygon])
    if not isinstance(item["bbox"], list) or len(item["bbox"]) != 4:
        raise ValueError("its bbox is not [x, y, width, height]")
    x, y, width, height = map(number, item["bbox"])
    return x, y, x + width, y + height


def text(photos: list[Photo], names: list[str]) -> str:
    """The label file of one split. Ids start at 1, because pycocotools miscounts an annotation with id 0."""
    images, annotations = [], []
    for image_id, photo in enumerate(photos, 1):
        images.append({"id": image_id, "file_name": photo.path.name, "width": photo.width, "height": photo.height})
        marks = [(int(kind), box, 0) for kind, box in zip(photo.classes, photo.boxes, strict=True)]
        marks += [(names.index(name), box, 1) for name, box in photo.crowds]
        for row, (kind, box, crowd) in enumerate(marks):
            x1, y1, x2, y2 = in_pixels(box, photo.width, photo.height)
            width, height = round(x2 - x1, 12), round(y2 - y1, 12)
            item = {"image_id": image_id, "category_id": kind + 1, "bbox": [x1, y1, width, height]}
            item |= {"area": round(width * height, 2), "iscrowd": crowd}
            annotations.append(item | ({"difficult": 1} if row in photo.difficult else {}))
    document = {
        "info": {},
        "images": images,
        "annotations": [{"id": index} | item for index, item in enumerate(annotations, 1)],
        "categories": [{"id": index, "name": name} for index, name in enumerate(names, 1)],
    }
    return json.dumps(document, ensure_ascii=False)
