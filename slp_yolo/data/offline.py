"""The offline augmentation of the improved-YOLOv8n paper, applied to the training split alone.

The paper names the operations but no strengths, so each copy here is a seeded random mix of them at mild strengths.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image, ImageEnhance

from slp_yolo.data.dataset import Dataset, Photo
from slp_yolo.data.facts import in_threads
from slp_yolo.data.leaks import drop_leaks
from slp_yolo.data.photos import read_photo, turn_boxes, turn_pixels
from slp_yolo.data.write import output_folder, write_into

SLIVER = 0.25  # a box is dropped when a crop leaves less than this share of it
_MIRROR = 2  # as an EXIF orientation


def augment_dataset(dataset: Dataset, out: Path, copies: int = 5, seed: int = 0, format: str = "yolo") -> Path:
    """Write the dataset to `out` with altered copies after each training photo, and return its `data.yaml`."""
    dataset.split("train")
    dataset = drop_leaks(dataset)  # or each leak would be multiplied
    with output_folder(out, dataset) as folder, TemporaryDirectory(dir=folder) as scratch:

        def family(index: int) -> list[Photo]:
            photo = dataset.splits["train"][index]
            pixels, made = read_photo(photo.path), [photo]
            (Path(scratch) / str(index)).mkdir()
            for copy in range(1, copies + 1):
                altered, labelled = alter(pixels, photo, np.random.default_rng([seed, index, copy]))
                made.append(replace(labelled, path=Path(scratch) / str(index) / f"{photo.path.stem}.copy{copy}.jpg"))
                Image.fromarray(altered).save(made[-1].path, quality=95)
            return made

        train = [photo for made in in_threads(family, range(len(dataset.splits["train"]))) for photo in made]
        write_into(folder, replace(dataset, splits=dataset.splits | {"train": train}), format)
    return out / "data.yaml"


def alter(pixels: np.ndarray, photo: Photo, rng: np.random.Generator) -> tuple[np.ndarray, Photo]:
    """Apply each of the eight operations with probability one half, and always at least one."""
    chosen = int(rng.integers(1, 2 ** (2 + len(_TONES))))
    flip, crop, *tones = (chosen >> bit & 1 for bit in range(2 + len(_TONES)))
    photo = replace(photo, crowds=())
    if flip:
        pixels, photo = turn_pixels(pixels, _MIRROR), replace(photo, boxes=turn_boxes(photo.boxes, _MIRROR))
    if crop:
        left, right, top, bottom = (rng.uniform(0, 0.1, 4) * np.repeat([photo.width, photo.height], 2)).astype(int)
        pixels, photo = cropped(pixels, photo, (left, top, photo.width - right, photo.height - bottom))
    for tone, wanted in zip(_TONES, tones, strict=True):
        if wanted:
            pixels = tone(pixels, rng)
    return pixels, photo


def cropped(pixels: np.ndarray, photo: Photo, window: tuple[int, int, int, int]) -> tuple[np.ndarray, Photo]:
    """Cut out x1, y1, x2, y2 in pixels, clipping the boxes and dropping slivers."""
    x1, y1, x2, y2 = map(int, window)
    size = np.array([x2 - x1, y2 - y1] * 2)
    whole = photo.boxes.astype(float) * ([photo.width, photo.height] * 2) - [x1, y1] * 2
    inside = whole.clip(0, size)
    kept = np.flatnonzero((inside[:, 2:] - inside[:, :2]).prod(1) >= SLIVER * (whole[:, 2:] - whole[:, :2]).prod(1))
    difficult = frozenset(row for row, old in enumerate(kept) if old in photo.difficult)
    boxes = (inside[kept] / size).astype(np.float32)
    return pixels[y1:y2, x1:x2], Photo(photo.path, x2 - x1, y2 - y1, boxes, photo.classes[kept], difficult)


def _brightness(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return cv2.convertScaleAbs(pixels, alpha=rng.uniform(0.7, 1.3))


def _colour(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A shift of white balance. Turning the hue instead would change ripe fruit into unripe."""
    return cv2.transform(pixels, np.diag(rng.uniform(0.9, 1.1, 3)))


def _saturation(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(ImageEnhance.Color(Image.fromarray(pixels)).enhance(rng.uniform(0.7, 1.3)))


def _blurred(pixels: np.ndarray, sigma_at_640: float) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), sigma_at_640 * max(pixels.shape[:2]) / 640)


def _blur(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _blurred(pixels, rng.uniform(0.5, 1.5))


def _sharpen(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    amount = rng.uniform(0.5, 1.5)
    return cv2.addWeighted(pixels, 1 + amount, _blurred(pixels, 1), -amount, 0)


def _noise(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    noisy = rng.standard_normal(pixels.shape, np.float32)
    noisy *= rng.uniform(3, 10)
    noisy += pixels
    return noisy.round(out=noisy).clip(0, 255, out=noisy).astype(np.uint8)


_TONES: tuple[Callable[[np.ndarray, np.random.Generator], np.ndarray], ...] = (
    _brightness,
    _colour,
    _saturation,
    _blur,
    _sharpen,
    _noise,
)
