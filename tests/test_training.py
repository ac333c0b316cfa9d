import csv
import hashlib
import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from ultralytics import YOLO
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils import DEFAULT_CFG_DICT, YAML

from slp_yolo.data.scenes import write_scenes
from slp_yolo.engine import checkpoint
from slp_yolo.engine.recipe import HONOURED, refuse_unsupported, with_recipe
from slp_yolo.paths import packaged

QUICK = {"imgsz": 64, "epochs": 1, "batch": 4, "plots": False, "threads": 1, "amp": False, "pretrained": False}


def train(data, model="yolov8n-chili.yaml", callbacks=(), **given):
    yolo = YOLO(model)
    for event, callback in dict(callbacks).items():
        yolo.add_callback(event, callback)
    yolo.train(data=str(data), project=str(Path.cwd()), **QUICK | given)
    return yolo


def rows(folder):
    return list(csv.DictReader((Path(folder) / "results.csv").read_text().splitlines()))


def weights(path):
    return torch.load(path, weights_only=False)["model"].state_dict()


class KilledError(Exception):
    pass


def kill_at(epoch):
    def callback(trainer):
        if trainer.epoch == epoch:
            raise KilledError

    return callback


def test_slpnet_logs_its_losses_and_keeps_nothing_of_training(scenes):
    yolo = train(scenes, "slpnet.yaml", aux=True, loss="nanodet", plots=True)
    folder = yolo.trainer.save_dir
    (row,) = rows(folder)
    assert all(0 < float(row[f"train/{name}_loss"]) < 100 for name in ("box", "cls", "dfl", "aux", "icc"))
    assert {"train/tr_loss", "train/tr_spread", "val/box_loss"} <= row.keys()
    assert "icc_loss" in yolo.trainer.progress_string()
    assert (yolo.trainer.args.icc, yolo.trainer.args.tr) == (0.35, 0.1)
    assert all((folder / name).is_file() for name in ("results.png", "train_batch0.jpg", "val_batch0_pred.jpg"))
    for name in ("best.pt", "last.pt"):
        content = torch.load(folder / "weights" / name, weights_only=False)
        assert sum(p.numel() for p in content["model"].parameters()) == 1_172_892
        assert content["slp_yolo"] == {"format": 1}
        assert (folder / "weights" / name).stat().st_size < 2.8e6


@pytest.mark.parametrize(
    ("event", "epoch"), [("on_train_batch_end", 0), ("on_train_epoch_end", 1), ("on_fit_epoch_end", 1)]
)
def test_a_killed_run_resumes_to_the_very_same_weights(scenes, event, epoch, whole_run):
    with pytest.raises(KilledError):
        train(scenes, "slpnet.yaml", {event: kill_at(epoch)}, name="killed", **whole_run.given)
    with pytest.raises(ValueError, match="keeps its icc"):
        YOLO("killed/weights/last.pt").train(resume=True, icc=0.9)
    resumed = YOLO("killed/weights/last.pt")
    resumed.train(resume=True)
    assert (resumed.trainer.args.icc, resumed.trainer.args.tr) == (0.2, 0.3)
    torch.testing.assert_close(weights("killed/weights/last.pt"), weights(whole_run.last), rtol=0, atol=0)
    assert [row | {"time": 0} for row in rows("killed")] == [row | {"time": 0} for row in rows(whole_run.save_dir)]
    with pytest.raises(ValueError, match="no run to resume"):
        YOLO("killed/weights/last.pt").train(resume=True)


@pytest.fixture(scope="module")
def whole_run(scenes, tmp_path_factory):
    given = {"epochs": 2, "icc": 0.2, "tr": 0.3, "seed": 5, "close_mosaic": 1}
    yolo = YOLO("slpnet.yaml")
    yolo.train(data=str(scenes), project=str(tmp_path_factory.mktemp("whole")), **QUICK | given)
    yolo.trainer.given = given
    return yolo.trainer


def test_a_failed_save_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    path = tmp_path / "last.pt"
    path.write_bytes(b"earlier")

    def half_written(_content, file):
        file.write(b"lat")
        raise OSError("disk full")

    monkeypatch.setattr(torch, "save", half_written)
    writer = checkpoint.Writer(torch.nn.Linear(1, 1))
    writer.save(torch.nn.Linear(1, 1), {"train_args": {}}, {path: None})
    with pytest.raises(OSError, match="disk full"):
        writer.wait()
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("last.pt", b"earlier")]


def test_photos_and_labels_are_never_written(tmp_path):
    data = write_scenes(tmp_path / "set", 4, 2, 96)
    for photo in data.parent.rglob("*.jpg"):
        photo.write_bytes(photo.read_bytes() + b"trailing bytes, as phones write")

    def contents():
        return {p: hashlib.sha256(p.read_bytes()).digest() if p.is_file() else None for p in data.parent.rglob("*")}

    before = contents()
    yolo = train(data)
    yolo.val(plots=False)
    YOLO(yolo.export(format="onnx", quantize=8)).val(data=str(data), plots=False)
    assert contents() == before


@pytest.mark.parametrize("label", ["", "0 0.5 0.5 0.03125 0.625"], ids=["no boxes", "4x60 px"])
def test_one_photo_of_one_class_trains_at_a_non_square_size(tmp_path, label):
    for folder in ("images", "labels"):
        (tmp_path / "set" / folder).mkdir(parents=True)
    Image.fromarray(np.random.default_rng(0).integers(255, size=(96, 128, 3), dtype=np.uint8)).save("set/images/a.jpg")
    Path("set/labels/a.txt").write_text(label)
    YAML.save("set/data.yaml", {"train": "images", "val": "images", "names": ["pepper"]})
    shapes = set()

    def watch(trainer):
        trainer.model.model[0].register_forward_pre_hook(lambda _, inputs: shapes.add(inputs[0].shape))

    yolo = train("set/data.yaml", "slpnet.yaml", {"on_train_start": watch}, imgsz=128, rect=True, batch=2)
    assert shapes == {(4, 3, 96, 128)}
    assert np.isfinite([float(value) for value in rows(yolo.trainer.save_dir)[0].values()]).all()


def test_freeze_fraction_classes_and_single_cls_are_honoured(scenes):
    start = {}

    def remember(trainer):
        start.update({key: value.clone() for key, value in trainer.model.state_dict().items()})

    yolo = train(scenes, callbacks={"on_train_start": remember}, freeze=3, fraction=0.5, classes=[1], single_cls=True)
    changed = {
        key.split(".")[1] for key, value in yolo.trainer.model.state_dict().items() if (value != start[key]).any()
    }
    assert min(map(int, changed)) == 3
    used = yolo.trainer.photos["train"]
    labels = [Path(str(photo.path).replace("images", "labels")).with_suffix(".txt").read_text() for photo in used]
    assert len(used) == 4
    assert [photo.classes.tolist() for photo in used] == [[0] * len(re.findall("(?m)^1 ", text)) for text in labels]
    assert yolo.names == {0: "item"}


def test_the_schedule_warms_up_then_decays_and_time_ends_a_run(scenes):
    rates = []
    watch = {"on_train_batch_end": lambda trainer: rates.append(trainer.optimizer.param_groups[-1]["lr"])}
    train(scenes, callbacks=watch, epochs=3, optimizer="SGD", lr0=0.1, lrf=0.4, warmup_epochs=1, val=False, nbs=8)
    assert rates == pytest.approx([0.045, 0.08, 0.07, 0.06, 0.05, 0.04])
    assert len(rows(train(scenes, epochs=1000, time=1e-9).trainer.save_dir)) == 1


@pytest.mark.parametrize("name", ["yolov5n.yaml", "yolo11n.yaml", "yolo26n.yaml"])
def test_a_stock_model_opts_in_and_stays_a_stock_checkpoint(scenes, name):
    yolo = train(scenes, name, slp=True, nms=False if "26" in name else None)
    assert type(yolo.trainer).__module__ == "slp_yolo.engine.trainer"
    assert type(yolo.model) is DetectionModel
    for file in (yolo.trainer.best, yolo.trainer.last):
        named = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(file.read_bytes()))
        assert named
        assert not [name for name in named if "slp" in name]


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        ("slpnet.yaml", {"icc": "high"}, "icc='high' is not valid"),
        ("slpnet.yaml", {"tr": -1}, "tr=-1 is not valid"),
        ("slpnet.yaml", {"views": 1}, "ICC compares two views"),
        ("slpnet.yaml", {"icc_strides": [4]}, "no level at stride 4"),
        ("slpnet.yaml", {"cutmix": 0.5, "copy_paste": 0.1}, "cutmix=0.5, copy_paste=0.1"),
        ("slpnet.yaml", {"batch": -1}, "AutoBatch"),
        ("slpnet.yaml", {"tile": 640}, "not of train"),
        ("slpnet.yaml", {"freeze": [99]}, r"freeze=\[99\]"),
        ("slpnet.yaml", {"classes": [2]}, r"classes=\[2\]"),
        ("slpnet.yaml", {"rect": True, "mosaic": 1.0}, "mosaic=1.0"),
        ("slpnet.yaml", {"resume": True}, "model=last.pt"),
        ("yolov8n-chili.yaml", {"aux": True}, "GhostPAN"),
        ("yolov8n.yaml", {"icc": 0.35}, "add slp=True"),
        ("slpnet.yaml", {"icc": 0.1, "trainer": DetectionTrainer}, "icc= needs a trainer"),
        ("yolov8n-seg.yaml", {"slp": True}, "detection models only"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(scenes, model, given, message):
    with pytest.raises(ValueError, match=message):
        train(scenes, model, **given)


def test_every_other_stock_argument_is_refused():
    assert HONOURED - DEFAULT_CFG_DICT.keys() == {"save_dir"}
    for name in DEFAULT_CFG_DICT.keys() - HONOURED:
        with pytest.raises(ValueError, match=f"{name}=changed"):
            refuse_unsupported(with_recipe({name: "changed"}, {}, 100))


def test_the_recipe_yields_to_the_user_and_scales_with_the_data():
    assert {k: v for k, v in with_recipe(DEFAULT_CFG_DICT, {}, 600).items() if k in DEFAULT_CFG_DICT} == (
        DEFAULT_CFG_DICT | {"optimizer": "Muon"}
    )
    small, large = with_recipe({}, {}, 600), with_recipe({}, {}, 50_000)
    assert small["warmup_epochs"] * 38 == pytest.approx(large["warmup_epochs"] * 3125, rel=0.01)
    assert small["ema"] < large["ema"] < 1
    assert with_recipe({"optimizer": "SGD"}, {"train": {"lr0": 0.5}}, 600)["lr0"] == 0.01
    assert with_recipe({"flipud": 0.0}, {}, 600)["transpose"] == 0


@pytest.mark.parametrize(("name", "lr0"), [("slpnet", 1e-5), ("yolov8n-chili", 0.01)])
def test_the_papers_recipes_train(scenes, name, lr0):
    args = train(scenes, f"{name}.yaml", cfg=f"{name}-paper.yaml").trainer.args
    assert (args.optimizer, args.lr0, args.momentum, args.weight_decay) == ("SGD", lr0, 0.937, 0.0005)
    assert all(getattr(args, k) == v for k, v in YAML.load(packaged(f"{name}-paper.yaml")).items() if k not in QUICK)


def test_without_a_network_imagenet_is_mentioned_once(scenes, monkeypatch, caplog):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    train(scenes, "slpnet.yaml", pretrained=True)
    assert caplog.text.count("starts from random") == 1
