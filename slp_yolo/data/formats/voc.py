"""Pascal VOC XML: one file a photo, with named boxes in pixels."""

from pathlib import Path
from typing import Any

from lxml import etree

from slp_yolo.data import limits
from slp_yolo.data.dataset import DataError, Photo, Problem
from slp_yolo.data.files import read_bytes
from slp_yolo.data.formats.labels import Labels, Mark, around, class_name, flag, in_pixels, number

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(path: Path) -> Labels:
    """Read one photo's file. Coordinates are taken as written, as LabelImg, CVAT and Roboflow mean them."""
    root = _parse(path)
    labels = Labels(path, in_pixels=True)
    with labels.reading("<size>", "Correct the size, or remove it"):
        labels.set_size(*(root.findtext(f"size/{side}", "").strip() for side in ("width", "height")))
    objects = list(root.iter("object"))
    labels.expect(len(objects))
    for item in objects:
        place = f"line {item.sourceline}"
        with labels.reading(place, "Give each object a <name> and a <bndbox> with xmin, ymin, xmax and ymax"):
            if item.find("bndbox") is None and item.find("polygon") is not None:
                box = around([point.text for point in item.find("polygon").iter() if point.tag[0] in "xy"])
            else:
                corners = {corner.tag: corner.text for corner in item.iterfind("bndbox/*")}
                x1, y1, x2, y2 = (number(corners[corner]) for corner in _CORNERS)
                box = x1, y1, x2, y2
            labels.marks.append(Mark(class_name(item.findtext("name")), box, place, flag(item.findtext("difficult"))))
    return labels


def _parse(path: Path) -> Any:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    remedy = "Export the labels again as Pascal VOC"
    try:
        root = etree.fromstring(read_bytes(path, limits.TEXT_LABEL_BYTES), parser)
    except etree.XMLSyntaxError as error:
        raise DataError(Problem(path, f"invalid XML ({error.msg})", remedy, f"line {error.lineno}")) from error
    for entity in root.iter(etree.Entity):
        cause = f"the XML entity {entity.text} is not expanded"
        raise DataError(Problem(path, cause, "Write its value out", f"line {entity.getparent().sourceline}"))
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].rpartition(":")[2].lower()
    if root.tag != "annotation":
        raise DataError(Problem(path, f"the root element is <{root.tag}>, not <annotation>", remedy))
    return root


def text(photo: Photo, names: list[str]) -> str:
    """A photo's label file."""

    def add(parent: Any, tag: str, **children: object) -> Any:
        element = etree.Element(tag) if parent is None else etree.SubElement(parent, tag)
        for name, value in children.items():
            etree.SubElement(element, name).text = str(value)
        return element

    root = add(None, "annotation", filename=photo.path.name)
    add(root, "size", width=photo.width, height=photo.height, depth=3)
    for row, (kind, box) in enumerate(zip(photo.classes, photo.boxes, strict=True)):
        item = add(root, "object", name=names[kind], truncated=0, difficult=int(row in photo.difficult))
        add(item, "bndbox", **dict(zip(_CORNERS, in_pixels(box, photo.width, photo.height), strict=True)))
    return etree.tostring(root, encoding="unicode", pretty_print=True)
