import re
from copy import deepcopy
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from references import disturb
from tensorrt_support import objections
from ultralytics import YOLO

from slp_yolo.engine import exporter
from slp_yolo.engine.export_check import ExportMismatchError
from slp_yolo.engine.model import SLPModel
from slp_yolo.nn import ShuffleStage
from slp_yolo.nn.deploy import rewrite_for_export
from slp_yolo.nn.deploy.shuffle import FoldedStage
from slp_yolo.nn.units import LeakyConv

MODELS = ["slpnet", "slpnet-edge", "yolov8n-chili"]


def lively(name):
    """An untrained model whose scores and boxes vary from place to place, as a trained one's do."""
    torch.manual_seed(0)
    model = SLPModel(f"{name}.yaml", nc=2, verbose=False)
    for branch in (*model.model[-1].cv2, *model.model[-1].cv3):
        branch[-1].bias.data.fill_(-1.5)
        branch[-1].weight.data.normal_(std=0.05)
    model.names = {0: "green pepper", 1: "red pepper"}
    return disturb(model)


@pytest.fixture(params=MODELS)
def yolo(request):
    model = YOLO(f"{request.param}.yaml")
    model.model = lively(request.param)
    model.model.f05_conf = 0.4
    model.save("best.pt")
    return YOLO("best.pt")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("ncnn", [False, True])
def test_rewrites_are_exact(name, ncnn):
    model, x = lively(name).double(), torch.rand(2, 3, 96, 160, dtype=torch.float64)
    rewritten = deepcopy(model).fuse(verbose=False)
    rewrite_for_export(rewritten, ncnn)
    torch.testing.assert_close(rewritten(x)[0], model(x)[0], rtol=1e-9, atol=1e-9)


@given(st.integers(1, 40), st.integers(1, 9))
def test_a_folded_stage_is_exact_at_any_width_and_depth(half, units):
    stage, x = ShuffleStage(6, 2 * half, units).double().eval(), torch.randn(1, 6, 5, 4, dtype=torch.float64)
    for unit in stage.modules():
        if isinstance(unit, LeakyConv):
            unit.conv.bias = torch.nn.Parameter(torch.randn(unit.conv.out_channels, dtype=torch.float64))
            unit.forward = unit.forward_fuse
    incoming = [3, 0, 5, 1, 2, 4]
    folded = FoldedStage(stage, incoming)
    torch.testing.assert_close(folded(x[:, incoming]), stage(x)[:, folded.order])


def test_a_dynamic_export_runs_in_plain_onnx_runtime_at_other_sizes(yolo):
    file = yolo.export(format="onnx", imgsz=64, dynamic=True)
    session = onnxruntime.InferenceSession(file)
    for shape in ((1, 3, 32, 32), (3, 3, 96, 160), (2, 3, 224, 64)):
        x = torch.rand(shape)
        output = torch.from_numpy(session.run(None, {"images": x.numpy()})[0])
        torch.testing.assert_close(output, yolo.model(x)[0], rtol=1e-3, atol=0.02)
    assert objections(onnx.load(file)) == []
    assert session.get_modelmeta().custom_metadata_map["f05_conf"] == "0.4"


def test_a_static_export_suits_tensorrt_and_its_exclusions(yolo):
    model = onnx.load(yolo.export(format="onnx", imgsz=(64, 96), batch=2))
    assert objections(model) == []
    head = yolo.model.model[-1]
    nodes = [node for node in model.graph.node if f"/model.{head.i}/" in node.name]
    # The names by which Ultralytics keeps layers out of INT8, with and without ModelOpt.
    excluded = [node.name for node in nodes if re.match(r".*\.2/Conv$|.*/dfl/", node.name) and node.op_type == "Conv"]
    assert len(excluded) == 2 * head.nl + 1
    producers = {output: node for node in model.graph.node for output in node.output}
    assert producers[producers["output0"].input[1]] in [node for node in nodes if "sigmoid" in node.name.lower()]


@pytest.mark.parametrize(
    "settings",
    [
        {"format": "onnx", "nms": True, "batch": 2, "conf": "f0.5"},
        {"format": "onnx", "quantize": 16},
        {"format": "torchscript"},
        {"format": "openvino"},
        {"format": "ncnn"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_an_export_checks_itself_and_validates_through_our_reader(yolo, scenes, settings, caplog):
    file = yolo.export(imgsz=(64, 96), **settings)
    assert "Checked against the PyTorch model" in caplog.text
    if settings.get("nms"):
        assert objections(onnx.load(file)) == []
    metrics = YOLO(file).val(data=str(scenes), plots=False, threads=1)
    assert metrics.nt_per_class.sum() == sum(
        len(f.read_text().splitlines()) for f in scenes.parent.glob("labels/val/*")
    )
    assert not list(scenes.parent.rglob("*.cache"))


@pytest.mark.parametrize("yolo", ["yolov8n-chili"], indirect=True)
@pytest.mark.parametrize("nms", [None, True])
def test_an_export_that_strays_fails_loudly(yolo, monkeypatch, nms):
    monkeypatch.setattr(exporter, "rewrite_for_export", lambda model, ncnn: model.model[-1].stride.mul_(1.01))
    with pytest.raises(ExportMismatchError, match="do not use it"):
        yolo.export(format="torchscript", imgsz=64, nms=nms, conf=0.1)


@pytest.mark.parametrize("yolo", ["yolov8n-chili"], indirect=True)
def test_int8_needs_data_and_spares_an_earlier_export(yolo, scenes):
    with pytest.raises(ValueError, match="give data="):
        yolo.export(format="onnx", quantize=8)
    Path("best.onnx").write_text("earlier")
    assert yolo.export(format="onnx", quantize=8, imgsz=64, data=str(scenes)).endswith("best_int8.onnx")
    assert Path("best.onnx").read_text() == "earlier"


def test_an_nms_free_stock_model_exports_through_our_engine(caplog):
    model = YOLO("yolo26n.yaml")
    disturb(model.model)
    model.export(format="torchscript", imgsz=64, slp=True, nms=False)
    assert "Checked against the PyTorch model" in caplog.text


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("bits", [32, 16, 8])
def test_a_tensorrt_engine_round_trips(yolo, scenes, bits, caplog):
    pytest.importorskip("tensorrt")
    file = yolo.export(format="engine", imgsz=96, quantize=bits, data=str(scenes), device=0)
    assert "Checked against the PyTorch model" in caplog.text
    scores = [model.val(data=str(scenes), imgsz=96, rect=False, device=0).box.map for model in (yolo, YOLO(file))]
    assert scores[1] == pytest.approx(scores[0], abs=0.01)
