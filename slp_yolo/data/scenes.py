"""Draw synthetic, labelled pepper scenes: long, curved fruit that hangs partly behind leaves.

They exercise the whole pipeline with no download. They say nothing about accuracy on real plants.
"""

from pathlib import Path

import cv2
import numpy as np
import yaml
from PIL import Image

from slp_yolo.data.dataset import DataError, Photo, Problem
from slp_yolo.data.folders import built_once
from slp_yolo.data.formats import yolo

NAMES = ("green pepper", "red pepper")
_SKINS = np.array([[150, 205, 60], [205, 35, 30]])
_FINE = 16  # OpenCV draws on a grid this much finer than the pixels, with shift=4


def write_scenes(folder: Path, train: int, val: int, size: int = 256, seed: int = 0) -> Path:
    """Write a YOLO dataset of square scenes, unless `folder` already holds one, and return its `data.yaml`."""

    def fill(into: Path) -> None:
        for number, (split, count) in enumerate({"train": train, "val": val}.items()):
            for kind in ("images", "labels"):
                (into / kind / split).mkdir(parents=True)
            for index in range(count):
                pixels, boxes, classes = draw_scene(np.random.default_rng([seed, number, index]), size)
                photo = Photo(into / "images" / split / f"{split}{index:04d}.jpg", size, size, boxes, classes)
                Image.fromarray(pixels).save(photo.path, quality=90)
                (into / "labels" / split / f"{photo.path.stem}.txt").write_text(yolo.text(photo))
        settings = {"train": "images/train", "val": "images/val", "names": dict(enumerate(NAMES))}
        (into / "data.yaml").write_text("# Synthetic scenes, not photos.\n" + yaml.safe_dump(settings, sort_keys=False))

    settings = built_once(Path(folder), fill) / "data.yaml"
    if not settings.is_file():
        raise DataError(Problem(Path(folder), "it holds other files than the scenes", "Remove it, or choose another"))
    return settings


def draw_scene(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """RGB pixels [size, size, 3], boxes [n, 4] around what shows of each fruit, and classes [n]."""
    ground = rng.uniform(0.4, 1.3, (6, 6, 1)) * (np.array([52, 58, 34]) + rng.normal(0, 6, (6, 6, 3)))
    canvas = cv2.resize(ground.clip(0, 255).astype(np.uint8), (size, size), interpolation=cv2.INTER_CUBIC)
    owner = np.zeros((size, size), np.uint8)  # 1 + the index of the fruit that shows at each pixel
    for _ in range(36):
        _leaf(canvas, owner, rng, rng.uniform(0, size, 2), rng.uniform(0.5, 0.9))
    canvas = cv2.GaussianBlur(canvas, (0, 0), size / 256)

    cells = rng.permutation(9)[: rng.integers(2, 7)]  # one fruit to a cell, so that none hides another wholly
    centres = (np.stack([cells % 3, cells // 3], 1) * 0.31 + 0.19 + rng.uniform(-0.08, 0.08, (len(cells), 2))) * size
    classes = rng.integers(len(NAMES), size=len(cells))
    for index, (centre, kind) in enumerate(zip(centres, classes, strict=True)):
        _fruit(canvas, owner, rng, centre, _SKINS[kind] + rng.normal(0, 10, 3), index + 1)
    whole = np.bincount(owner.ravel(), minlength=len(cells) + 1)[1:]
    for centre in centres[rng.random(len(cells)) < 0.7]:
        before = canvas.copy(), owner.copy()
        _leaf(canvas, owner, rng, centre + rng.normal(0, 0.05 * size, 2), rng.uniform(0.9, 1.2))
        if (np.bincount(owner.ravel(), minlength=len(cells) + 1)[1:] < 0.55 * whole).any():
            canvas, owner = before

    shown = np.array([cv2.boundingRect((owner == index + 1).view(np.uint8)) for index in range(len(cells))])
    boxes = (np.concatenate([shown[:, :2], shown[:, :2] + shown[:, 2:]], 1) / size).astype(np.float32)
    seen = shown[:, 2:].min(1) > 0
    lit = canvas * np.float32(rng.uniform(0.75, 1.15)) + 3 * rng.standard_normal((size, size, 1), np.float32)
    return lit.clip(0, 255).astype(np.uint8), boxes[seen], classes[seen]


def _spine(centre: np.ndarray, length: float, angle: float, bend: float) -> tuple[np.ndarray, np.ndarray]:
    """Points [24, 2] along an arc that turns by `bend` radians, and the unit normal at each."""
    heading = angle + bend * np.linspace(-0.5, 0.5, 24)
    steps = np.stack([np.cos(heading), np.sin(heading)], 1)
    points = steps.cumsum(0) * length / len(steps)
    return points - points.mean(0) + centre, steps[:, ::-1] * [-1, 1]


def _fill(image: np.ndarray, middle: np.ndarray, half: np.ndarray, colour: np.ndarray | int) -> None:
    """Fill the band from `middle - half` to `middle + half`: smoothly in a picture, sharply in the owner map."""
    outline = (np.concatenate([middle + half, (middle - half)[::-1]]) * _FINE).round().astype(np.int32)
    edge = cv2.LINE_AA if image.ndim == 3 else cv2.LINE_8
    cv2.fillPoly(image, [outline], np.clip(colour, 0, 255).tolist(), edge, shift=4)


def _leaf(canvas: np.ndarray, owner: np.ndarray, rng: np.random.Generator, centre: np.ndarray, light: float) -> None:
    length = rng.uniform(0.14, 0.26) * len(canvas)
    points, normals = _spine(centre, length, rng.uniform(0, 2 * np.pi), rng.normal(0, 0.5))
    half = normals * (np.sin(np.pi * np.linspace(0, 1, len(points)) ** 0.75) * length * 0.22)[:, None]
    green = (np.array([48, 112, 52]) + rng.normal(0, 8, 3)) * light
    _fill(canvas, points, half, green)
    _fill(canvas, points + half / 2, half / 2, green * 0.82)
    _fill(canvas, points, half * 0.03, green * 1.3)
    _fill(owner, points, half, 0)


def _fruit(
    canvas: np.ndarray, owner: np.ndarray, rng: np.random.Generator, centre: np.ndarray, skin: np.ndarray, label: int
) -> None:
    length = rng.uniform(0.22, 0.4) * len(canvas)
    points, normals = _spine(centre, length, rng.normal(np.pi / 2, 0.6), rng.uniform(-1.6, 1.6))
    along = np.linspace(0, 1, len(points))
    shape = np.sqrt(np.minimum(along * 9 + 0.3, 1)) * (1 - along**2.2) ** 0.7  # a round shoulder and a fine tip
    half = normals * (shape * length * rng.uniform(0.08, 0.115))[:, None]
    stalk = points[0] + np.linspace(0, 2.5, 2)[:, None] * (points[0] - points[1])
    _fill(canvas, stalk, normals[:2] * length * 0.015, np.array([70, 105, 40]))
    for width, shift, colour in ((1, 0, skin * 0.68), (0.72, 0.15, skin), (0.12, 0.35, skin * 0.6 + 110)):
        _fill(canvas, points + half * shift, half * width, colour)
    _fill(owner, points, half, label)
