"""Every row of every shipped study is built, counted and trained for a step."""

import json
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from references import random_targets
from torch import nn
from torch._subclasses import FakeTensorMode
from ultralytics.nn.tasks import DetectionModel, RTDETRDetectionModel

from slp_yolo.analysis.study.definition import read_study, shipped
from slp_yolo.analysis.study.plan import is_rtdetr, model_and_arguments
from slp_yolo.engine.cpu_gradients import use_fast_gradients
from slp_yolo.engine.model import SLPModel
from slp_yolo.engine.objective import Objective
from slp_yolo.engine.recipe import with_recipe
from slp_yolo.engine.step import choose_precision
from slp_yolo.nn.registry import names_our_blocks
from slp_yolo.targets import Targets

STUDIES = {name: read_study(name) for name in shipped()}
VARIANTS = {f"{name}/{v.name}": (study, v) for name, study in STUDIES.items() for v in study.variants}
_study, _odconv = VARIANTS["chili-c2f/ODConv at 16"]
# The paper's count for its ODConv row is that of two such layers.
VARIANTS["chili-c2f/ODConv at 16 and 19"] = (
    _study,
    replace(_odconv, replacements=[*_odconv.replacements, {"19": "C2fODConv"}]),
)


def settled(row):
    config, args = model_and_arguments(*VARIANTS[row], {"pretrained": False})
    return config | {"nc": 2}, with_recipe(args, config, 16)


ROWS = {row: settled(row) for row in VARIANTS}
DISTINCT = {json.dumps(ROWS[row], sort_keys=True): row for row in reversed(ROWS)}
# Parameters fused and unfused at two classes, and GFLOPs at 640 px.
SIZES = {
    "chili-ablation/YOLOv8n": (3_006_038, 3_011_238, 8.084),
    "chili-ablation/HGNetV2": (2_351_290, 2_357_638, 6.903),
    "chili-ablation/SEAM": (2_817_878, 2_822_694, 7.019),
    "chili-ablation/DRB": (2_823_478, 2_839_654, 7.765),
    "chili-ablation/CARAFE": (3_146_142, 3_151_670, 8.354),
    "chili-ablation/HGNetV2 + SEAM": (2_163_130, 2_169_094, 5.839),
    "chili-ablation/HGNetV2 + SEAM + DRB": (1_980_570, 1_997_510, 5.520),
    "chili-ablation/Improved YOLOv8n": (2_120_674, 2_137_942, 5.790),
    "chili-c2f/DBB at 16": (2_163_130, 2_194_310, 5.839),
    "chili-c2f/ODConv at 16": (2_166_604, 2_172_536, 5.603),
    "chili-c2f/ODConv at 16 and 19": (2_173_214, 2_179_050, 5.367),
    "chili-c2f/Faster at 16": (2_149_370, 2_155_334, 5.663),
    "chili-c2f/DRB at 16": (2_155_482, 2_163_014, 5.741),
    "chili-c2f/DRB at 16 and 19": (2_121_754, 2_132_422, 5.633),
    "chili-upsampling/DySample": (1_992_922, 2_009_862, 5.540),
    "chili-backbones/EfficientViT": (4_008_662, 4_011_702, 9.423),
    "chili-backbones/FasterNet": (4_172_570, 4_175_674, 10.667),
    "chili-backbones/EfficientFormerV2": (5_105_790, 5_108_822, 11.602),
}


def build(row, nc=2):
    config = deepcopy(ROWS[row][0])
    kind = RTDETRDetectionModel if is_rtdetr(config) else SLPModel if names_our_blocks(config) else DetectionModel
    return kind(config, nc=nc, verbose=False)


def objective(row, precision=torch.float32):
    training = Objective(build(row), SimpleNamespace(**ROWS[row][1]), precision)
    vars(training)["average"] = deepcopy(training.model).eval()
    return training


def batch(views, count=6):
    targets = random_targets(0, count=count, size=(64, 96), views=views, nc=2)
    return torch.rand(2 * views, 3, 64, 96), targets._replace(boxes=targets.boxes.float())


def count(model):
    return sum(p.numel() for p in model.parameters())


def gflops(model):
    """Twice the multiplications of convolution and linear modules, and 4 for each value through a BatchNorm."""
    products = []
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
            each = 4 if isinstance(module, nn.BatchNorm2d) else module.weight[0].numel()
            module.register_forward_hook(lambda _m, _x, y, each=each: products.append(each * y.numel()))
    with torch.no_grad():
        model.eval()(torch.zeros(1, 3, 640, 640))
    return 2 * sum(products) / 1e9


@pytest.mark.parametrize("row", SIZES)
def test_sizes_are_the_papers(row):
    model = build(row)
    unfused = count(model)
    assert (count(model.fuse(verbose=False)), unfused) == SIZES[row][:2]
    assert gflops(model) == pytest.approx(SIZES[row][2], abs=0.1)
    assert count(build(row, nc=1)) == unfused - 195


def test_the_same_row_in_two_tables_is_one_run():
    for first, second in [
        ("chili-c2f/C2f", "chili-ablation/HGNetV2 + SEAM"),
        ("chili-c2f/DRB at 16, 19 and 22", "chili-upsampling/Nearest"),
        ("chili-backbones/HGNetV2", "chili-ablation/HGNetV2"),
        ("slpnet-attention/No attention", "slpnet-ablation/ICC + TR-Loss"),
        ("slpnet-kernels/1x7 + 1x11 + 1x21", "slpnet-ablation/SLP-Net"),
    ]:
        assert ROWS[first] == ROWS[second]


@pytest.mark.parametrize("name", [name for name in STUDIES if "detectors" not in name])
def test_the_rows_of_an_ablation_share_one_recipe_and_all_differ(name):
    rows = [ROWS[f"{name}/{variant.name}"] for variant in STUDIES[name].variants]
    differing = {key for _, args in rows for key, value in args.items() if value != rows[0][1][key]}
    assert differing <= {"icc", "tr", "icc_kind", "tr_kind", "iou_loss"}
    assert len({json.dumps(row) for row in rows}) == len(rows)


@pytest.mark.parametrize("row", sorted(DISTINCT.values()))
def test_a_training_step_reaches_every_parameter(row):
    torch.manual_seed(0)
    images, targets = batch(ROWS[row][1]["views"])
    if is_rtdetr(ROWS[row][0]):
        training = build(row)
        training.nc = 2
        corners = targets.boxes[:6][targets.image[:6].argsort()] / torch.tensor([96, 64, 96, 64])
        boxes = torch.cat(((corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]), 1)
        inputs = [
            {"img": images, "bboxes": boxes, "cls": targets.classes[:6], "batch_idx": targets.image[:6].sort()[0]}
        ]
    else:
        training = objective(row, choose_precision(True, images.device)).to(memory_format=torch.channels_last)
        inputs = images.contiguous(memory_format=torch.channels_last), targets
        use_fast_gradients(training)
    losses = training(*inputs)[0]
    losses.sum().backward()
    assert (losses > 0).all()
    trained = {name: p for name, p in training.named_parameters() if p.requires_grad and ".norms.0." not in name}
    assert [name for name, p in trained.items() if p.grad is None or not p.grad.isfinite().all()] == []
    torch.optim.AdamW(trained.values()).step()
    assert all(p.isfinite().all() for p in trained.values())


RIVAL_LOSSES = [row for row, (_, variant) in VARIANTS.items() if {"icc_kind", "tr_kind"} & variant.train.keys()]


@pytest.mark.parametrize("row", [*RIVAL_LOSSES, "chili-iou/EIoU", "chili-iou/SIoU"])
def test_rival_losses_take_an_empty_batch_and_never_read_a_value(row):
    training = objective(row)
    images, targets = batch(training.args.views, count=0)
    training(images[..., :64], targets)[0].sum().backward()
    assert all(p.grad.isfinite().all() for p in training.parameters() if p.requires_grad)

    found = training.network(images)
    training.network = lambda _images: found
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:  # whose tensors raise when a value is read
        losses, _ = training(images, Targets(*map(mode.from_tensor, targets)))
    assert losses.shape == (len(training.names),)


def test_a_rival_without_a_weight_is_refused():
    config, args = ROWS["slpnet-contrast/BYOL"]
    with pytest.raises(ValueError, match="icc_kind=byol would do nothing"):
        Objective(SLPModel(deepcopy(config), verbose=False), SimpleNamespace(**args | {"icc": 0}))
