"""Check a photo's labels against the photo and the class list, and turn them into a `Photo`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from slp_yolo.data.classes import ClassTable
from slp_yolo.data.dataset import Box, Photo, some
from slp_yolo.data.facts import Facts
from slp_yolo.data.formats.labels import Labels, Mark
from slp_yolo.data.photos import TURNS, turn_boxes

EDGE_TOLERANCE = 0.05  # of the photo's side: annotators overshoot by less, a wrong convention by more
_ROUNDING = 1e-4  # an overshoot this small is the file's rounding, and not worth a word

CLIPPED = "Boxes slightly past the edge were clipped"
REPEATED = "Boxes written twice are used once"
DIFFICULT = "Boxes marked `difficult` are trained on and scored like any other"
CROWD = "`iscrowd` regions are not single objects, and are left out of training and scoring"
DROPPED = "Boxes dropped by the class map"


def settle(
    path: Path, facts: Facts, labels: Labels, table: ClassTable, boxes_on: str | None, note: Callable[[str, Path], None]
) -> Photo:
    """The photo with its sound boxes. Faults are added to `labels.problems`, and decisions passed to `note`."""
    size = (facts.width, facts.height)
    drawn_on = size[::-1] if boxes_on == "stored" and TURNS[facts.orientation][0] else size
    marks = labels.marks if _size_agrees(path, facts, labels, boxes_on) else []
    width, height = drawn_on if labels.in_pixels else (1, 1)
    if labels.in_pixels and marks and min(size) > 10 and max(max(mark.box) for mark in marks) <= 1:
        labels.fault("the boxes are fractions of the photo, not pixels", "Multiply them by its size", marks[0].place)
    kept: dict[tuple[int, bool, Box], bool] = {}
    for mark in marks:
        x1, y1, x2, y2 = mark.box
        box = _inside((x1 / width, y1 / height, x2 / width, y2 / height), mark, labels, note)
        try:
            kind = table.id(mark.kind)
        except KeyError:
            _unknown_class(mark, labels, table)
            continue
        if kind is None:
            note(DROPPED, labels.file)
        elif box and (kind, mark.crowd, box) in kept:
            note(REPEATED, labels.file)
        elif box:
            kept[kind, mark.crowd, box] = mark.difficult
            if mark.crowd or mark.difficult:
                note(CROWD if mark.crowd else DIFFICULT, labels.file)

    def upright(boxes: list[Box]) -> np.ndarray:
        array = np.array(boxes).reshape(-1, 4)
        return (turn_boxes(array, facts.orientation) if boxes_on == "stored" else array).astype(np.float32)

    single = [key for key in kept if not key[1]]
    return Photo(
        path,
        *size,
        boxes=upright([box for _, _, box in single]),
        classes=np.array([kind for kind, _, _ in single], np.int64),
        difficult=frozenset(row for row, key in enumerate(single) if kept[key]),
        crowds=tuple((table.names[kind], tuple(upright([box])[0].tolist())) for kind, crowd, box in kept if crowd),
    )


def _size_agrees(path: Path, facts: Facts, labels: Labels, boxes_on: str | None) -> bool:
    size = (facts.width, facts.height)
    sideways = TURNS[facts.orientation][0] and labels.size == size[::-1]
    if labels.size in (None, size) or (sideways and boxes_on):
        return True
    assert labels.size
    cause = f"it was drawn for a {labels.size[0]:g}x{labels.size[1]:g} photo, but {path.name} is {size[0]}x{size[1]}"
    if sideways:
        # Some tools ignore the rotation, and others apply it but write the unrotated size. The file does not say which.
        remedy = "Set `boxes_on: stored` in the dataset YAML if the labelling tool showed it sideways, else `upright`"
        labels.fault(f"{cause} after its EXIF rotation", remedy)
    else:
        labels.fault(cause, "Use the photo that was labelled, or scale the boxes and the size to this one")
    return False


def _inside(box: Box, mark: Mark, labels: Labels, note: Callable[[str, Path], None]) -> Box | None:
    """A 0..1 box clipped to the photo, or None if it is at fault."""
    x1, y1, x2, y2 = box
    over = max(-x1, -y1, x2 - 1, y2 - 1)
    clipped = max(0.0, x1), max(0.0, y1), min(1.0, x2), min(1.0, y2)
    if over > EDGE_TOLERANCE:
        remedy = (
            "Check that the labels belong to this photo" if labels.in_pixels else "Write centre and size, not corners"
        )
        labels.fault(f"the box reaches past the edge by {over:.0%} of the photo", f"{remedy}, or redraw it", mark.place)
    elif min(clipped[2] - clipped[0], clipped[3] - clipped[1]) < 1e-6:
        labels.fault("the box has no width or no height inside the photo", "Redraw or delete it", mark.place)
    else:
        if over > _ROUNDING:
            note(CLIPPED, labels.file)
        return clipped
    return None


def _unknown_class(mark: Mark, labels: Labels, table: ClassTable) -> None:
    names = table.label_names
    if isinstance(mark.kind, int):
        cause = f"class {mark.kind:g} is out of range: the classes are 0 to {len(names) - 1} ({some(names, 10)})"
        labels.fault(cause, "Correct it, or add the class to `names:`", mark.place)
    else:
        cause = f"the class {mark.kind[:80]!r} is not one of {some(names, 10)}"
        labels.fault(cause, "Correct it, add it to `names:`, or rename or drop it in `class_map:`", mark.place)


def same_boxes(one: Photo, other: Photo) -> bool:
    """Whether two label files say the same of one photo, to within the rounding of a conversion."""
    if sorted(one.classes) != sorted(other.classes):
        return False
    size = np.array([one.width, one.height] * 2)
    return all(
        (np.abs(other.boxes[other.classes == kind] - box) * size).max(1).min() <= 2
        for kind, box in zip(one.classes, one.boxes, strict=True)
    )
