"""Times exports of our models beside YOLOv8n and YOLO26n, interleaved in one run, on every core.

Give trained checkpoints, as NMS takes longer the more a model finds. The stock peers are untrained unless given, so
their NMS has nothing to do. With `--device 0` it times `predict` on the GPU instead.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import print_table
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

from slp_yolo.data.load import load_dataset
from slp_yolo.data.photos import read_photo
from slp_yolo.engine.runtime import hold_to_float32
from slp_yolo.paths import packaged


def interleaved(calls: dict[Any, Callable[[], object]], seconds: float) -> dict[Any, float]:
    """Median milliseconds. Each turn starts with an untimed call, while the last runtime's threads stop spinning."""
    times: dict[Any, list[float]] = {name: [] for name in calls}
    for _ in range(5):
        for name, call in calls.items():
            time.sleep(0.03)
            call()
            turn_ends = time.perf_counter() + seconds / 5
            while (start := time.perf_counter()) < turn_ends:
                call()
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(values) for name, values in times.items()}


def checkpoints(given: list[str], folder: Path) -> dict[str, Path]:
    """By the name of their YAML, with untrained two-class peers added."""
    found = {Path(YOLO(file).model.yaml["yaml_file"]).stem: file for file in given}
    for name in ("yolov8n", "yolo26n"):
        if name not in found:
            peer = YOLO(f"{name}.yaml")
            peer.model = DetectionModel(f"{name}.yaml", nc=2, verbose=False)
            peer.save(folder / f"{name}.pt")
    for name, file in found.items():
        shutil.copy(packaged(file) or file, folder / f"{name}.pt")
    return {name: folder / f"{name}.pt" for name in dict.fromkeys(("yolov8n", "yolo26n", *found))}


def runners(file: str, photos: list[np.ndarray]) -> tuple[Callable[[], object], Callable[[], object]]:
    """The network alone, and `predict` from decoded photos to boxes."""
    predict = partial(YOLO(file, task="detect").predict, photos, verbose=False)
    predict()
    predictor = predict.func.__self__.predictor
    hold_to_float32(predictor.model, file)  # for the stock peers too
    return partial(predictor.model.backend.forward, predictor.preprocess(photos)), predict


def on_cpu(options: argparse.Namespace, models: dict[str, Path], photo: np.ndarray) -> Iterator[list[object]]:
    for imgsz, batch in (map(int, setting.split("x")) for setting in options.settings):
        variants = [(name, None) for name in models]
        if (imgsz, batch) == (640, 1):
            variants += [(name, 8) for name in list(models)[2:]]
        for runtime in options.runtimes:
            calls = {}
            for name, bits in variants:
                calibration = {"data": options.data, "fraction": 32} if bits else {}
                file = YOLO(models[name]).export(format=runtime, imgsz=imgsz, batch=batch, quantize=bits, **calibration)
                calls[name, bits, "network"], calls[name, bits, "whole"] = runners(file, [photo] * batch)
            ms = interleaved(calls, options.seconds)
            for name, bits in variants:
                network, whole = ms[name, bits, "network"], ms[name, bits, "whole"]
                peers = [ms[peer, None, "network"] for peer in ("yolov8n", "yolo26n", name)]
                row = [imgsz, batch, runtime, name + " INT8" * bool(bits), f"{network:.1f}", f"{whole:.1f}"]
                yield [*row, *(f"{peer / network:.2f}x" for peer in peers)]


def on_gpu(options: argparse.Namespace, models: dict[str, Path], photo: np.ndarray) -> Iterator[list[object]]:
    for imgsz, batch in (map(int, setting.split("x")) for setting in options.settings):
        settings = {"imgsz": imgsz, "device": options.device, "verbose": False}
        calls = {name: partial(YOLO(file).predict, [photo] * batch, **settings) for name, file in models.items()}
        for name in list(models)[2:]:
            calls[f"{name} graph=True"] = partial(YOLO(models[name]).predict, [photo] * batch, graph=True, **settings)
        ms = interleaved(calls, options.seconds)
        for name, whole in ms.items():
            ratios = (f"{ms[peer] / whole:.2f}x" for peer in ("yolov8n", "yolo26n"))
            yield [imgsz, batch, "PyTorch", name, "", f"{whole:.1f}", *ratios, ""]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument("--data", default="chili-field.yaml")
    parser.add_argument("--settings", nargs="+", default=["640x1", "320x1", "1280x1", "640x16"], help="size x batch")
    parser.add_argument("--runtimes", nargs="+", default=["onnx", "openvino"])
    parser.add_argument("--seconds", type=float, default=1.0, help="of timing for each figure")
    parser.add_argument("--device", default="cpu")
    chosen = parser.parse_args()
    bgr = read_photo(load_dataset(chosen.data, ["val"]).split("val")[0].path)[..., ::-1].copy()
    with tempfile.TemporaryDirectory() as scratch:
        header = ["Size", "Batch", "Runtime", "Model", "Network ms", "End to end ms", "Against YOLOv8n"]
        rows = (on_cpu if chosen.device == "cpu" else on_gpu)(
            chosen, checkpoints(chosen.checkpoints, Path(scratch)), bgr
        )
        print_table([*header, "Against YOLO26n", "Against own FP32"], rows)
