import math
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from references import disturb, random_targets
from torchvision.ops import box_iou, generalized_box_iou, roi_align
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.ops import xyxy2xywh

from slp_yolo.engine.objective import Objective
from slp_yolo.engine.recipe import with_recipe
from slp_yolo.losses.detection import DetectionLoss
from slp_yolo.losses.geometry import Anchors
from slp_yolo.losses.icc import ICC
from slp_yolo.losses.tr import tr_loss
from slp_yolo.targets import Targets

SEEDS = st.integers(0, 10**6)
SIZE = (96, 128)


def levels(seed, batch, channels, strides, size=SIZE):
    generator = torch.Generator().manual_seed(seed)
    shapes = [(batch, channels, math.ceil(size[0] / s), math.ceil(size[1] / s)) for s in strides]
    return [torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes]


def random_head(seed, nc=3, bins=8):
    maps = levels(seed, 2, nc + 4 * bins, (8, 16, 32))
    flat = torch.cat([m.flatten(2) for m in maps], 2)
    return {"scores": flat[:, :nc], "boxes": flat[:, nc:] * 2}, Anchors.of(maps, (8.0, 16.0, 32.0))


@given(st.integers(0, 700), st.integers(1, 2))
def test_padding_keeps_every_box_and_wastes_little(count, views):
    targets = random_targets(0, count=count, views=views)
    assert targets.valid.sum() == count * views
    assert len(targets.valid) <= views * max(1.5 * count, count + 16)


@pytest.mark.parametrize("name", ["yolov8n.yaml", "yolo26n.yaml"])
@pytest.mark.parametrize("seed", range(3))
def test_stock_loss_equals_ultralytics(name, seed):
    torch.manual_seed(seed)
    model = disturb(DetectionModel(name, nc=3, verbose=False)).train()
    model.args = SimpleNamespace(**with_recipe({}, {}, 16))
    model.class_weights = torch.tensor([0.5, 1.0, 1.5])
    targets = random_targets(seed, count=12)
    targets = targets._replace(boxes=targets.boxes.float())
    raw = model(torch.rand(2, 3, *SIZE))
    order = targets.image[:12].argsort(stable=True)
    batch = {
        "batch_idx": targets.image[order].float(),
        "cls": targets.classes[order].float(),
        "bboxes": xyxy2xywh(targets.boxes[order]) / torch.tensor(SIZE[::-1] * 2),
    }
    ours = torch.stack(list(Objective(model, model.args).detection_losses(raw, targets, SIZE).values())) * 2
    stock = model.loss(batch, raw)[0]
    torch.testing.assert_close(ours, stock, rtol=1e-3, atol=1e-4)
    weight = model.model[-1].cv2[0][-1].weight
    gradients = [torch.autograd.grad(loss.sum(), weight, retain_graph=True)[0] for loss in (ours, stock)]
    torch.testing.assert_close(*gradients, rtol=1e-2, atol=1e-3)


def nanodet_by_loop(head, anchors, targets):
    """NanoDet-Plus's assignment and loss, one image, box and prior at a time."""
    points, strides = anchors.points.double(), anchors.strides.double()
    quality = giou = dfl = weights = positives = 0
    for b, (logits, raw) in enumerate(zip(head["scores"].mT, head["boxes"].mT.unflatten(2, (4, 8)), strict=True)):
        sides = (raw.softmax(2) @ torch.arange(8.0).double()) * strides[:, None]
        predicted = torch.cat((points - sides[:, :2], points + sides[:, 2:]), 1)
        own = targets.valid & (targets.image == b)
        boxes, classes = targets.boxes[own], targets.classes[own]
        inside = torch.zeros(len(points), dtype=torch.bool)
        for box in boxes:
            inside |= ((points - (box[:2] + box[2:]) / 2).abs() < (box[2:] - box[:2]).clamp(min=16) / 2).all(1)
        priors = inside.nonzero()[:, 0]
        iou, costs, takers = box_iou(boxes, predicted[priors]), [], {}
        for g in range(len(boxes)):
            soft = F.one_hot(classes[g], 3) * iou[g, :, None]
            focal = F.binary_cross_entropy_with_logits(logits[priors], soft, reduction="none")
            costs.append((focal * (soft - logits[priors].sigmoid()) ** 2).sum(1) - 3 * (iou[g] + 1e-7).log())
            k = max(1, int(iou[g].sort(descending=True).values[:13].sum()))
            for candidate in costs[g].argsort()[:k].tolist():
                takers.setdefault(candidate, []).append(g)
        target = torch.zeros_like(logits)
        for candidate, wanted in takers.items():
            g = wanted[0] if len(wanted) == 1 else min(range(len(boxes)), key=lambda g, c=candidate: costs[g][c])
            a = priors[candidate]
            target[a, classes[g]] = iou[g, candidate]
            w = logits[a].max().sigmoid()
            giou += w * (1 - generalized_box_iou(predicted[a, None], boxes[g, None])[0, 0])
            truth = (torch.cat((points[a] - boxes[g, :2], boxes[g, 2:] - points[a])) / strides[a]).clamp(0, 6.9)
            for side, distance in enumerate(truth):
                low, log_p = int(distance), raw[a, side].log_softmax(0)
                dfl -= w * ((low + 1 - distance) * log_p[low] + (distance - low) * log_p[low + 1])
            weights, positives = weights + w, positives + 1
        focal = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
        quality += (focal * (target - logits.sigmoid()) ** 2).sum()
    total = max(1, weights)
    return [float(x) for x in (2 * giou / total, quality / max(1, positives), 0.25 * dfl / (4 * total))]


@given(SEEDS, st.integers(0, 8))
def test_nanodet_loss_equals_a_plain_loop(seed, count):
    (head, anchors), targets = random_head(seed), random_targets(seed, count=count)
    loss = DetectionLoss(True, 2.0, 1.0, 0.25)
    ours = loss(head, anchors, targets, loss.assign(head, anchors, targets), SIZE)
    assert [float(x) for x in ours.values()] == pytest.approx(nanodet_by_loop(head, anchors, targets), rel=1e-5)


@given(st.booleans(), st.floats(0, 120), st.floats(0, 30), st.booleans())
def test_a_4x60_box_gets_a_positive_wherever_it_lies(nanodet, x, y, lying):
    head, anchors = random_head(0)
    box = [y, x * 0.75, y + 60, x * 0.75 + 4] if lying else [x, y, x + 4, y + 60]
    targets = Targets.padded(torch.tensor([[1]]), torch.tensor([[box]]), torch.tensor([[2]]))
    assigned = DetectionLoss(nanodet, 1, 1, 1).assign(head, anchors, targets)
    assert assigned.valid.any()
    assert (assigned.box[assigned.valid] == 0).all()
    assert (assigned.slot[assigned.valid] // len(anchors.strides) == 1).all()


def equation_7(embeddings, labels, temperature):
    terms = []
    for i, anchor in enumerate(embeddings):
        scores = {k: math.exp(anchor @ other / temperature) for k, other in enumerate(embeddings) if k != i}
        if positive := [score for k, score in scores.items() if labels[k] == labels[i]]:
            terms.append(-math.log(sum(positive) / sum(scores.values())))
    return sum(terms) / max(len(terms), 1)


@given(SEEDS, st.integers(0, 7), st.integers(1, 3))
@torch.no_grad()
def test_icc_equals_roi_align_and_a_plain_loop(seed, count, nc):
    maps, targets = levels(seed, 4, 6, (16, 32)), random_targets(seed, count=count, views=2, nc=nc)
    icc = ICC([6, 6]).double()
    rois = torch.cat((targets.image[:, None], targets.boxes), 1)[targets.valid]
    regions = sum(roi_align(m, rois, 7, 1 / s, 2, aligned=True) for m, s in zip(maps, (16, 32), strict=True)) / 2
    instance, category = (F.normalize(head(regions.mean((2, 3)))) for head in (icc.instance, icc.category))
    expected = 0.05 * equation_7(instance, list(range(count)) * 2, 0.07)
    expected += 0.3 * equation_7(category, targets.classes[targets.valid], 0.15)
    assert float(icc(maps, (16, 32), targets)) == pytest.approx(expected, abs=1e-9)


@given(SEEDS, st.integers(0, 8), st.sampled_from([3, 5]))
def test_tr_loss_equals_a_plain_loop(seed, count, channels):
    size, strides = (416, 608), (8, 16, 32, 64)
    maps, targets = levels(seed, 2, channels, strides, size), random_targets(seed, count=count, size=size)
    places = torch.rand(len(targets.image), 2, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    terms = []
    for image, box, (u, v) in zip(targets.image, targets.boxes[:count].tolist(), places.tolist(), strict=False):
        scale = math.sqrt((box[2] - box[0]) * (box[3] - box[1]))
        level = sum(scale > 64 * math.sqrt(2) * 2**k for k in range(3))  # 91, 181 and 362 px
        x1, y1, x2, y2 = (value / strides[level] for value in box)
        roi = maps[level][image, :, math.floor(y1) : math.ceil(y2), math.floor(x1) : math.ceil(x2)]
        h, w = roi.shape[1:]
        if max(h, w) >= 4:
            mask_h, mask_w = (min(side, max(2, side // 4)) for side in (h, w))
            top, left = int(v * (h - mask_h + 1)), int(u * (w - mask_w + 1))
            visible = torch.ones(h, w, dtype=torch.bool)
            visible[top : top + mask_h, left : left + mask_w] = False
            filled = torch.where(visible, roi, roi[:, visible].mean(1)[:, None, None])
            terms.append(float(F.mse_loss(filled, roi)))
    assert float(tr_loss(maps, strides, targets, places)) == pytest.approx(sum(terms) / max(len(terms), 1), abs=1e-10)


@given(st.floats(120, 300), st.floats(4, 60), st.floats(0, 10))
def test_a_long_fruit_goes_only_to_anchors_that_can_span_it(length, width, shift):
    maps = levels(0, 1, 3 + 32, (8, 16, 32, 64), (320, 320))
    flat, anchors = torch.cat([m.flatten(2) for m in maps], 2), Anchors.of(maps, (8.0, 16.0, 32.0, 64.0))
    flat[:, :3, :1600] += 20  # the finest level is the confident one, as it soon is in training
    box = torch.tensor([100 + shift, 10, 100 + shift + width, 10 + length])
    targets = Targets.padded(torch.tensor([[0]]), box[None, None], torch.tensor([[0]]))
    head = {"scores": flat[:, :3], "boxes": flat[:, 3:]}
    assigned = DetectionLoss(False, 1, 1, 1, reach=7).assign(head, anchors, targets)
    spans = [
        max(x - box[0], y - box[1], box[2] - x, box[3] - y) <= 7 * stride + 1e-3
        for (x, y), stride in zip(anchors.points.tolist(), anchors.strides.tolist(), strict=True)
    ]
    chosen = assigned.slot[assigned.valid].tolist()
    if any(able and inside for able, inside in zip(spans, anchors.inside(box[None])[0], strict=True)):
        assert all(spans[anchor] for anchor in chosen)
    else:
        unlimited = DetectionLoss(False, 1, 1, 1).assign(head, anchors, targets)
        assert chosen == unlimited.slot[unlimited.valid].tolist()
