"""What one decode of a photo tells us, remembered so that each photo is decoded once in its life."""

import os
import struct
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import islice
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from PIL import ExifTags, Image

from slp_yolo.data import cache
from slp_yolo.data.dataset import DataError, Problem
from slp_yolo.data.photos import decode

THUMBNAIL = 48
_TABLE = "photo-facts-1"
_HEADER = struct.Struct("<3iq")
_In = TypeVar("_In")
_Out = TypeVar("_Out")


@dataclass(frozen=True)
class Facts:
    """A photo that decodes to its end."""

    width: int  # upright
    height: int
    orientation: int
    taken: int  # EXIF capture time in seconds, or 0
    thumbnail: np.ndarray  # uint8 [THUMBNAIL, THUMBNAIL]: upright, grey, squeezed to a square


def in_threads(work: Callable[[_In], _Out], items: Iterable[_In]) -> Iterator[_Out]:
    """`map` over the cores, for work that releases the GIL."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        yield from pool.map(work, items)


def photo_facts(paths: Iterable[Path]) -> tuple[dict[Path, Facts], list[Problem]]:
    """The facts of every sound photo, and a problem for each of the others."""
    by_key = {str(path): path for path in paths}
    stamps = {}
    for key, path in by_key.items():
        with suppress(OSError):  # decoding it reports the cause
            stamps[key] = cache.stamp(path)
    records = cache.recall(_TABLE, stamps)
    unknown = [key for key in by_key if key not in records]
    results = zip(unknown, in_threads(_inspect, [by_key[key] for key in unknown]), strict=True)
    problems = []
    while chunk := list(islice(results, 2000)):  # so that an interrupted first run keeps most of its work
        problems += [result for _, result in chunk if isinstance(result, Problem)]
        found = {key: result for key, result in chunk if isinstance(result, bytes)}
        cache.remember(_TABLE, [(key, stamps[key], record) for key, record in found.items()])
        records |= found
    return {by_key[key]: _unpack(record) for key, record in records.items()}, problems


def _inspect(path: Path) -> bytes | Problem:
    try:
        photo = decode(path, lambda _width, _height: (THUMBNAIL, THUMBNAIL))
    except DataError as error:
        return error.problems[0]
    header = _HEADER.pack(photo.width, photo.height, photo.orientation, _taken(photo.exif))
    return header + cv2.cvtColor(photo.pixels, cv2.COLOR_RGB2GRAY).tobytes()


def _taken(exif: Image.Exif) -> int:
    with suppress(KeyError, TypeError, ValueError, OSError, struct.error):
        text = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return int(datetime.strptime(text, "%Y:%m:%d %H:%M:%S").replace(tzinfo=timezone.utc).timestamp())
    return 0


def _unpack(record: bytes) -> Facts:
    width, height, orientation, taken = _HEADER.unpack_from(record)
    thumbnail = np.frombuffer(record, np.uint8, offset=_HEADER.size).reshape(THUMBNAIL, THUMBNAIL)
    return Facts(width, height, orientation, taken, thumbnail)
