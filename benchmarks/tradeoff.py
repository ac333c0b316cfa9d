"""Plots accuracy against latency. Give each point as `label=checkpoint@size`; points of one label are joined."""

import argparse
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

from accuracy import coco_scores, detections
from common import print_table
from infer import checkpoints, interleaved, runners
from matplotlib.figure import Figure
from ultralytics import YOLO

from slp_yolo.data.load import load_dataset
from slp_yolo.data.photos import read_photo
from slp_yolo.paths import packaged

Point = tuple[str, str, int]  # label, checkpoint, size


def point(text: str) -> Point:
    label, _, rest = text.partition("=")
    file, _, size = rest.rpartition("@")
    return label, file, int(size)


def latencies(points: list[Point], photo: object, runtime: str, folder: Path) -> dict[Point, float]:
    calls = {}
    for index, (label, file, size) in enumerate(points):
        copy = shutil.copy(packaged(file) or file, folder / f"{index}.pt")  # OpenVINO keeps reading its files
        exported = YOLO(copy).export(format=runtime, imgsz=size)
        calls[label, file, size] = runners(exported, [photo])[0]
    return interleaved(calls, 1.0)


def draw(lines: dict[str, list[tuple[float, float, int]]], marks: dict[str, float], out: Path) -> None:
    figure = Figure((7.5, 4.4), layout="constrained")
    axes = figure.subplots()
    for label, values in lines.items():
        ms, scores, _ = zip(*values, strict=True)
        (line,) = axes.plot(ms, scores, "o-", label=label)
        for x, y, size in values:
            axes.annotate(f"{size} px", (x, y), (5, -11), textcoords="offset points", size=8, color=line.get_color())
    for label, ms in marks.items():
        axes.axvline(ms, color="grey", linestyle=":", linewidth=1)
        axes.text(
            ms,
            0.45,
            label,
            rotation=90,
            ha="right",
            va="center",
            size=8,
            color="grey",
            transform=axes.get_xaxis_transform(),
        )
    axes.set(xlabel="Milliseconds in ONNX Runtime: network only, FP32, batch 1", ylabel="mAP on val + test")
    axes.margins(0.1)
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left", fontsize=8, framealpha=1)
    figure.savefig(out, metadata={"Date": None} if out.suffix == ".svg" else None)


def main(options: argparse.Namespace, folder: Path) -> None:
    splits = load_dataset(options.data, ["val", "test"]).splits
    photo = read_photo(splits["val"][0].path)[..., ::-1].copy()
    largest, untrained = max(size for *_, size in options.points), checkpoints([], folder)
    peers = [(f"{name} at {largest} px, not trained", str(file), largest) for name, file in untrained.items()]
    onnx, openvino = (latencies([*options.points, *peers], photo, kind, folder) for kind in ("onnx", "openvino"))
    lines, rows = defaultdict(list), []
    for key in [*options.points, *peers]:
        label, file, size = key
        scores = [""] * 4
        if key not in peers:
            found = detections(file, options.data, folder, imgsz=size)
            scores = coco_scores(splits["val"] + splits["test"], found)
            scores += [coco_scores(splits[split], found)[0] for split in ("val", "test")]
            lines[label].append((onnx[key], float(scores[0]), size))
        rows.append([label, size, *scores, f"{onnx[key]:.1f}", f"{openvino[key]:.1f}"])
    print_table(["Model", "Size", "mAP", "AP50", "mAP, val", "mAP, test", "ONNX Runtime", "OpenVINO"], rows)
    for out in options.out:
        draw(lines, {key[0]: onnx[key] for key in peers}, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("points", nargs="+", type=point)
    parser.add_argument("--data", default="chili-field.yaml")
    parser.add_argument("--out", nargs="+", type=Path, default=[Path("docs/tradeoff.svg")])
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
