"""The IoU measures that a box loss can use. Each is 1 for equal boxes."""

import torch
from torch import Tensor
from ultralytics.utils.metrics import bbox_iou

EPS = 1e-7
_STOCK = {"ciou": "CIoU", "diou": "DIoU", "giou": "GIoU"}


def overlap(predicted: Tensor, truth: Tensor, kind: str) -> Tensor:
    """[P] from two [P, 4] lists of corners. `kind` is ciou, diou, giou, eiou or siou."""
    if kind in _STOCK:
        return bbox_iou(predicted, truth, xywh=False, **{_STOCK[kind]: True})[:, 0]
    iou = bbox_iou(predicted, truth, xywh=False)[:, 0]
    hull = torch.maximum(predicted[:, 2:], truth[:, 2:]) - torch.minimum(predicted[:, :2], truth[:, :2]) + EPS
    shift = (predicted[:, :2] + predicted[:, 2:] - truth[:, :2] - truth[:, 2:]) / 2
    sides, true_sides = predicted[:, 2:] - predicted[:, :2], truth[:, 2:] - truth[:, :2]
    if kind == "eiou":  # DIoU, less each side's squared error as a share of the hull's
        return iou - shift.square().sum(1) / hull.square().sum(1) - ((sides - true_sides) / hull).square().sum(1)
    # SIoU's angle cost is sin(2a) for a shift at angle a. Without the usual arcsine, it has a gradient everywhere.
    angle = 2 * shift.prod(1).abs() / (shift.square().sum(1) + EPS)
    distance = 1 - ((angle[:, None] - 2) * (shift / hull).square()).exp()
    shape = (1 - (-(sides - true_sides).abs() / (torch.maximum(sides, true_sides) + EPS)).exp()).pow(4)
    return iou - (distance + shape).sum(1) / 2
