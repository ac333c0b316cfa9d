"""Counting error on photos and on camera pans, and the gain from tiles, on pictures stitched from a split's photos."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from common import print_table
from ultralytics import YOLO

from slp_yolo.data.dataset import Photo
from slp_yolo.data.formats import yolo
from slp_yolo.data.load import load_dataset
from slp_yolo.data.photos import read_photo
from slp_yolo.field.count import Counting
from slp_yolo.field.video import Video

WIDTH, HEIGHT = 640, 480


def stitched(photos: list[Photo], columns: int) -> tuple[np.ndarray, Photo]:
    """A BGR grid of the photos, upright ones laid on their side, with its labels."""
    rows, cells, boxes = len(photos) // columns, [], []
    for index, photo in enumerate(photos):
        pixels, corners = read_photo(photo.path), photo.boxes
        if photo.height > photo.width:
            pixels, corners = pixels.transpose(1, 0, 2), corners[:, [1, 0, 3, 2]]
        cells.append(cv2.resize(pixels, (WIDTH, HEIGHT))[..., ::-1])
        boxes.append((corners + [index % columns, index // columns] * 2) / ([columns, rows] * 2))
    picture = np.vstack([np.hstack(cells[row * columns : (row + 1) * columns]) for row in range(rows)])
    classes = np.concatenate([photo.classes for photo in photos])
    return picture, Photo(Path(), columns * WIDTH, rows * HEIGHT, np.concatenate(boxes), classes)


def errors(counted: list[int], true: list[int]) -> str:
    gaps = np.subtract(counted, true)
    return (
        f"{sum(counted)} of {sum(true)} ({gaps.sum() / sum(true):+.1%}), mean absolute error {np.abs(gaps).mean():.2f}"
    )


def measure(options: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    dataset = load_dataset(options.data, [options.split])
    photos, counting = dataset.split(options.split), Counting(options.checkpoint, options.conf)
    if "photos" in options.parts:
        counts = [counting.photo(read_photo(photo.path)[..., ::-1], None) for photo in photos]
        yield ["photos, all fruit", errors([sum(c.values()) for c in counts], [len(p.classes) for p in photos])]
        for kind, name in enumerate(dataset.names):
            yield [f"photos, {name}", errors([c[name] for c in counts], [(p.classes == kind).sum() for p in photos])]

    if "pans" in options.parts:  # each past 12 photos, at 32 px a frame
        counted, true = [], []
        for start in range(0, 48, 12):
            strip, labels = stitched(photos[start : start + 12], 12)
            writer = cv2.VideoWriter(str(folder / "pan.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (WIDTH, HEIGHT))
            for left in range(0, strip.shape[1] - WIDTH + 1, 32):
                writer.write(strip[:, left : left + WIDTH].copy())
            writer.release()
            counted.append(sum(counting.video(Video(folder / "pan.mp4"), None, "pan").values()))
            true.append(len(labels.classes))
        yield ["four pans", f"{errors(counted, true)}; each {counted} of {true}"]

    if "tiles" in options.parts:  # 3840x2880 px, 11 megapixels
        for kind in ("images", "labels"):
            (folder / kind).mkdir()
        for index in range(len(photos) // 36):
            picture, labels = stitched(photos[36 * index : 36 * index + 36], 6)
            cv2.imwrite(str(folder / "images" / f"{index}.jpg"), picture)
            (folder / "labels" / f"{index}.txt").write_text(yolo.text(labels))
        (folder / "data.yaml").write_text(f"train: images\nval: images\nnames: {dataset.names}\n")
        for settings in ({}, {"imgsz": 1920}, {"tile": 700}):  # 700, so that seams do not follow the photos' edges
            box = YOLO(options.checkpoint).val(data=folder / "data.yaml", plots=False, project=folder, **settings).box
            yield [f"stitched, {settings or 'whole'}", f"mAP {100 * box.map:.1f}, AP50 {100 * box.map50:.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--data", default="chili-field.yaml")
    parser.add_argument("--conf", type=float, help="for counting; by default the stored one")
    parser.add_argument("--split", default="val")
    parser.add_argument("--parts", nargs="+", default=["photos", "pans", "tiles"])
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["Case", "Result"], measure(parser.parse_args(), Path(scratch)))
