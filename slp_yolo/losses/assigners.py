"""Which anchors learn which box. Shapes: B images, N boxes, A anchors, and P = N * k picks."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from ultralytics.utils.metrics import bbox_iou

from slp_yolo.losses.geometry import Anchors
from slp_yolo.targets import Targets


class Assignment(NamedTuple):
    """A fixed number of picks, of which the valid ones are the positives. No anchor is valid twice."""

    slot: Tensor  # [P] image * A + anchor
    box: Tensor  # [P] row of the targets
    quality: Tensor  # [P] the class target; 0 where not valid
    valid: Tensor  # [P] bool


def _overlaps(boxes: Tensor, targets: Targets, ciou: bool) -> Tensor:
    """[N, A]: each box against the predictions [B, 4, A] of its own image."""
    return bbox_iou(targets.boxes[:, None], boxes[targets.image].mT, xywh=False, CIoU=ciou)[..., 0].clamp(min=0)


def _largest(values: Tensor, group: Tensor, groups: int) -> Tensor:
    """The largest of the rows of `values` in each group; 0 for an empty group."""
    index = group.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return values.new_zeros(groups, *values.shape[1:]).scatter_reduce_(0, index, values, "amax", include_self=False)


def _first(chosen: Tensor, group: Tensor, groups: int) -> Tensor:
    """The first row that is chosen in each group."""
    n = len(chosen)
    countdown = torch.arange(n, 0, -1, device=chosen.device, dtype=torch.int32)
    return n - _largest(chosen * countdown.view(-1, *[1] * (chosen.ndim - 1)), group, groups).long()


def _resolve(picks: Tensor, valid: Tensor, claim: Tensor, image: Tensor, batch: int) -> tuple[Tensor, Tensor, Tensor]:
    """Give an anchor that several boxes pick [N, k] to the box of its image with the largest `claim` [N, A].

    Returns slot, box and valid, each [P].
    """
    n, anchors = claim.shape
    slot, valid = (image[:, None] * anchors + picks).flatten(), valid.flatten()
    picker = torch.arange(n, device=picks.device)[:, None].expand_as(picks).flatten()
    count = slot.new_zeros(batch * anchors).scatter_add_(0, slot, valid.long())
    strongest = _first(claim == _largest(claim, image, batch)[image], image, batch).flatten().clamp(max=n - 1)
    once = _first(valid, slot, batch * anchors)[slot] == torch.arange(len(slot), device=slot.device)
    return slot, torch.where(count[slot] > 1, strongest[slot], picker), once


@torch.no_grad()
def task_aligned(
    logits: Tensor, boxes: Tensor, anchors: Anchors, targets: Targets, k: int = 10, single: bool = False, reach: int = 0
) -> Assignment:
    """Ultralytics' assigner. Class `logits` are [B, nc, A] and `boxes` [B, 4, A]; `single` keeps one anchor a box.

    With `reach`, an anchor whose farthest bin, that many cells away, falls short of a box is no candidate for it,
    unless all are so. Otherwise the finest level, which learns first, keeps long fruit and reports them in pieces.
    """
    n, a = len(targets.image), logits.shape[2]
    inside = anchors.inside(targets.boxes) & targets.valid[:, None]
    if reach:
        able = inside & anchors.reaching(targets.boxes, reach)
        inside = able | (inside & ~able.any(1, keepdim=True))
    overlap = _overlaps(boxes, targets, ciou=True) * inside
    metric = logits[targets.image, targets.classes].sigmoid().sqrt() * (overlap * overlap).pow(3)
    best, picks = metric.topk(min(k, a))
    slot, box, valid = _resolve(picks, best > 0, overlap, targets.image, len(logits))
    metric, overlap = (values[box, slot % a] * valid for values in (metric, overlap))
    top = _largest(metric, box, n)[box]
    if single:
        valid = _first(valid & (metric == top), box, n)[box] == torch.arange(len(box), device=box.device)
        metric, overlap = metric * valid, overlap * valid
    return Assignment(slot, box, metric * _largest(overlap, box, n)[box] / (top + 1e-9), valid)


def quality_focal(logits: Tensor, target: Tensor) -> Tensor:
    """Binary cross-entropy against a soft target, weighted by the squared error."""
    return F.binary_cross_entropy_with_logits(logits, target, reduction="none") * (target - logits.sigmoid()).square()


@torch.no_grad()
def soft_label(logits: Tensor, boxes: Tensor, anchors: Anchors, targets: Targets, k: int = 13) -> Assignment:
    """NanoDet-Plus's assigner: each box takes its cheapest anchors, as many as its best IoUs add up to."""
    a = logits.shape[2]
    k = min(k, a)
    inside = (anchors.inside(targets.boxes) & targets.valid[:, None]).to(logits.dtype)
    candidate = (_largest(inside, targets.image, len(logits))[targets.image] > 0) & targets.valid[:, None]
    overlap = _overlaps(boxes, targets, ciou=False) * candidate
    as_background = quality_focal(logits, torch.zeros_like(logits))
    others = as_background.sum(1)[targets.image] - as_background[targets.image, targets.classes]
    cost = others + quality_focal(logits[targets.image, targets.classes], overlap) - 3 * (overlap + 1e-7).log()
    claim = torch.where(candidate, -cost, -torch.inf)
    best, picks = claim.topk(k)
    wanted = overlap.topk(k).values.sum(1, keepdim=True).floor().clamp(min=1)
    taken = (torch.arange(k, device=picks.device) < wanted) & best.isfinite()
    slot, box, valid = _resolve(picks, taken, claim, targets.image, len(logits))
    return Assignment(slot, box, overlap[box, slot % a] * valid, valid)
