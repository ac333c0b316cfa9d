"""Digests of all that a result depends on, so that it is reused only where it would come out the same."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from slp_yolo.data import cache
from slp_yolo.data.dataset import Dataset
from slp_yolo.data.facts import in_threads

_TABLE = "file-digests-1"


def digest(value: Any) -> str:
    """Of plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_digests(paths: Iterable[Path]) -> dict[str, str]:
    """Of each file's content, by path. A file is read again only once it has changed."""
    stamps = {str(path): cache.stamp(path) for path in paths}
    known = cache.recall(_TABLE, stamps)
    new = [key for key in stamps if key not in known]
    known |= zip(new, in_threads(lambda key: hashlib.sha256(Path(key).read_bytes()).digest(), new), strict=True)
    cache.remember(_TABLE, [(key, stamps[key], known[key]) for key in new])
    return {key: value.hex() for key, value in known.items()}


def data_digest(dataset: Dataset) -> str:
    """Of the class names, and each split's photos and boxes in their order. It survives moving the dataset."""
    files = file_digests(photo.path for photos in dataset.splits.values() for photo in photos)
    splits = {
        split: [(files[str(photo.path)], photo.boxes.tolist(), photo.classes.tolist()) for photo in photos]
        for split, photos in dataset.splits.items()
    }
    return digest([dataset.names, splits])
