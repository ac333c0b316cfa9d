"""Scores checkpoints by the COCO protocol on val and test, and their exports on val."""

import argparse
import io
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

from common import print_table
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from ultralytics import YOLO

from slp_yolo.data.dataset import Photo
from slp_yolo.data.load import load_dataset
from slp_yolo.paths import packaged

EXPORTS = ["onnx", "onnx:16", "onnx:8", "openvino", "openvino:16", "openvino:8", "ncnn", "ncnn:16", "torchscript"]


def coco_scores(photos: list[Photo], items: list[dict]) -> list[str]:
    """mAP and AP50 of the detections in a `predictions.json`."""
    ids = {photo.path.name: index for index, photo in enumerate(photos)}
    boxes = [
        {"image_id": index, "category_id": int(kind) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1], "area": 1, "iscrowd": 0}
        for index, photo in enumerate(photos)
        for kind, (x1, y1, x2, y2) in zip(photo.classes, photo.boxes * ([photo.width, photo.height] * 2), strict=True)
    ]
    truth = COCO()
    truth.dataset = {
        "images": [{"id": index} for index in ids.values()],
        "categories": [{"id": kind} for kind in {box["category_id"] for box in boxes}],
        "annotations": [box | {"id": number} for number, box in enumerate(boxes, 1)],
    }
    found = [item | {"image_id": ids[item["file_name"]]} for item in items if item["file_name"] in ids]
    with redirect_stdout(io.StringIO()):
        truth.createIndex()
        scoring = COCOeval(truth, truth.loadRes(found), "bbox")
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return [f"{100 * value:.1f}" for value in scoring.stats[:2]]


def detections(file: str, data: str, folder: Path, **given: int) -> list[dict]:
    """On val and test."""
    settings = {"data": data, "slp": True, "rect": False, "save_json": True, "plots": False, "project": folder}
    saved = (YOLO(file).val(split=split, **settings, **given).save_dir for split in ("val", "test"))
    return [item for run in saved for item in json.loads((run / "predictions.json").read_text())]


def final_scores(options: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    splits = load_dataset(options.data, ["val", "test"]).splits
    for file in options.checkpoints:
        found = detections(file, options.data, folder)
        groups = (splits["val"] + splits["test"], splits["val"], splits["test"])
        yield [file, *(score for photos in groups for score in coco_scores(photos, found))]


def export_scores(options: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    def score(file: str | Path) -> float:
        return 100 * YOLO(file).val(data=options.data, rect=False, plots=False, project=folder).box.map

    for file in options.checkpoints:
        copy = shutil.copy(packaged(file) or file, folder / "model.pt")
        reference = score(copy)
        for kind, _, bits in (name.partition(":") for name in options.exports or EXPORTS):
            exported = score(YOLO(copy).export(format=kind, quantize=int(bits) if bits else None, data=options.data))
            yield [file, kind, bits or "32", f"{reference:.2f}", f"{exported - reference:+.2f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument("--data", default="chili-field.yaml")
    parser.add_argument("--exports", nargs="*", help=f"score exports instead; by default {' '.join(EXPORTS)}")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if chosen.exports is None:
            header = [f"{split} {score}" for split in ("val + test", "val", "test") for score in ("mAP", "AP50")]
            print_table(["Checkpoint", *header], final_scores(chosen, Path(scratch)))
        else:
            header = ["Checkpoint", "Format", "Bits", "PyTorch val mAP", "Export's difference"]
            print_table(header, export_scores(chosen, Path(scratch)))
