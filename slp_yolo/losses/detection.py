"""The two detection losses, Ultralytics' and NanoDet-Plus's, on a fixed number of positives."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from slp_yolo.losses.assigners import Assignment, quality_focal, soft_label, task_aligned
from slp_yolo.losses.geometry import Anchors, corners, distances
from slp_yolo.losses.overlap import overlap
from slp_yolo.targets import Targets


def _binned(logits: Tensor, target: Tensor) -> Tensor:
    """Distribution focal loss: cross-entropy of [P, 4, bins] on the two bins around `target` [P, 4], as [P]."""
    bins = torch.arange(logits.shape[2], device=logits.device)
    return -((1 - (target[..., None] - bins).abs()).clamp(min=0) * logits.log_softmax(2)).sum(2).mean(1)


@dataclass(frozen=True)
class DetectionLoss:
    """Reads a head's `boxes` [B, 4 * bins, A] and `scores` [B, nc, A], in float32 or float64."""

    nanodet: bool
    box: float
    cls: float
    dfl: float
    class_weights: Tensor | None = None
    iou: str | None = None  # in place of the loss's own: GIoU for NanoDet, CIoU for Ultralytics
    reach: int = 0  # see `task_aligned`

    @torch.no_grad()
    def assign(self, head: dict[str, Tensor], anchors: Anchors, targets: Targets, single: bool = False) -> Assignment:
        """`single` is for the one-to-one branch of an NMS-free head."""
        boxes = corners(distances(head["boxes"]) * anchors.strides, anchors.points.T)
        if self.nanodet:
            return soft_label(head["scores"], boxes, anchors, targets)
        return task_aligned(head["scores"], boxes, anchors, targets, 7 if single else 10, single, self.reach)

    def __call__(
        self, head: dict[str, Tensor], anchors: Anchors, targets: Targets, assigned: Assignment, size: tuple[int, int]
    ) -> dict[str, Tensor]:
        """The weighted box, class and distance terms for pictures of `size` (height, width)."""
        logits = head["scores"].mT.flatten(0, 1)  # [B * A, nc]
        nc, anchor = logits.shape[1], assigned.slot % len(anchors.strides)
        cell = assigned.slot * nc + targets.classes[assigned.box]
        soft = logits.new_zeros(logits.numel()).scatter_add_(0, cell, assigned.quality).view_as(logits)
        if self.nanodet:
            errors, count = quality_focal(logits, soft), assigned.valid.sum()
            weight = logits.detach()[assigned.slot].amax(1).sigmoid() * assigned.valid
        else:
            errors = F.binary_cross_entropy_with_logits(logits, soft, reduction="none")
            weight, count = assigned.quality, assigned.quality.sum()
        errors = errors if self.class_weights is None else errors * self.class_weights
        weight = weight / weight.sum().clamp(min=1)

        stride = anchors.strides[anchor, None]
        point, truth = anchors.points[anchor] / stride, targets.boxes[assigned.box] / stride
        raw = head["boxes"].mT.flatten(0, 1).index_select(0, assigned.slot)  # [P, 4 * bins]
        predicted = corners(distances(raw[..., None]), point[..., None])[..., 0]
        fit = overlap(predicted, truth, self.iou or ("giou" if self.nanodet else "ciou"))
        sides = torch.cat((point - truth[:, :2], truth[:, 2:] - point), 1)
        bins = raw.shape[1] // 4
        if bins > 1:
            reach = bins - (1.1 if self.nanodet else 1.01)
            name, distance = "dfl_loss", _binned(raw.view(-1, 4, bins), sides.clamp(0, reach))
        else:  # YOLO26 regresses distances directly, as shares of the picture
            error = (raw - sides).abs() * stride
            name, distance = "l1_loss", (error[:, 0::2].sum(1) / size[1] + error[:, 1::2].sum(1) / size[0]) / 4
        return {
            "box_loss": self.box * ((1 - fit) * weight).sum(),
            "cls_loss": self.cls * errors.sum() / count.clamp(min=1),
            name: self.dfl * (distance * weight).sum(),
        }
