"""Training speed and anonymous memory on a small set and on a large one, made of links to the same photos.

Linux only. Each link has its own entry in the store. The leak search is skipped, as every photo has many twins here.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from common import print_table, scratch_copy
from ultralytics import YOLO

from slp_yolo.data.load import load_dataset
from slp_yolo.engine import setup

WARM_UP = 4


def train(data: Path, options: argparse.Namespace) -> tuple[float, float, float]:
    """Seconds until the first step, photos a second, and peak anonymous GB."""
    setup.drop_leaks = lambda dataset: dataset
    ticks, memory, start = [], [], time.perf_counter()

    def watch(_trainer: Any) -> None:
        if len(ticks) == 1:
            os.sync()  # so that writing the new store out is not timed as training
        ticks.append(time.perf_counter())
        status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
        memory.append(int(status["RssAnon"].split()[0]) / 1e6)
        if len(ticks) > WARM_UP + options.steps:
            raise KeyboardInterrupt

    model = YOLO("yolov8n.yaml")
    model.add_callback("on_train_batch_start", watch)
    with suppress(KeyboardInterrupt):
        model.train(data=data, slp=True, imgsz=640, batch=16, plots=False, device=options.device, project=data.parent)
    return ticks[0] - start, 16 * options.steps / (ticks[-1] - ticks[WARM_UP]), max(memory)


def measure(options: argparse.Namespace, folder: Path) -> Iterator[list[object]]:
    os.environ["SLP_YOLO_CACHE"] = str(folder / "cache")
    data = scratch_copy(load_dataset(options.data), folder / "data")
    photos = sorted((data.parent / "images/train").iterdir())
    for count in (len(photos), options.photos):
        for index in range(len(photos), count):
            photo, labels = photos[index % len(photos)], data.parent / "labels/train"
            os.link(photo, photo.with_stem(str(index)))
            os.link(labels / f"{photo.stem}.txt", labels / f"{index}.txt")
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            yield [count, *(f"{value:.1f}" for value in fresh.submit(train, data, options).result())]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="chili-field.yaml")
    parser.add_argument("--photos", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=25)
    parser.add_argument("--device", default="cpu")
    with tempfile.TemporaryDirectory() as scratch:
        header = ["Photos", "Seconds to the first step", "Photos a second", "Anonymous memory, GB"]
        print_table(header, measure(parser.parse_args(), Path(scratch)))
