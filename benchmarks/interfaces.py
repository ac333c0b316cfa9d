"""Times `import`, `val` and `predict` of PyTorch checkpoints as whole commands, beside a stock YOLOv8n checkpoint."""

import argparse
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
from common import print_table, scratch_copy

from slp_yolo.data.load import load_dataset
from slp_yolo.data.photos import read_photo


def seconds(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def measure(options: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    code = f"import sys; sys.path.append({sysconfig.get_path('purelib')!r}); from ultralytics import YOLO"
    pairs = [(seconds(sys.executable, "-S", "-c", code), seconds(sys.executable, "-c", code)) for _ in range(3)]
    without, patched = map(min, zip(*pairs, strict=True))
    yield ["import", f"{without:.2f}", *[f"{patched:.2f}"] * (len(options.checkpoints) - 1)]

    dataset = load_dataset(options.data)
    small, large = scratch_copy(dataset, folder / "small"), scratch_copy(dataset, folder / "large", 4000, every=8)
    writer = cv2.VideoWriter(str(folder / "video.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (1280, 720))
    for photo in dataset.split("val"):
        writer.write(cv2.resize(read_photo(photo.path)[..., ::-1], (1280, 720)))
    writer.release()
    jobs = {
        "val": ("val", f"data={small}"),
        "val, 12 MP": ("val", f"data={large}"),
        "predict, folder": ("predict", f"source={small.parent / 'images/val'}"),
        "predict, 12 MP folder": ("predict", f"source={large.parent / 'images/val'}"),
        "predict, 720p video at 640 px": ("predict", f"source={folder / 'video.mp4'}", "imgsz=640"),
    }
    yolo = Path(sys.executable).with_name("yolo")
    for name, job in jobs.items():
        yield [name, *(f"{seconds(yolo, *job, f'model={f}', f'project={folder}'):.1f}" for f in options.checkpoints)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+", help="the stock one first")
    parser.add_argument("--data", default="chili-field.yaml")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["Seconds", *chosen.checkpoints], measure(chosen, Path(scratch)))
