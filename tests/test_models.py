from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
import torchvision
from references import disturb, random_targets
from torch import nn
from torch._subclasses import FakeTensorMode
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel, yaml_model_load
from ultralytics.utils import YAML
from ultralytics.utils.torch_utils import get_flops

from slp_yolo.engine.cpu_gradients import use_fast_gradients
from slp_yolo.engine.imagenet import load_imagenet
from slp_yolo.engine.model import SLPModel
from slp_yolo.engine.objective import Objective
from slp_yolo.engine.recipe import with_recipe
from slp_yolo.nn import CARAFE, MSLSAM, SEAM
from slp_yolo.nn.deploy import rewrite_for_export
from slp_yolo.nn.drb import DRB
from slp_yolo.targets import Targets

MODELS = ["slpnet.yaml", "slpnet-edge.yaml", "yolov8n-chili.yaml"]


def count(module):
    return sum(p.numel() for p in module.parameters())


def objective(name, nc=3, precision=torch.float32, **given):
    model = (SLPModel if name in MODELS else DetectionModel)(name, nc=nc, verbose=False)
    return Objective(model, SimpleNamespace(**with_recipe(given, model.yaml, 16)), precision)


def inputs(of, count=5, size=(64, 96)):
    targets = random_targets(0, count=count, size=size, views=of.args.views, nc=of.model.yaml["nc"])
    return torch.rand(2 * of.args.views, 3, *size), targets._replace(boxes=targets.boxes.float())


@pytest.mark.parametrize(
    ("nc", "deployed", "with_aux"), [(3, 1_173_280, 4_173_127), (1, 1_172_504, 4_168_893), (80, 1_203_156, 4_336_136)]
)
def test_slpnet_parameter_counts(nc, deployed, with_aux):
    training = objective("slpnet.yaml", nc, aux=True)
    assert count(training.model) == deployed
    assert count(training.model) + count(training.aux) == with_aux
    assert count(training.icc) == 115_456


def test_improved_yolov8n_has_the_papers_size():
    model = YOLO("yolov8n-chili.yaml").model
    assert count(model) == 2_137_942
    assert not model.is_fused()
    assert count(model.fuse()) == 2_120_674
    assert model.is_fused()
    assert get_flops(model) == pytest.approx(5.8, abs=0.15)


@pytest.mark.parametrize("name", MODELS)
def test_fusing_keeps_the_output(name):
    model = disturb(SLPModel(name, verbose=False).double())
    x = torch.rand(2, 3, 96, 160, dtype=torch.float64)
    before = model(x)[0]
    fused = deepcopy(model).fuse()
    assert not any(isinstance(m, DRB) for m in fused.modules())
    torch.testing.assert_close(fused(x)[0], before)


def test_slpnet_takes_multiples_of_32_and_keeps_imagenet_batch_norm():
    model = SLPModel(verbose=False).eval()
    assert model.stride.max() == 32
    assert model.model[-1].stride.tolist() == [8, 16, 32, 64]
    assert model(torch.zeros(1, 3, 416, 416))[0].shape == (1, 7, 3598)
    assert {m.eps for m in model.modules() if isinstance(m, nn.BatchNorm2d)} == {1e-5}


def test_imagenet_weights_reproduce_torchvisions_backbone(monkeypatch):
    published = disturb(torchvision.models.shufflenet_v2_x1_0())
    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", lambda *_, **__: published.state_dict())
    for parent in list(published.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.ReLU):
                setattr(parent, name, nn.LeakyReLU(0.1))
    model = SLPModel(verbose=False).eval()
    load_imagenet(model)
    x = torch.rand(1, 3, 64, 96)
    normalised = torchvision.transforms.functional.normalize(
        x, *torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).half()
    )
    expected = nn.Sequential(*list(published.children())[:5])(normalised)
    torch.testing.assert_close(model.model[:4](x), expected, rtol=1e-3, atol=1e-3)


def test_ms_lsam_follows_equations_1_to_4():
    block, x = MSLSAM(32).double(), torch.randn(2, 32, 9, 13, dtype=torch.float64)
    gated = x * (block.mlp(F.adaptive_avg_pool2d(x, 1)) + block.mlp(F.adaptive_max_pool2d(x, 1))).sigmoid()
    summary = torch.stack((gated.mean(1), gated.amax(1)), 1)
    strips = torch.cat([h(summary).maximum(v(summary)) for h, v in zip(block.across, block.down, strict=True)], 1)
    assert [conv.kernel_size for conv in block.across] == [(1, 7), (1, 11), (1, 21)]
    torch.testing.assert_close(block.attend(x), (gated * strips.mean(1, keepdim=True).sigmoid(), strips))


def test_seam_scales_each_channel_by_one_factor_between_1_and_e():
    block, x = SEAM(64).eval(), torch.rand(2, 64, 5, 7) + 0.5
    factors = block(x) / x
    assert count(block) == 5568
    assert factors.std((2, 3)).max() < 1e-5
    assert factors.min() > 1
    assert factors.max() < torch.e


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("size", [(3, 7), (6, 2), (1, 2)])
def test_carafe_equals_a_loop_over_output_pixels(training, size):
    block, x = CARAFE(6).double().train(training), torch.randn(2, 6, *size, dtype=torch.float64)
    kernels = block.encode(block.compress(x)).unflatten(1, (25, 2, 2)).softmax(1)
    padded, output = F.pad(x, (2, 2, 2, 2)), block(x)
    for y in range(2 * size[0]):
        for u in range(2 * size[1]):
            window = padded[:, :, y // 2 : y // 2 + 5, u // 2 : u // 2 + 5].flatten(2)
            expected = (window * kernels[:, None, :, y % 2, u % 2, y // 2, u // 2]).sum(2)
            torch.testing.assert_close(output[:, :, y, u], expected)


@pytest.mark.parametrize("width", [0.25, 0.5, 1.25])
def test_blocks_work_in_a_users_yaml_at_any_width(width):
    config = yaml_model_load("yolov8n.yaml") | {"nc": 2, "scales": {"n": [0.33, width, 1024]}}
    config["head"] = [
        [4, 1, "MSLSAM", []],
        [9, 1, "CARAFE", []],
        [[-1, 6], 1, "Concat", [1]],
        [-1, 3, "C2fDRB", [256, True]],
        [-1, 2, "SEAM", []],
        [-1, 2, "ShuffleStage", [232]],
        [[10, 14, -1], 1, "GhostPAN", [96, False]],
        *([16, 1, "Index", [96, level]] for level in range(3)),
        [[17, 18, 19], 1, "NanoDetect", ["nc"]],
    ]
    YAML.save("mine.yaml", config)
    model = YOLO("mine.yaml").model.eval()
    assert model.model[16].reduce[0].conv.out_channels == 96 * width
    assert model(torch.rand(1, 3, 64, 96))[0].shape == (1, 6, 126)


def test_a_shuffle_stage_under_any_other_layer_is_rewritten_exactly():
    config = yaml_model_load("slpnet.yaml") | {"head": [[[1, 2, 3], 1, "Detect", ["nc"]]]}
    model, x = disturb(SLPModel(config, verbose=False).double()).fuse(), torch.rand(1, 3, 64, 64, dtype=torch.float64)
    expected = model(x)[0]
    rewrite_for_export(model)
    torch.testing.assert_close(model(x)[0], expected)


def test_a_local_yaml_wins_over_the_shipped_one():
    YAML.save("slpnet.yaml", yaml_model_load("slpnet.yaml") | {"nc": 7})
    assert YOLO("slpnet.yaml").model.yaml["nc"] == 7


SETTINGS = [
    ("slpnet.yaml", {}),
    ("slpnet.yaml", {"loss": "nanodet", "aux": True}),
    ("yolov8n-chili.yaml", {"icc": 0.35, "tr": 0.1}),
    ("yolo26n.yaml", {}),
    ("slpnet-edge.yaml", {}),
]


@pytest.mark.parametrize(("name", "given"), SETTINGS)
@pytest.mark.parametrize(("boxes", "nc"), [(0, 3), (1, 1), (9, 3)])
def test_every_parameter_gets_a_finite_gradient(name, given, boxes, nc):
    training = objective(name, nc, **given)
    losses, _ = training(*inputs(training, boxes))
    losses.sum().backward()
    assert losses.isfinite().all()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in training.parameters() if p.requires_grad)


@pytest.mark.parametrize(("name", "given"), SETTINGS[1:3])
@pytest.mark.parametrize("precision", [torch.float16, torch.bfloat16])
def test_reduced_precision_gives_nearly_the_same_losses(name, given, precision):
    torch.manual_seed(0)
    training = objective(name, **given)
    batch = inputs(training, size=(96, 128))
    with torch.no_grad():
        full = training(*batch)[0]
        training.precision = precision
        assert float(training(*batch)[0].sum()) == pytest.approx(float(full.sum()), rel=0.25)


@pytest.mark.parametrize(("name", "given"), SETTINGS)
def test_the_step_has_static_shapes_and_never_reads_a_value(name, given):
    """Fake tensors have no values: `item`, `nonzero`, a boolean index or a branch on a tensor would raise."""
    training = objective(name, **given)
    images, targets = inputs(training)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fakes = {key: mode.from_tensor(value) for key, value in training.state_dict(keep_vars=True).items()}
        batch = (mode.from_tensor(images), Targets(*map(mode.from_tensor, targets)))
        losses, _ = torch.func.functional_call(training, fakes, batch)
        losses.sum().backward()
        with pytest.raises(RuntimeError):
            losses.nonzero()
    assert losses.shape == (len(training.names),)
    assert all(fakes[key].grad is not None for key, p in training.named_parameters() if p.requires_grad)


def test_the_auxiliary_branch_stops_training_the_model_at_epoch_10():
    training = objective("slpnet.yaml", aux=True, icc=0, tr=0)
    for epoch, reaches_model in ((9, True), (10, False)):
        training.zero_grad()
        training.start_epoch(epoch, 30)
        training(*inputs(training))[0][training.names.index("aux_loss")].backward()
        assert bool(training.model.model[0].conv.conv.weight.grad.any()) == reaches_model
        assert training.aux.neck.reduce[0].conv.weight.grad.any()


@pytest.mark.parametrize("name", MODELS)
def test_fast_cpu_gradients_equal_autograds(name):
    plain = SLPModel(name, verbose=False).double().to(memory_format=torch.channels_last)
    fast = deepcopy(plain)
    use_fast_gradients(fast)
    x = torch.rand(2, 3, 160, 224, dtype=torch.float64).contiguous(memory_format=torch.channels_last)
    for model in (plain, fast):
        raw = model(x)
        (raw["boxes"].sin().sum() + raw["scores"].sin().sum()).backward()
    torch.testing.assert_close(fast.state_dict(), plain.state_dict())
    gradients = [[p.grad for p in model.parameters() if p.requires_grad] for model in (fast, plain)]
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-6)
