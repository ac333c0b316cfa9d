"""What the benchmark scripts share."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

os.environ.setdefault("YOLO_VERBOSE", "false")

import cv2
from ultralytics.utils.torch_utils import get_cpu_info

from slp_yolo.data.dataset import Dataset
from slp_yolo.data.formats import yolo
from slp_yolo.data.photos import read_photo
from slp_yolo.engine.cpu import usable_cores


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row at a time, so that an interrupted run keeps what it has measured."""
    print(
        f"\n{get_cpu_info()}, {usable_cores()} cores\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True
    )
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def scratch_copy(dataset: Dataset, folder: Path, long_side: int | None = None, every: int = 1) -> Path:
    """Train and val in YOLO's layout, for stock Ultralytics, which writes beside photos and over some of them."""
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index, photo in enumerate(dataset.split(split)[::every]):
            target = folder / "images" / split / f"{index}.jpg"
            if long_side:
                cv2.imwrite(str(target), read_photo(photo.path, long_side)[..., ::-1])
            else:
                target.with_suffix(photo.path.suffix).write_bytes(photo.path.read_bytes())
            (folder / "labels" / split / f"{index}.txt").write_text(yolo.text(photo))
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {dataset.names}\n")
    return folder / "data.yaml"
