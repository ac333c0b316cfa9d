"""YOLO text: a row is `class x y width height` or `class x y x y ...`, in fractions of the photo."""

import re
from itertools import islice
from pathlib import Path

import numpy as np

from slp_yolo.data import limits
from slp_yolo.data.dataset import Box, DataError, Photo
from slp_yolo.data.files import read_lines
from slp_yolo.data.formats.labels import Labels, Mark, around, class_name, number

CLASS_LISTS = ("classes.txt", "classes.names", "obj.names", "_darknet.labels")
_ROW = "Write `class x_centre y_centre width height`, or the class and three or more polygon points"
_PIXELS = 1.5  # no fraction of a photo is this large


def read(path: Path, keypoints: int = 0) -> Labels:
    """Read one photo's file. `keypoints` is the count of values that a pose dataset adds after each box."""
    labels = Labels(path, in_pixels=False)
    lines = list(islice(read_lines(path, limits.TEXT_LABEL_BYTES), limits.BOXES_PER_PHOTO + 1))
    labels.expect(len(lines))
    prose = []  # lines above the first row that are not a header of columns
    for line, text in lines:
        cells = _cells(text)
        started = labels.marks or labels.problems
        if not cells or (not started and _is_header(cells)):
            if cells and not _names_columns(cells, labels, f"line {line}"):
                prose.append(line)
            continue
        with labels.reading(f"line {line}", _ROW):
            kind, *values = map(number, cells[:5] if len(cells) == 5 + keypoints else cells)
            if kind < 0 or not kind.is_integer():
                raise ValueError(f"the class {cells[0][:40]} is not a whole number from 0")
            box = _box(values)
            if max(values) > _PIXELS:
                remedy = "Divide x and width by the photo's width, and y and height by its height"
                labels.fault(f"{max(values):g} looks like pixels, not a fraction of the photo", remedy, f"line {line}")
            else:
                labels.marks.append(Mark(int(kind), box, f"line {line}"))
    if prose and not labels.marks:  # it must not pass for the empty file of a background photo
        labels.fault("the file holds text, but no box", _ROW, f"line {prose[0]}")
    return labels


def class_list(path: Path) -> list[str]:
    """The names in a `classes.txt`, one to a line."""
    names: list[str] = []
    whole = Labels(path, in_pixels=False)
    for line, text in read_lines(path, limits.YAML_BYTES):
        with whole.reading(f"line {line}", "Write one name to a line, each of them once"):
            if (name := class_name(text)) in names:
                raise ValueError(f"the class {name!r} is listed twice")
            names.append(name)
    if whole.problems:
        raise DataError(*whole.problems)
    return names


def _cells(text: str) -> list[str]:
    """A comma separates values only at the end of one, or in a row that has no other separator."""
    cells = re.sub(r"""[;|"]""", " ", text.partition("#")[0]).split()
    if len(cells) == 1:
        cells = cells[0].split(",")
    return [bare for cell in cells if (bare := cell.strip(","))]


def _is_header(cells: list[str]) -> bool:
    return not any(re.fullmatch(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", cell[:40], re.IGNORECASE) for cell in cells)


def _names_columns(cells: list[str], labels: Labels, place: str) -> bool:
    """Whether a header names a box's columns. If they are not YOLO's, its rows would be misread: that is a fault."""
    columns = [re.sub(r"[^a-z0-9]", "", cell.lower()) for cell in cells]
    initials = "".join(re.sub(r"^(b?box|cent(er|re)|norm(ali[sz]ed)?|c)", "", column)[:1] for column in columns)
    corners = {"xmin", "xmax", "left", "right"} & set(columns) or ("x2" in columns and len(columns) == 5)
    if corners or (len(columns) == 5 and set("xywh") <= set(initials) and not initials.endswith("xywh")):
        labels.fault("the header names other columns than YOLO's", _ROW, place)
    return bool(corners) or set("xywh") <= set(initials[:10])


def _box(values: list[float]) -> Box:
    if len(values) == 4:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(values) < 6 or len(values) % 2:
        hint = " (saved predictions end in a confidence)" if len(values) == 5 else ""
        raise ValueError(f"the row has {len(values) + 1} values{hint}")
    return around(values)


def text(photo: Photo) -> str:
    """A photo's label file, with six decimals, or more where six would move a box."""
    return "".join(f"{kind} {_row(box)}\n" for kind, box in zip(photo.classes, photo.boxes, strict=True))


def _row(box: np.ndarray) -> str:
    x1, y1, x2, y2 = box.tolist()
    for digits in (6, 10, 17):
        cells = [f"{value:.{digits}f}" for value in ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)]
        if np.array_equal(np.float32(np.clip(_box([float(cell) for cell in cells]), 0, 1)), box):
            break
    return " ".join(cells)
