import pytest
import timm
import torch
from references import disturb
from safetensors.torch import load_file
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

from slp_yolo.engine.imagenet import load_imagenet
from slp_yolo.engine.model import SLPModel
from slp_yolo.engine.transfer import transfer


def same(a, b):
    return all(torch.equal(x, y) for x, y in zip(a.state_dict().values(), b.state_dict().values(), strict=True))


def test_yolov8n_fills_the_layers_that_moved_by_one(caplog):
    source = disturb(DetectionModel("yolov8n.yaml", nc=2, verbose=False))
    target = SLPModel("yolov8n-chili.yaml", verbose=False)
    untouched = SLPModel("yolov8n-chili.yaml", verbose=False).model[13].cv1.bn
    filled = transfer(source, target)
    assert all(same(source.model[i - 1], target.model[i]) for i in (10, 17, 20))
    assert all(same(source.model[i - 1].cv2, target.model[i].cv2) for i in (13, 16, 19, 22))
    assert same(source.model[21].m[0].cv1, target.model[22].m[0].cv1)
    assert all(same(source.model[22].cv2[1][k], target.model[23].cv2[1][k]) for k in (0, 2))
    assert same(untouched, target.model[13].cv1.bn)  # its convolution reads more channels here
    share = sum(target.get_parameter(name).numel() for name in filled) / 2_137_942
    assert 0.5 < share < 0.7
    assert f"filled {share:.1%}" in caplog.text


def test_a_fused_checkpoint_gives_the_same_function():
    source, target = (SLPModel("slpnet.yaml", verbose=False) for _ in range(2))
    target.load(disturb(source).fuse(verbose=False))
    x = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(target.eval()(x)[0], source(x)[0], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["slpnet.yaml", "slpnet-edge.yaml", "yolov8n-chili.yaml"])
def test_another_class_list_keeps_boxes_and_the_classes_in_common(name):
    source, target = disturb(SLPModel(name, nc=2, verbose=False)), SLPModel(name, nc=3, verbose=False)
    source.names, target.names = {0: "green", 1: "red"}, {0: "Red", 1: "yellow", 2: "green"}
    target.load(source)
    x = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(target.eval()(x)[0][:, [0, 1, 2, 3, 6, 4]], source(x)[0])


def test_pretrained_reaches_our_model_from_the_coco_peer(shared, scenes, caplog):
    peer = YOLO("yolov5n.yaml")
    peer.model.load_state_dict(load_file(shared / "weights/yolov5n-coco-body.safetensors"), strict=False)
    peer.save("peer.pt")
    yolo = YOLO("yolov8n-chili.yaml")
    settings = {"imgsz": 64, "epochs": 1, "plots": False, "threads": 1, "batch": 4, "freeze": [10, 17, 20]}
    yolo.train(data=str(scenes), pretrained="peer.pt", **settings)
    saved = YOLO("peer.pt").model.model
    assert all(same(saved[i], yolo.model.model[j]) for i, j in ((9, 10), (18, 17), (21, 20)))
    assert "Pretrained weights filled" in caplog.text


def test_the_edge_backbone_with_published_weights_reproduces_timms(monkeypatch):
    published = disturb(timm.create_model("mobilenetv4_conv_small", features_only=True).double())
    published.pretrained_cfg = {"mean": (0.3, 0.4, 0.5), "std": (0.2, 0.25, 0.3)}
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: published)
    model = SLPModel("slpnet-edge.yaml", verbose=False).double().eval()
    assert load_imagenet(model)
    x, (mean, std) = (
        torch.rand(1, 3, 64, 96).double(),
        torch.tensor([*published.pretrained_cfg.values()])[..., None, None],
    )
    stem = published.bn1(published.conv_stem((x - mean) / std)).relu()
    torch.testing.assert_close(
        model.model[0](x)[..., 1:, 1:], stem[..., 1:, 1:], rtol=1e-5, atol=1e-5
    )  # off the padding
    torch.testing.assert_close(model.model[1:13](stem), published.blocks[:4](stem))


def test_without_a_network_the_edge_backbone_starts_from_random(caplog):
    assert not load_imagenet(SLPModel("slpnet-edge.yaml", verbose=False))
    assert "starts from random" in caplog.text
