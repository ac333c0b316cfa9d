"""The rival blocks and losses against plain loops, timm and torchvision."""

import math
from copy import deepcopy

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from references import disturb, random_targets
from timm.layers import EcaModule, SEModule
from timm.layers.cbam import CbamModule
from torch import nn

from slp_yolo.engine.imagenet import load_imagenet
from slp_yolo.engine.model import SLPModel
from slp_yolo.losses.contrast_rivals import BYOL, MoCo, SimCLR, SupCon
from slp_yolo.losses.overlap import overlap
from slp_yolo.losses.tr import Regions, squared_change
from slp_yolo.losses.tr_rivals import ERRORS
from slp_yolo.nn import rivals
from slp_yolo.nn.rivals.dbb import DBB
from slp_yolo.nn.rivals.odconv import ODConv

SEEDS = st.integers(0, 10**6)


@pytest.mark.parametrize(("ours", "theirs"), [(rivals.SEGate, SEModule), (rivals.ECAGate, EcaModule)])
def test_channel_gates_equal_timms(ours, theirs):
    block, reference, x = ours(128), theirs(128), torch.randn(2, 128, 5, 7)
    reference.load_state_dict(dict(zip(reference.state_dict(), block.state_dict().values(), strict=True)))
    torch.testing.assert_close(block(x), reference(x))


def test_cbam_equals_timms_without_its_batch_norm():
    block, reference, x = rivals.CBAMGate(64), CbamModule(64), torch.randn(2, 64, 5, 7)
    reference.spatial.conv = block.square
    reference.channel.fc1, reference.channel.fc2 = block.mlp[0], block.mlp[2]
    torch.testing.assert_close(block(x), reference(x))
    assert block.attend(x)[1].shape == x.shape
    assert rivals.SquareLSAM(64).attend(x)[1].shape == (2, 1, 5, 7)


def test_simam_gates_by_the_inverse_of_its_energy():
    x = torch.randn(2, 3, 5, 7)
    variance, distance = x.var((2, 3), keepdim=True), (x - x.mean((2, 3), keepdim=True)) ** 2
    energy = 4 * (variance + 1e-4) / (distance + 2 * variance + 2e-4)
    torch.testing.assert_close(rivals.SimAMGate(3)(x), x * (1 / energy).sigmoid())


def test_dbb_merges_into_one_convolution_with_the_same_output():
    block, x = DBB(3).double(), torch.randn(2, 3, 5, 7, dtype=torch.float64)
    nn.init.normal_(block.before_square.conv.weight)
    before = disturb(block)(x)
    torch.testing.assert_close(deepcopy(block).merged()(x), before)


@pytest.mark.parametrize("batch", [1, 3])
def test_odconv_equals_a_gated_kernel_for_each_picture(batch):
    block, x = ODConv(4), torch.randn(batch, 4, 5, 7).contiguous(memory_format=torch.channels_last)
    assert block(x).shape == x.shape  # in training, where BatchNorm sees one value a picture
    gates = block.eval().gates(block.squeeze(x.mean((2, 3), keepdim=True))).sigmoid().flatten(1)
    for picture, gate, output in zip(x, gates, block(x), strict=True):
        kernel = block.conv.weight * gate[:4].view(1, 4, 1, 1) * gate[4:13].view(3, 3) * gate[13:].view(4, 1, 1, 1)
        torch.testing.assert_close(output, F.conv2d(picture, kernel, padding=1))


def test_dysample_is_bilinear_until_a_group_is_shifted():
    block, x = rivals.DySample(8), torch.randn(2, 8, 5, 7)
    nn.init.zeros_(block.offset.weight)
    bilinear = F.interpolate(x, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(block(x), bilinear)
    block.offset.bias.data[4:8] = 4  # the second group's x offsets: one input pixel
    torch.testing.assert_close(block(x)[:, 2:4, :, :-2], bilinear[:, 2:4, :, 2:])
    torch.testing.assert_close(block(x)[:, 4:], bilinear[:, 4:])


def test_efficientformer_takes_any_size_and_equals_timms_built_for_it():
    ours = rivals.EfficientFormerBackbone(3).eval()
    reference = timm.create_model("efficientformerv2_s0", features_only=True, img_size=(96, 160)).eval()
    state = ours.body.state_dict()
    for name, value in state.items():
        if "attention_biases" in name:
            side, (h, w) = math.isqrt(value.normal_().shape[1]), reference.get_submodule(name[:-17]).resolution
            state[name] = value.view(-1, side, side)[:, :h, :w].flatten(1)
        elif name.endswith("gamma"):  # so that attention has a say in the output
            value.fill_(0.5)
    reference.load_state_dict(state)
    x = torch.rand(1, 3, 96, 160)
    with torch.no_grad():
        assert ours(torch.rand(1, 3, 32, 704))[-1].shape == (1, 176, 1, 22)
        torch.testing.assert_close(ours(x)[-1], ours.norms[-1](reference((x - ours.mean) / ours.std)[-1]))


def timm_model(name="test_resnet"):
    head = [[0, 1, "Index", [96, -1]], [[1], 1, "NanoDetect", ["nc"]]]
    return SLPModel({"nc": 1, "backbone": [[-1, 1, "TimmBackbone", [name]]], "head": head}, verbose=False).eval()


def test_a_timm_backbone_with_published_weights_reproduces_timms(monkeypatch):
    model, published = timm_model(), disturb(timm.create_model("test_resnet", features_only=True))
    monkeypatch.setattr(timm, "create_model", lambda *_, pretrained, **__: published)
    assert load_imagenet(model)
    x, settings = torch.rand(1, 3, 64, 96), published.pretrained_cfg
    expected = published(torchvision.transforms.functional.normalize(x, settings["mean"], settings["std"]))
    torch.testing.assert_close(model.model[0](x), expected)


def test_a_missing_model_is_named():
    with pytest.raises(ValueError, match="no model called resnet17"):
        timm_model("resnet17")


def eiou_and_siou(a, b):
    """As their papers write them."""
    iou = float(torchvision.ops.box_iou(a[None], b[None]))
    (ax, ay, aw, ah), (bx, by, bw, bh) = (torchvision.ops.box_convert(x, "xyxy", "cxcywh").tolist() for x in (a, b))
    cw, ch = (float(max(a[i + 2], b[i + 2]) - min(a[i], b[i])) for i in (0, 1))
    apart = math.hypot(ax - bx, ay - by)
    eiou = iou - apart**2 / (cw**2 + ch**2) - (aw - bw) ** 2 / cw**2 - (ah - bh) ** 2 / ch**2
    gamma = 2 - (1 - 2 * math.sin(math.asin(abs(ay - by) / apart) - math.pi / 4) ** 2)
    distance = sum(1 - math.exp(-gamma * share**2) for share in ((ax - bx) / cw, (ay - by) / ch))
    shape = sum((1 - math.exp(-abs(p - q) / max(p, q))) ** 4 for p, q in ((aw, bw), (ah, bh)))
    return eiou, iou - (distance + shape) / 2


@given(SEEDS)
def test_iou_losses_follow_their_definitions(seed):
    a, b = random_targets(seed, count=16).boxes.chunk(2)
    expected = {
        "giou": torchvision.ops.generalized_box_iou(a, b).diagonal(),
        "diou": torchvision.ops.distance_box_iou(a, b).diagonal(),
        "ciou": torchvision.ops.complete_box_iou(a, b).diagonal(),
    }
    expected["eiou"], expected["siou"] = a.new_tensor(list(map(eiou_and_siou, a, b))).T
    for kind, values in expected.items():
        torch.testing.assert_close(overlap(a, b, kind), values, atol=1e-5, rtol=0)
        same = a.clone().requires_grad_()
        assert torch.autograd.grad(overlap(same, a, kind).sum(), same)[0].isfinite().all()


@given(SEEDS)
def test_reconstruction_losses_equal_a_loop_over_boxes(seed):
    torch.manual_seed(seed)
    level, image = torch.randn(2, 3, 12, 14, dtype=torch.float64), torch.randint(2, (4,))
    start, size, inner = torch.randint(5, (4, 2)), torch.randint(4, 8, (4, 2)), torch.randint(3, (4, 2))
    regions = Regions(image, *(part.double() for part in (start, size, start + inner, torch.full((4, 2), 2))))
    found = {name: error(level, regions) for name, error in (ERRORS | {"tr": squared_change}).items()}
    for n, ((x, y), (w, h), (u, v)) in enumerate(zip(start.tolist(), size.tolist(), inner.tolist(), strict=True)):
        box, visible = level[image[n], :, y : y + h, x : x + w], torch.ones(h, w, dtype=torch.bool)
        visible[v : v + 2, u : u + 2] = False
        filled = torch.where(visible, box, box[:, visible].mean(1)[:, None, None])
        similar = []
        for a, b in zip(box.flatten(1), filled.flatten(1), strict=True):
            ((va, both), (_, vb)), ma, mb = torch.stack((a, b)).cov(correction=0), a.mean(), b.mean()
            similar.append((2 * ma * mb + 1e-4) * (2 * both + 9e-4) / (ma**2 + mb**2 + 1e-4) / (va + vb + 9e-4))
        edges = [[f for k in (1, 2) for f in (m[:, k:] - m[:, :-k], m[..., k:] - m[..., :-k])] for m in (box, filled)]
        around = F.unfold(F.pad(level[image[n]], (1, 1, 1, 1), value=torch.nan), 3).view(3, 9, 12, 14).nanmean(1)
        expected = {
            "tr": F.mse_loss(box, filled),
            "l1": F.l1_loss(box, filled),
            "ssim": 1 - sum(similar) / 3,
            "perceptual": sum(map(F.mse_loss, *edges)) / 4,
            "mse": F.mse_loss(box, around[:, y : y + h, x : x + w]),
        }
        torch.testing.assert_close({name: values[n] for name, values in found.items()}, expected)


def contrast_inputs(kind, seed):
    """Seven fruit in two views. The second view has lost the first of them."""
    torch.manual_seed(seed)
    targets = random_targets(seed, count=7, views=2)
    targets.valid[16] = False
    levels = [torch.randn(4, 8, 6, 8, dtype=torch.float64)]
    loss = kind([8]).double()
    return loss, levels, targets, loss.regions(levels, [16], targets)


@given(SEEDS, st.sampled_from([SimCLR, SupCon]))
def test_simclr_and_supcon_equal_a_loop_over_anchors(seed, kind):
    loss, levels, targets, regions = contrast_inputs(kind, seed)
    labels, weight, temperature = (
        (targets.classes, 0.3, 0.15) if kind is SupCon else (torch.arange(32) % 16, 0.05, 0.07)
    )
    z, rows, terms = F.normalize(loss.project(regions)), targets.valid.nonzero()[:, 0].tolist(), []
    for i in rows:
        odds = {j: (z[i] @ z[j] / temperature).exp() for j in rows if j != i}
        if own := [-(odds[j] / sum(odds.values())).log() for j in odds if labels[j] == labels[i]]:
            terms.append(sum(own) / len(own))
    torch.testing.assert_close(loss(levels, [16], targets), weight * sum(terms) / len(terms))


@given(SEEDS, st.sampled_from([BYOL, MoCo]))
def test_byol_and_moco_predict_the_averages_other_view(seed, kind):
    loss, levels, targets, regions = contrast_inputs(kind, seed)
    averaged, rows = [torch.randn_like(levels[0])], targets.valid.nonzero()[:, 0].tolist()
    nn.init.zeros_(loss.target.first.weight)
    found = loss(levels, [16], targets, averaged)
    torch.testing.assert_close(loss.target.first.weight, 0.01 * loss.project.first.weight)

    def mlp(layers, x):
        return layers.second(F.batch_norm(layers.first(x), None, None, training=True).relu())

    queries = F.normalize(mlp(loss.predict, mlp(loss.project, regions[rows])))
    keys = dict(zip(rows, F.normalize(mlp(loss.target, loss.regions(averaged, [16], targets)[rows])), strict=True))
    terms = []
    for i, query in zip(rows, queries, strict=True):
        if (twin := (i + 16) % 32) in keys:
            odds = {j: (query @ key / 0.2).exp() for j, key in keys.items() if j // 16 == twin // 16}
            moco = -0.4 * (odds[twin] / sum(odds.values())).log()
            terms.append(moco if kind is MoCo else (query - keys[twin]).square().sum())
    torch.testing.assert_close(found, 0.05 * sum(terms) / len(terms))


@pytest.mark.parametrize(
    "backbone",
    [["test_resnet"], ["test_convnext"], ["swin_tiny_patch4_window7_224", False, {"strict_img_size": False}]],
)
def test_any_timm_backbone_fits_a_yaml_that_does_not_know_its_widths(backbone):
    rows = [[-1, 1, "TimmBackbone", backbone], *([0, 1, "Index", ["auto", k]] for k in (-2, -1))]
    head = [[[1, 2], 1, "UpSum", [16]], [[3, 2], 1, "SlimDetect", ["nc"]]]
    model = SLPModel({"nc": 1, "backbone": rows, "head": head}, verbose=False).eval()
    assert model.stride.tolist() == [16, 32]
    assert model(torch.rand(1, 3, 64, 96))[0].shape == (1, 5, 4 * 6 + 2 * 3)
    with pytest.raises(ValueError, match=r"Layer 1: \w+ has \d maps"):
        SLPModel({"nc": 1, "backbone": [rows[0], [0, 1, "Index", ["auto", 9]]], "head": []}, verbose=False)
