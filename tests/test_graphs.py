from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from references import disturb, random_targets
from ultralytics import YOLO
from ultralytics.utils.torch_utils import ModelEMA

from slp_yolo.engine.graphs import Replay
from slp_yolo.engine.model import SLPModel
from slp_yolo.engine.muon import Muon
from slp_yolo.engine.objective import Objective
from slp_yolo.engine.recipe import with_recipe
from slp_yolo.engine.step import Step, choose_precision

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def new_step(model, precision=torch.float32, **given):
    args = SimpleNamespace(**with_recipe({"batch": 2, **given}, model.yaml, 16))
    torch.manual_seed(0)
    objective = Objective(model, args, precision).to(next(model.parameters()).device, memory_format=torch.channels_last)
    return Step(objective, Muon(objective, 1e-4, 0.9, 0.05, precision, args.graph), ModelEMA(model), args)


def batch(step, seed, device="cpu"):
    views = step.args.views
    targets = random_targets(seed, count=5 + seed % 2 * 20, size=(64, 64), views=views, nc=2)
    images = torch.rand(2 * views, 3, 64, 64, generator=torch.Generator().manual_seed(seed))
    return images.to(device, memory_format=torch.channels_last), targets._replace(boxes=targets.boxes.float()).to(
        device
    )


def test_a_failed_capture_is_reported_once_and_each_call_still_runs_once(monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("not on this card")

    calls = []
    monkeypatch.setattr(Replay, "_capture", fail)
    replay = Replay(lambda x: calls.append(x) or [x + 1], enabled=True)
    assert [int(replay(torch.tensor(i))[0]) for i in range(6)] == [1, 2, 3, 4, 5, 6]
    assert len(calls) == 6
    assert caplog.text.count("not on this card") == 1


def test_results_that_a_caller_holds_survive_later_replays(monkeypatch):
    def capture(_, inputs):  # like a graph, it writes each result to the same place
        output = torch.empty_like(inputs[0])
        return SimpleNamespace(replay=lambda: torch.mul(inputs[0], 2, out=output)), inputs, [output]

    monkeypatch.setattr(Replay, "_capture", capture)
    replay = Replay(lambda x: [x * 2], enabled=True)
    held = [replay(torch.full((1 + i % 2,), i))[0] for i in range(10)]
    assert [int(result[0]) for result in held] == list(range(0, 20, 2))
    assert len(replay._graphs) == 2


@pytest.mark.parametrize(
    ("device", "bf16", "expected"), [("cuda", False, torch.float16), ("cpu", False, torch.float32)]
)
def test_hardware_without_bfloat16_gets_a_safe_precision(monkeypatch, device, bf16, expected):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: bf16)
    monkeypatch.setattr("slp_yolo.engine.cpu.has_bf16", lambda: bf16)
    assert choose_precision(True, torch.device(device)) == expected


def test_an_overflow_in_float16_skips_the_update():
    step = new_step(SLPModel("yolov8n-chili.yaml", nc=2, verbose=False), torch.float16)
    before = [p.detach().clone() for p in step.parameters]
    step.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40)
    step(*batch(step, 0))
    assert all(map(torch.equal, before, step.parameters))
    assert step.scaler.get_scale() == 2.0**39
    step.scaler.update(new_scale=0.01)
    step(*batch(step, 0))
    assert not torch.equal(before[0], step.parameters[0])


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (32, 8, 1, 1)])
def test_muon_matches_pytorchs_on_matrices_and_adamw_elsewhere(shape):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(shape[1], shape[0], shape[2], bias=False), torch.nn.Linear(3, 3))
    matrix, linear = torch.nn.Parameter(model[0].weight.detach().flatten(1).clone()), deepcopy(model[1])
    start = matrix.detach().clone()
    optimizers = (
        Muon(model, 0.01, 0.9, 0.05, torch.float32, graph=False),
        torch.optim.Muon([matrix], 0.01, 0.05, 0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([linear.weight], 0.01, weight_decay=0.05),
    )
    for _ in range(3):
        model[0].weight.grad, model[1].weight.grad = torch.randn(shape), torch.randn(3, 3)
        matrix.grad, linear.weight.grad = model[0].weight.grad.flatten(1).clone(), model[1].weight.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (model[0].weight.flatten(1) - matrix).norm() < 0.03 * (matrix - start).norm()  # PyTorch's is in bfloat16
    torch.testing.assert_close(model[1].weight, linear.weight)


@cuda
@pytest.mark.parametrize("name", ["slpnet.yaml", "slpnet-edge.yaml", "yolov8n-chili.yaml"])
def test_a_replayed_step_has_the_eager_steps_losses(name):
    model = SLPModel(name, nc=2, verbose=False).cuda()
    eager, replayed = (new_step(deepcopy(model), graph=graph) for graph in (False, True))
    for seed in range(10):
        torch.testing.assert_close(
            *(step(*batch(step, seed, "cuda"))[0] for step in (eager, replayed)), rtol=0.02, atol=0.01
        )
    assert len(replayed.gradients._graphs) == 2


@cuda
@pytest.mark.parametrize("name", ["slpnet.yaml", "slpnet-edge.yaml", "yolov8n-chili.yaml"])
def test_replayed_predictions_equal_eager_ones(name):
    model = YOLO(name)
    disturb(model.model)
    photos = [np.random.default_rng(i).integers(255, size=(96, 64 + i % 2 * 96, 3), dtype=np.uint8) for i in range(10)]
    settings = {"device": 0, "imgsz": 160, "conf": 1e-5, "max_det": 1}
    eager, held = ([model.predict(p, graph=graph, **settings)[0].boxes.data for p in photos] for graph in (False, True))
    torch.testing.assert_close(held, eager, rtol=1e-3, atol=0.1)
    assert len(model.predictor._replay._graphs) == 2
