"""`yolo val`'s added scores and `slp-yolo report`, on a model that has really been trained."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from lxml import html
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tiny import MODEL, NAMES, command, write_tiny
from ultralytics import RTDETR, YOLO

from slp_yolo.analysis.detector import Detector
from slp_yolo.analysis.report.measure import model_names
from slp_yolo.data.load import load_dataset
from slp_yolo.data.write import write_dataset


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The data, whose val photos are not square, and the checkpoint."""
    folder = tmp_path_factory.mktemp("trained")
    data = write_tiny(folder, train=32)
    for file in (data.parent / "images/val").iterdir():
        Image.open(file).resize((150, 110)).save(file)
        file.write_bytes(file.read_bytes() + b"as phones write it")
    args = {"imgsz": 64, "batch": 8, "epochs": 30, "mosaic": 0.0, "scale": 0.1, "val": False, "plots": False}
    YOLO(folder / "tiny.yaml").train(data=data, project=folder, name="ours", threads=1, **args)
    return data, folder / "ours/weights/best.pt"


def stock_model(head, arguments, file):
    """A tiny untrained detector with none of our blocks."""
    Path("stock.yaml").write_text(yaml.safe_dump(yaml.safe_load(MODEL) | {"head": [[[2], 1, head, arguments]]}))
    model = (YOLO if head == "Detect" else RTDETR)("stock.yaml")
    model.model.names = dict(enumerate(reversed(NAMES)))
    model.save(file)
    return file


def rows(folder, name):
    return list(csv.DictReader(Path(folder, "tables", f"{name}.csv").read_text("utf-8-sig").splitlines()))


def test_val_returns_what_pycocotools_makes_of_its_predictions(trained, monkeypatch):
    data, model = trained
    monkeypatch.setattr("slp_yolo.engine.validator.Validator.eval_json", lambda _self, stats: stats)
    # The file's five decimals could tie this weak model's scores, and so reorder its detections.
    monkeypatch.setattr("ultralytics.models.yolo.detect.val.round", lambda value, _digits: value, raising=False)
    metrics = YOLO(model).val(data=data, save_json=True, plots=False, threads=1)
    write_dataset(load_dataset(data, ["val"]), Path("coco"), "coco")
    truth = COCO("coco/annotations/instances_val.json")
    for box in (annotation["bbox"] for annotation in truth.anns.values()):  # we score against edges at 0.01 px
        x1, y1, x2, y2 = (round(edge, 2) for edge in (*box[:2], box[0] + box[2], box[1] + box[3]))
        box[:] = x1, y1, x2 - x1, y2 - y1
    ids = {Path(image["file_name"]).name: number for number, image in truth.imgs.items()}
    found = json.loads((metrics.save_dir / "predictions.json").read_text())
    found = [
        row | {"image_id": ids[row["file_name"]], "category_id": sorted(truth.cats)[row["category_id"] - 1]}
        for row in found
    ]
    judge = COCOeval(truth, truth.loadRes(found), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    ours = [metrics.scores[name] for name in ("mAP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large")]
    assert ours[1] > 0.2
    assert ours == pytest.approx([None if value < 0 else value for value in judge.stats[:6]], abs=2e-3)
    assert metrics.bucket_boxes["all"] == sum(metrics.bucket_boxes[f"G{i}"] for i in range(1, 5)) == len(truth.anns)
    precision, recall = metrics.box.mp, metrics.box.mr
    assert metrics.scores["F0.5"] == pytest.approx(1.25 / (0.25 / recall + 1 / precision))


def test_test_photos_never_choose_the_confidence(trained):
    data, model = trained
    other = data.with_name("with-test.yaml")
    other.write_text(data.read_text() + "test: images/train\n")
    yolo = YOLO(model)
    assert yolo.val(data=other, split="test", plots=False, threads=1).scores["conf_tuned"] == yolo.model.f05_conf


def test_a_report_on_our_model_and_stock_ones(trained):
    data, model = trained
    second = Path(shutil.copytree(data.parent, "second"), "data.yaml")
    second.write_text("val: images/val\nnames: [x, y]\n")
    photos = {file: file.read_bytes() for file in data.parent.rglob("*") if file.is_file()}
    stock = [
        stock_model("Detect", ["nc"], "_a&b.pt"),
        stock_model("RTDETRDecoder", ["nc", 32, 20, 2, 2, 1, 32], "detr.pt"),
    ]
    code, output = command("report", model, *stock, "--data", data, "--second", second, "--imgsz", 64, "--threads", 1)
    assert code == 0, output
    assert {file: file.read_bytes() for file in data.parent.rglob("*") if file.is_file()} == photos

    expected = YOLO(model).val(data=data, plots=False, threads=1).scores
    ours, *others = rows("runs/report", "accuracy")
    assert [row["Model"] for row in others] == stock
    assert float(ours["From"]) < float(ours["mAP"]) == round(100 * expected["mAP"], 1) < float(ours["To"])
    assert [row["Verdict"] for row in rows("runs/report", "gaps")][:2] == ["worse", "worse"]
    assert [row["Class"] for row in rows("runs/report", "classes")] == ["<b>&_%"] * 3 + ["'=1+1"] * 3
    hidden = rows("runs/report", "occlusion")[0]
    assert float(hidden["20% hidden"]) < float(hidden["0% hidden"]) == float(ours["mAP"])
    assert int(rows("runs/report", "cost")[0]["Parameters"]) == sum(
        p.numel() for p in YOLO(model).model.fuse().parameters()
    )
    assert "ignoring classes" in Path("runs/report/tables/second.md").read_text()
    names = {file.stem for file in Path("runs/report/tables").iterdir()}
    assert len(list(Path("runs/report/tables").iterdir())) == 3 * len(names)

    page = html.parse("runs/report/report.html").getroot()
    assert not page.xpath("//b | //script | //link")
    assert all(link.startswith(("data:", "#")) for link in page.xpath("//@src | //@href"))
    assert set(NAMES) < set(page.xpath("//td/text()"))
    captions = " ".join(page.xpath("//figcaption/text() | //h3/text()"))
    for part in ("ours: MSLSAM gate", "ours: Grad-CAM", "detr.pt: Grad-CAM", "mAP on val", "Detection loss on train"):
        assert part in captions


def test_rt_detrs_boxes_land_where_ultralytics_predicts_them(trained):
    detector = Detector(Path(stock_model("RTDETRDecoder", ["nc", 32, 20, 2, 2, 1, 32], "detr.pt")), 64, threads=1)
    answer = torch.tensor([0.3, 0.6, 0.2, 0.4, 0.9, 1]).expand(16, 1, 6)
    detector.yolo.model.model[-1].register_forward_hook(lambda _m, x, _y: answer[: len(x[0][0])])
    scene = detector.score(trained[0], "val").scenes[0]
    expected = detector.yolo.predict(scene.photo.path, imgsz=64)[0].boxes.data
    np.testing.assert_allclose(scene.found, expected, atol=1e-3)


def test_bad_input_gets_a_message_and_nothing_is_overwritten(trained):
    data, model = trained
    Path("broken.pt").write_bytes(model.read_bytes()[:999])
    Path("taken").mkdir()
    Path("taken/mine.txt").write_text("mine")
    Path("other.yaml").write_text(yaml.safe_dump({"val": str(data.parent / "images/val"), "names": ["x", "y"]}))
    for arguments, message in (
        (["absent.pt", "--data", data], "absent.pt: there is no such model"),
        (["broken.pt", "--data", data], "broken.pt: it cannot be loaded"),
        ([data, "--data", data], "data.yaml: it cannot be loaded"),
        ([model, "--data", "other.yaml"], "class_map"),
        ([model, "--data", data, "--split", "test"], "no test split"),
        ([model, "--data", data, "--out", "taken"], "it already exists"),
    ):
        code, output = command("report", *arguments)
        assert (code, message in output) == (1, True), output
    assert [file.name for file in Path("taken").iterdir()] == ["mine.txt"]
    assert not Path("runs/report").exists()


def test_scoring_on_the_training_photos_is_called_out(trained):
    data, model = trained
    same = data.with_name("same.yaml")
    same.write_text(data.read_text().replace("images/train", "images/val"))
    assert "hold a twin of 6 of the 6 val photos" in command("report", model, "--data", same, "--threads", 1)[1]


def test_models_are_named_after_their_runs():
    paths = ["a/train/weights/best.pt", "b/train/weights/best.pt", "c/weights/last.pt", "peer.onnx"]
    assert model_names(list(map(Path, paths))) == ["train (1)", "train (2)", "c/last.pt", "peer.onnx"]
