"""Write a dataset to a new folder, in the usual layout of any of the formats."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import yaml

from slp_yolo.data.dataset import DataError, Dataset, Photo, Problem
from slp_yolo.data.files import folded
from slp_yolo.data.folders import new_folder
from slp_yolo.data.formats import coco, labelme, voc, yolo

_PHOTOS = {"yolo": "images/{}", "voc": "JPEGImages", "coco": "images/{}", "labelme": "{}"}
_SAME_AS_JPG = (".jfif", ".jpe")  # stock Ultralytics passes over these suffixes without a word


@contextmanager
def output_folder(out: Path, dataset: Dataset) -> Iterator[Path]:
    """A new folder for something made from `dataset`, which must not end up among the dataset's own photos."""
    for folder in dataset.folders:
        if out.resolve().is_relative_to(folder.resolve()):
            raise DataError(Problem(out, f"it is inside the source's photo folder {folder}", "Choose one outside"))
    with new_folder(out) as folder:
        yield folder


def write_dataset(dataset: Dataset, out: Path, format: str = "yolo") -> Path:
    """Copy the photos byte for byte, write their labels and a `data.yaml`, and return that file."""
    with output_folder(out, dataset) as folder:
        write_into(folder, dataset, format)
    return out / "data.yaml"


def write_into(folder: Path, dataset: Dataset, format: str) -> None:
    """Fill an empty folder with the dataset."""
    names = _file_names(dataset)
    settings: dict[str, object] = {}
    for split, sources in dataset.splits.items():
        settings[split] = where = _PHOTOS[format].format(split)
        (folder / where).mkdir(parents=True, exist_ok=True)
        photos = [replace(photo, path=folder / where / names[photo.path]) for photo in sources]
        for source, photo in zip(sources, photos, strict=True):
            shutil.copyfile(source.path, photo.path)
        for name, text in _label_files(format, split, photos, dataset.names):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        if format == "voc":
            settings[split] = f"ImageSets/Main/{split}.txt"
    settings["names"] = dict(enumerate(dataset.names))
    (folder / "data.yaml").write_text(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True), encoding="utf-8")


def left_behind(dataset: Dataset, format: str) -> list[str]:
    """What the dataset holds that this format has no place for."""
    photos = [photo for photos in dataset.splits.values() for photo in photos]
    counts = {
        "`difficult` flags": sum(len(photo.difficult) for photo in photos) if format == "yolo" else 0,
        "`iscrowd` regions": sum(len(photo.crowds) for photo in photos) if format != "coco" else 0,
    }
    return [
        f"The {format} format has no place for {what}: {count} not written." for what, count in counts.items() if count
    ]


def _label_files(format: str, split: str, photos: list[Photo], names: list[str]) -> Iterator[tuple[str, str]]:
    if format == "coco":
        yield f"annotations/instances_{split}.json", coco.text(photos, names)
    elif format == "voc":
        yield f"ImageSets/Main/{split}.txt", "".join(f"{photo.path.stem}\n" for photo in photos)
        yield from ((f"Annotations/{photo.path.stem}.xml", voc.text(photo, names)) for photo in photos)
    elif format == "labelme":
        yield from ((f"{split}/{photo.path.stem}.json", labelme.text(photo, names)) for photo in photos)
    else:
        yield from ((f"labels/{split}/{photo.path.stem}.txt", yolo.text(photo)) for photo in photos)


def _file_names(dataset: Dataset) -> dict[Path, str]:
    """Each photo's own name, numbered where another photo or a class list would share its label file."""
    paths = list(dict.fromkeys(photo.path for photos in dataset.splits.values() for photo in photos))
    own = {folded(path.stem) for path in paths}
    uses, names = {"classes": 1}, {}
    for path in paths:
        # Bytes that are not text, and line breaks, cannot be written in a label file or a list.
        stem = base = "".join(letter if letter.isprintable() else "_" for letter in path.stem)
        while folded(stem) in uses or (stem != path.stem and folded(stem) in own):
            uses[folded(base)] = number = uses.get(folded(base), 1) + 1
            stem = f"{base}-{number}"
        uses[folded(stem)] = 1
        names[path] = stem + (".jpg" if path.suffix.lower() in _SAME_AS_JPG else path.suffix)
    return names
