"""Times whole `yolo train` commands, ours beside stock YOLOv8n's, and scores each result on val.

CPU: python benchmarks/train.py --imgsz 320 --epochs 30
GPU: python benchmarks/train.py --imgsz 640 --epochs 100 --device 0
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from common import print_table, scratch_copy
from ultralytics import YOLO

from slp_yolo.data.leaks import drop_leaks
from slp_yolo.data.load import load_dataset
from slp_yolo.engine.cpu import usable_cores

RUNS = {
    "stock": "model=yolov8n.yaml",
    "stock-ram": "model=yolov8n.yaml cache=ram",
    "stock-compile": "model=yolov8n.yaml cache=ram compile=True",
    "stock-threads": "model=yolov8n.yaml cache=ram",  # on every core, which no argument can ask for
    "yolov8n": "model=yolov8n.yaml slp=True",
    "yolov8n-chili": "model=yolov8n-chili.yaml",
    "slpnet": "model=slpnet.yaml",
    "slpnet-edge": "model=slpnet-edge.yaml",
}
# The `yolo` command; the import is for installs that skip .pth files.
YOLO_COMMAND = "import slp_yolo; from ultralytics.cfg import entrypoint; entrypoint()"
ALL_CORES = f"import ultralytics.utils.torch_utils as t; t.NUM_THREADS = {usable_cores()}; "


def measure(options: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    big = options.megapixels and round((options.megapixels * 1e6 * 4 / 3) ** 0.5)
    data = scratch_copy(drop_leaks(load_dataset(options.data)), folder / "data", big, options.every)
    shared = f"imgsz={options.imgsz} epochs={options.epochs} batch=16 device={options.device}".split()
    isa = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"} if options.avx2 else {}
    seconds: dict[str, float] = {}
    for name in options.runs:
        ours = not name.startswith("stock")
        arguments = [*RUNS[name].split(), *shared, *(["graph=True"] if ours and options.device != "cpu" else [])]
        arguments += [f"model={options.start}"] if options.start else ["pretrained=False"]
        arguments += options.ours.split() if ours else []
        code = (ALL_CORES if name == "stock-threads" else "") + YOLO_COMMAND
        command = [sys.executable, "-c", code, "train", *arguments, f"data={data}", f"project={folder}", f"name={name}"]
        # An empty cache each time, so that checking and decoding the photos is timed too.
        environment = os.environ | isa | {"SLP_YOLO_CACHE": str(folder / f"cache-{name}")}
        start = time.perf_counter()
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
        seconds[name] = time.perf_counter() - start
        scores = YOLO(folder / name / "weights/last.pt").val(
            data=data, slp=True, device=options.device, plots=False, project=folder
        )
        best = [seconds[run] for run in ("stock", "stock-ram", "stock-compile") if run in seconds]
        peers = (seconds.get("stock"), min(best, default=None), seconds.get("stock-threads"))
        ratios = [f"{peer / seconds[name]:.2f}x" if ours and peer else "" for peer in peers]
        yield [name, f"{seconds[name]:.0f}", f"{100 * scores.box.map:.1f}", *ratios]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", default="chili-field.yaml")
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS), help="give the stock ones first")
    parser.add_argument("--start", help="a checkpoint that every run fine-tunes, in place of its YAML")
    parser.add_argument("--ours", default="", help="further arguments for the runs on our engine, in one string")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2, as on a CPU without bfloat16")
    parser.add_argument("--megapixels", type=float, help="enlarge the photos to this size first")
    parser.add_argument("--every", type=int, default=1, help="use every n-th photo")
    with tempfile.TemporaryDirectory() as scratch:
        header = ["Run", "Seconds", "val mAP", "Against defaults", "Against best", "Against stock on every core"]
        print_table(header, measure(parser.parse_args(), Path(scratch)))
