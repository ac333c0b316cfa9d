"""Decode any photo to upright 8-bit RGB, doing no more work than the size asked for needs."""

import math
import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Lock

import cv2
import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin

from slp_yolo.data import limits
from slp_yolo.data.dataset import DataError, Problem

PHOTO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "avif bmp dng heic heif jfif jp2 jpe jpeg jpg mpo png tif tiff webp".split()  # noqa: SIM905
)
_FORMATS = ("PNG", "WEBP", "TIFF", "BMP", "JPEG2000", "AVIF", "GIF")
_PLUGINS = Lock()
# For each EXIF orientation: whether to transpose the stored pixels, and then the axes to reverse (0 is x, 1 is y).
TURNS: dict[int, tuple[bool, tuple[int, ...]]] = {
    1: (False, ()),
    2: (False, (0,)),
    3: (False, (0, 1)),
    4: (False, (1,)),
    5: (True, ()),
    6: (True, (0,)),
    7: (True, (0, 1)),
    8: (True, (1,)),
}


@dataclass(frozen=True)
class Decoded:
    """Upright pixels, with the full upright size and the EXIF data of the file that they came from."""

    pixels: np.ndarray
    width: int
    height: int
    orientation: int
    exif: Image.Exif


def fitted_size(width: int, height: int, long_side: int) -> tuple[int, int]:
    """The (width, height) with the same shape and this long side, rounded up as Ultralytics does."""
    longest = max(width, height)
    return math.ceil(width * long_side / longest), math.ceil(height * long_side / longest)


def read_photo(path: Path, long_side: int | None = None) -> np.ndarray:
    """Upright RGB uint8 [h, w, 3], resized to `fitted_size` if `long_side` is given. Safe to call from threads."""
    return decode(path, lambda w, h: fitted_size(w, h, long_side) if long_side else (w, h)).pixels


def decode(path: Path, size: Callable[[int, int], tuple[int, int]]) -> Decoded:
    """Decode a photo at `size(width, height)`, which must treat both sides alike. A bad file raises DataError."""
    try:
        with _open(path) as image:
            stored = image.size
            image.draft("RGB", size(*stored))
            image.load()
            if image.format == "TIFF":  # Pillow turns these upright as it loads them
                stored = image.size
            exif = _exif(image)
            pixels = _rgb(image)
    except DataError:
        raise
    except (Image.DecompressionBombError, MemoryError) as error:
        raise _too_large(path) from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error) as error:
        cause = f"the photo is truncated, damaged or unreadable ({error})"
        raise DataError(Problem(path, cause, "Copy it again from its source, or remove it")) from error
    target = size(*stored)
    if target != pixels.shape[1::-1]:
        shrinking = target[0] * target[1] < pixels.shape[0] * pixels.shape[1]
        pixels = cv2.resize(pixels, target, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    orientation = int(orientation) if orientation in TURNS else 1
    width, height = stored[::-1] if TURNS[orientation][0] else stored
    return Decoded(turn_pixels(pixels, orientation), width, height, orientation, exif)


def turn_pixels(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to [h, w] or [h, w, c] pixels."""
    transpose, reverse = TURNS[orientation]
    if transpose:
        pixels = cv2.transpose(pixels)
    return cv2.flip(pixels, {(0,): 1, (1,): 0, (0, 1): -1}[reverse]) if reverse else pixels


def turn_boxes(boxes: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to [n, 4] corner boxes in 0..1."""
    transpose, reverse = TURNS[orientation]
    boxes = boxes[:, [1, 0, 3, 2]] if transpose else boxes.copy()
    for axis in reverse:
        boxes[:, [axis, axis + 2]] = 1 - boxes[:, [axis + 2, axis]]
    return boxes


def _open(path: Path) -> Image.Image:
    """Open by content. Not with `Image.open`, which Ultralytics makes `pip install` a decoder on any damaged file."""
    if not os.path.isfile(path):  # opening a named pipe would wait for ever
        raise OSError("no such file")
    with open(path, "rb") as file:
        start = file.read(32)
    image = _decoder(path, start)(path)
    limit = limits.JPEG_PIXELS if isinstance(image, JpegImagePlugin.JpegImageFile) else limits.OTHER_PIXELS
    if image.width * image.height > limit:
        image.close()
        raise _too_large(path)
    return image


def _too_large(path: Path) -> DataError:
    limit = f"{limits.JPEG_PIXELS // 10**6} megapixels for JPEG and {limits.OTHER_PIXELS // 10**6} for other formats"
    return DataError(Problem(path, f"the photo is too large: the limit is {limit}", "Shrink it, or cut it into tiles"))


def _decoder(path: Path, start: bytes) -> Callable[..., Image.Image]:
    if start.startswith(b"\xff\xd8\xff"):
        return JpegImagePlugin.JpegImageFile
    if start[4:11] in (b"ftyphei", b"ftyphev"):
        if find_spec("pi_heif") is None:
            raise DataError(Problem(path, "HEIC photos need a decoder", "Run `pip install pi-heif`"))
        return import_module("pi_heif").HeifImageFile
    with _PLUGINS:
        Image.init()
    for decoder, accepts in (Image.OPEN[name] for name in _FORMATS if name in Image.OPEN):
        if accepts and accepts(start) is True:
            return decoder
    raise OSError("not a known photo format" if start else "the file is empty")


def _exif(image: Image.Image) -> Image.Exif:
    try:
        return image.getexif()
    except (SyntaxError, ValueError, struct.error):  # viewers and labelling tools show such a photo as it is stored
        return Image.Exif()


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        return cv2.cvtColor((np.asarray(image) >> 8).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    image.info.pop("transparency", None)  # alpha is dropped, as OpenCV drops it at prediction time
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
