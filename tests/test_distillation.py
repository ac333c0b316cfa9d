import csv
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from references import disturb, random_targets
from sklearn.decomposition import PCA
from test_training import KilledError, kill_at, train, weights
from ultralytics import RTDETR, YOLO

from slp_yolo.data.batches import TrainBatches
from slp_yolo.data.dataset import Photo
from slp_yolo.data.load import load_dataset
from slp_yolo.data.store import PhotoStore
from slp_yolo.engine import foundation
from slp_yolo.engine.recipe import with_recipe
from slp_yolo.engine.teachers import load_teacher
from slp_yolo.losses.distillation import Distillation

CPU = torch.device("cpu")
TINY = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 8, 80, 8], "depths": [1] * 4, "layer_type": "basic"}


def hub_model(kind):
    """A folder as the hub would give it, with a small untrained model."""
    if kind == "dinov2":
        model = transformers.Dinov2Model(transformers.Dinov2Config(**TINY))
    elif kind == "vit":
        model = transformers.ViTModel(transformers.ViTConfig(**TINY, intermediate_size=24))
    elif kind == "convnext":
        model = transformers.ConvNextModel(transformers.ConvNextConfig(hidden_sizes=[16] * 4, depths=[1] * 4))
    elif kind == "swin":
        model = transformers.SwinModel(transformers.SwinConfig(embed_dim=8, depths=[1], num_heads=[1]))
    elif kind == "resnet":
        model = transformers.ResNetModel(transformers.ResNetConfig(**RESNET))
    else:
        backbone = transformers.ResNetConfig(**RESNET, out_indices=[1, 2, 3, 4])
        sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "d_model": 32}
        model = transformers.DetrModel(transformers.DetrConfig(backbone_config=backbone, **sizes))
    model.save_pretrained(kind)
    transformers.ViTImageProcessor().save_pretrained(kind)
    return kind


def detector(name):
    model = (RTDETR if "detr" in name else YOLO)(f"{name}.yaml")
    disturb(model.model)
    model.save("teacher.pt")
    return "teacher.pt"


def losses(folder):
    return [float(row["train/dis_loss"]) for row in csv.DictReader((folder / "results.csv").read_text().splitlines())]


@given(st.integers(0, 999), st.integers(0, 6))
def test_the_loss_equals_a_plain_loop(seed, count):
    torch.manual_seed(seed)
    targets = random_targets(seed, count=count, size=(32, 48), views=1, nc=2)
    answer, lesson = torch.randn(2, 2, 5, 4, 6)
    lesson[0, :, 0] = 0
    errors = {True: [], False: []}
    for b, y, x in np.ndindex(2, 4, 6):
        boxes = targets.boxes[targets.valid & (targets.image == b)] / 8
        if lesson[b, :, y, x].any():
            on_fruit = any(x1 < x + 1 and x < x2 and y1 < y + 1 and y < y2 for x1, y1, x2, y2 in boxes.tolist())
            errors[on_fruit].append(1 - float(torch.cosine_similarity(answer[b, :, y, x], lesson[b, :, y, x], 0)))
    expected = np.mean([np.mean(values or [0]) for values in errors.values()])
    assert float(Distillation([(5, 8)], [(5, 8)])([[answer]], [lesson], targets, 32)) == pytest.approx(expected, 1e-4)


def test_each_level_is_read_from_maps_that_are_no_finer():
    student, teacher = [(4, 8), (4, 16), (4, 32)], [(6, 4), (6, 16), (6, 64)]
    assert Distillation(student, teacher).reads == [[0, 1, 2], [1, 2], [2]]


@pytest.mark.parametrize(
    ("student", "teacher"),
    [
        ("slpnet-edge", "yolov8n-p6"),
        ("slpnet-edge", "yolo26n-p2"),
        ("slpnet", "slpnet-edge"),
        ("yolo26n", "slpnet"),
        ("slpnet-edge", "yolov8n-rtdetr"),
    ],
)
def test_any_detector_teaches_whatever_its_levels_and_head(scenes, student, teacher):
    given = {"slp": True, "imgsz": 96, "epochs": 3, "val": False}
    run = train(scenes, f"{student}.yaml", distill_model=detector(teacher), dis=60, **given)
    first, *_, last = losses(run.trainer.save_dir)
    assert 0 < last < first < 120
    assert weights(run.trainer.last).keys() == YOLO(f"{student}.yaml").model.state_dict().keys()


@pytest.mark.parametrize("kind", ["dinov2", "vit", "resnet", "convnext", "detr"])
def test_a_hub_model_is_asked_once_for_each_photo(scenes, kind, monkeypatch):
    photos = load_dataset(scenes).split("train")[:2]
    first = foundation.photo_features(hub_model(kind), photos, CPU, torch.float32)
    assert [tuple(x.shape) for x in first] == [(32, 32, 64)] * 2
    assert first[0].std((0, 1))[:8].min() > 0
    with monkeypatch.context() as patch:
        patch.setattr(foundation, "_backbone", None)
        assert all(map(torch.equal, first, foundation.photo_features(kind, photos, CPU, torch.float32)))
    assert not torch.equal(first[0], foundation.photo_features(hub_model(kind), photos, CPU, torch.float32)[0])


def test_without_fruit_the_directions_are_plain_pca():
    cells = torch.randn(10, 20, 70, generator=torch.Generator().manual_seed(0)) * torch.linspace(9, 1, 70) + 3
    mean, projection = foundation.main_directions([cells], [Photo(Path(), 9, 9, np.empty((0, 4)), np.empty(0))])
    reference = PCA(3).fit(cells.flatten(0, 1))
    np.testing.assert_allclose(mean, reference.mean_, atol=1e-4)
    np.testing.assert_allclose(abs(reference.components_ @ projection[:, :3].numpy()), np.eye(3), atol=1e-3)


def test_lessons_follow_the_pixels(scenes, monkeypatch):
    """With the photos' own colours as features, a lesson is a small copy of its picture."""
    store = PhotoStore(load_dataset(scenes).split("train"), 96)
    maps = [torch.nn.functional.pad(store[i].float(), (0, 61)) for i in range(len(store))]
    monkeypatch.setattr("slp_yolo.engine.teachers.photo_features", lambda *_: maps)
    args = SimpleNamespace(**with_recipe({"batch": 8, "turn": 0.5, "hsv_h": 0, "hsv_s": 0, "hsv_v": 0}, {}, 8))
    images, _, plan = next(TrainBatches(store, args, 32, CPU).epoch(0))
    (lesson,) = load_teacher("colours", store, CPU, torch.float32).lessons(images, plan)
    centres = 255 * (images[..., 3::8, 3::8] + images[..., 4::8, 4::8]) / 2
    known = lesson.any(1)
    assert (lesson[:, :3] - centres).abs().amax(1)[known].median() < 10
    assert (centres - 114).abs().amax(1)[~known].median() < 0.1


def test_a_distilling_run_resumes_to_the_same_weights(scenes):
    given = {"distill_model": hub_model("dinov2"), "epochs": 2, "turn": 0.5, "occlude": 0.5, "close_mosaic": 0}
    whole = train(scenes, "slpnet-edge.yaml", **given)
    with pytest.raises(KilledError):
        train(scenes, "slpnet-edge.yaml", {"on_train_batch_end": kill_at(1)}, name="killed", **given)
    YOLO("killed/weights/last.pt").train(resume=True)
    torch.testing.assert_close(weights("killed/weights/last.pt"), weights(whole.trainer.last), rtol=0, atol=0)


def test_what_cannot_teach_is_named(scenes, monkeypatch):
    Path("empty").mkdir()
    for teacher, message in (("empty", "neither a .pt file nor"), (detector("yolov8n-cls"), "is no detector")):
        with pytest.raises(ValueError, match=message):
            train(scenes, distill_model=teacher)
    with pytest.raises(ValueError, match="swin is no ViT, DETR or convolutional"):
        train(scenes, distill_model=hub_model("swin"))
    with pytest.raises(ValueError, match="dis=2 would do nothing"):
        train(scenes, dis=2)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match="`hub` extra"):
        train(scenes, distill_model="empty")
