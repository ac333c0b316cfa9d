"""The demo's model, from training to counting."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from typer.testing import CliRunner
from ultralytics import YOLO

from slp_yolo.cli import app
from slp_yolo.data.load import load_dataset
from slp_yolo.data.photos import read_photo
from slp_yolo.engine import cpu
from slp_yolo.nn.deploy import rewrite_for_export

DATA = "pepper-demo.yaml"


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "usable_cores", lambda: 1)
        yield


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "demo"
    return command("demo", "--out", out), out


@pytest.fixture
def best(demo):
    return shutil.copy(demo[1] / "weights/best.pt", "best.pt")


@pytest.fixture(scope="module")
def photos(demo):
    return load_dataset(DATA, ["val"]).split("val")


def test_the_demo_learns_and_says_that_it_is_synthetic(demo):
    result, out = demo
    assert float(result.output.split("AP50 on synthetic scenes: ")[1][:4]) >= 0.6
    assert len(list((out / "synthetic-predictions").iterdir())) == 8


@pytest.mark.parametrize(
    ("kind", "bits", "gap"), [("onnx", None, 0.001), ("ncnn", None, 0.003), ("onnx", 8, 0.04), ("openvino", 8, 0.04)]
)
def test_an_export_scores_like_its_checkpoint(best, kind, bits, gap):
    file = YOLO(best).export(format=kind, quantize=bits, fraction=32 if bits else 1.0)
    expected, actual = (YOLO(f).val(data=DATA, rect=False, plots=False).box.map for f in (best, file))
    assert expected > 0.3
    assert actual == pytest.approx(expected, abs=gap)


def test_yolo_benchmark_works(best):
    table = YOLO(best).benchmark(data=DATA, format="torchscript")
    assert float(table["metrics/mAP50-95(B)"][0]) > 0.3


def test_no_activation_comes_near_the_limit_of_float16(best, photos):
    class Largest(TorchDispatchMode):
        value = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and result.is_floating_point() and "empty" not in str(function):
                self.value = max(self.value, float(result.abs().max()))
            return result

    model = YOLO(best).model.fuse()
    rewrite_for_export(model)
    scene = torch.from_numpy(read_photo(photos[0].path, 640)).permute(2, 0, 1) / 255
    with Largest() as largest:
        model(torch.stack((scene, scene * 0, scene * 0 + 1, torch.rand_like(scene).round())))
    assert 600 < largest.value < 65504 / 8


def test_predict_and_the_plain_example_use_the_stored_confidence(best, photos):
    model = YOLO(best)
    conf, file = model.model.f05_conf, model.export(format="onnx")
    photo = cv2.imread(str(photos[0].path))[:200]
    cv2.imwrite("photo.png", photo)
    everything = YOLO(file).predict(photo, conf=0.01, agnostic_nms=True)[0].boxes.data
    found = YOLO(file).predict(photo, conf="f0.5", agnostic_nms=True)[0].boxes.data
    assert 0 < len(found) < len(everything)
    torch.testing.assert_close(found, everything[everything[:, 4] > conf])

    example = Path(__file__).parents[1] / "examples/detect_onnx.py"
    code = f"import sys; sys.modules.update(torch=None, ultralytics=None); exec(open({str(example)!r}).read())"
    output = subprocess.run([sys.executable, "-c", code, file, "photo.png"], capture_output=True, text=True, check=True)
    rows = np.array([line.split("\t")[1:] for line in output.stdout.splitlines()], float)
    np.testing.assert_allclose(rows, found[:, [4, 0, 1, 2, 3]], atol=0.06)
    with pytest.raises(ValueError, match="holds no such confidence"):
        YOLO("slpnet.yaml").predict(photo, conf="f0.5")


def test_tiles_find_the_fruit_of_a_large_picture(best, photos):
    for kind in ("images", "labels"):
        Path("large", kind).mkdir(parents=True)
    grid = np.vstack([np.hstack([cv2.imread(str(p.path)) for p in photos[i : i + 5]]) for i in range(0, 20, 5)])
    cv2.imwrite("large/images/a.png", grid)
    boxes = np.vstack([(p.boxes + [i % 5, i // 5] * 2) / [5, 4, 5, 4] for i, p in enumerate(photos[:20])])
    classes = np.concatenate([p.classes for p in photos[:20]])
    np.savetxt(
        "large/labels/a.txt", np.c_[classes, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], "%g"
    )
    Path("large/data.yaml").write_text("train: images\nval: images\nnames: [green pepper, red pepper]")
    model = YOLO(best)
    assert model.val(data="large/data.yaml", plots=False).box.map50 < 0.2
    assert model.val(data="large/data.yaml", plots=False, tile=270).box.map50 > 0.6
    assert len(model.predict(grid, tile=270, conf="f0.5")[0]) == pytest.approx(len(classes), rel=0.25)
    assert len(model.predict(grid, conf="f0.5")[0]) < len(classes) / 4


def test_count_names_unreadable_files_and_counts_the_rest(best, photos):
    Path("field/row 1").mkdir(parents=True)
    for photo, name in zip(photos, ("=1+1.JPG", "row 1/é.jpg", "row 1/b.jpeg"), strict=False):
        shutil.copy(photo.path, f"field/{name}")
    Path("field/cut.jpg").write_bytes(photos[0].path.read_bytes()[:3000])
    Path("field/empty.mp4").touch()
    for out in ("field/first", "field/second"):  # the first run's pictures are not photos to count
        result = command("count", best, "field", "--out", out)
        assert result.exit_code == 1
        assert "Unreadable: cut.jpg" in result.output
        assert "Unreadable: empty.mp4" in result.output
        rows = {row["file"]: row for row in csv.DictReader(Path(out, "counts.csv").read_text("utf-8").splitlines())}
        assert rows.keys() == {"'=1+1.JPG", "cut.jpg", "empty.mp4", "row 1/é.jpg", "row 1/b.jpeg"}
    found = YOLO(best).predict(photos[1].path, conf="f0.5", agnostic_nms=True)[0].boxes.cls
    assert [int(rows["row 1/é.jpg"][name]) for name in ("green pepper", "red pepper")] == found.int().bincount(
        minlength=2
    ).tolist()
    assert rows["cut.jpg"]["total"] == ""
    summary = json.loads(Path(out, "counts.json").read_text())
    assert sum(summary["total"].values()) == sum(int(row["total"] or 0) for row in rows.values()) > 0
    assert len(list(Path(out, "annotated").rglob("*.jpg"))) == 3
    assert command("count", best, "field", "--out", out).exit_code == 2
    assert command("count", "missing.pt", "field").exit_code == 2


def test_a_pan_counts_each_fruit_once(best, photos):
    strip = np.hstack([cv2.imread(str(photo.path)) for photo in photos[:6]])
    writer = cv2.VideoWriter("pan.avi", cv2.VideoWriter.fourcc(*"MJPG"), 30, (256, 256))
    for left in range(0, strip.shape[1] - 255, 16):
        writer.write(strip[:, left : left + 256].copy())
    writer.release()
    assert command("count", best, "pan.avi", "--out", "out").exit_code == 0
    (item,) = json.loads(Path("out/counts.json").read_text())["files"]
    assert sum(item["counts"].values()) == pytest.approx(sum(len(photo.classes) for photo in photos[:6]), rel=0.3)
    assert cv2.VideoCapture("out/annotated/pan.avi.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == item["frames"] == 81
    assert any(frame.boxes.id is not None for frame in YOLO(best).track("pan.avi", stream=True, vid_stride=2))

    Path("cut.avi").write_bytes(Path("pan.avi").read_bytes()[:200_000])
    assert "breaks off" in command("count", best, "cut.avi", "--no-annotate").output
