"""ICC, SLP-Net's instance- and class-level contrast between two views (Eqs. 5-8)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slp_yolo.losses.geometry import weighted_sums
from slp_yolo.targets import Targets

SAMPLES = 14  # along each side of a box: RoIAlign with 7 bins and 2 samples a bin


class Term(NamedTuple):
    weight: float
    temperature: float


INSTANCE, CLASS = Term(0.05, 0.07), Term(0.3, 0.15)


def _sampling_weights(start: Tensor, end: Tensor, cells: int) -> Tensor:
    """[N, cells]: the mean weight of each cell in RoIAlign's bilinear samples between two positions."""
    steps = (torch.arange(SAMPLES, device=start.device, dtype=start.dtype) + 0.5) / SAMPLES
    at = (start[:, None] + (end - start)[:, None] * steps - 0.5).clamp(0, cells - 1)
    return (1 - (at[..., None] - torch.arange(cells, device=start.device)).abs()).clamp(min=0).mean(1)


def roi_means(level: Tensor, stride: float, targets: Targets) -> Tensor:
    """[N, C]: the spatial mean of aligned RoIAlign over each box of a map [B, C, H, W]."""
    x1, y1, x2, y2 = (targets.boxes / stride).unbind(1)
    rows, columns = _sampling_weights(y1, y2, level.shape[2]), _sampling_weights(x1, x2, level.shape[3])
    return weighted_sums(level, targets.image, rows, columns)


def pairs(labels: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """[N, N] each: the pairs of different valid rows, and those of them that share a label."""
    others = valid[:, None] & valid & ~torch.eye(len(valid), dtype=torch.bool, device=valid.device)
    return others, others & (labels[:, None] == labels)


def contrast(embeddings: Tensor, labels: Tensor, valid: Tensor, temperature: float) -> Tensor:
    """Eq. 7 over unit vectors [N, D], without the anchor itself; the mean over anchors that have a positive."""
    others, positives = pairs(labels, valid)
    similarity = embeddings @ embeddings.T / temperature
    # A finite floor keeps the gradient of an anchor with no positive at zero rather than NaN.
    loss = torch.where(others, similarity, -1e4).logsumexp(1) - torch.where(positives, similarity, -1e4).logsumexp(1)
    counted = positives.any(1)
    return (loss * counted).sum() / counted.sum().clamp(min=1)


def fruit_ids(targets: Targets) -> Tensor:
    """[N]: equal for the two views of a box."""
    return torch.arange(len(targets.valid), device=targets.valid.device) % (len(targets.valid) // 2)


def projector(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, 128))


class RegionContrast(nn.Module):
    """A loss on one vector for each box of two views. `channels` are the widths of the levels that it reads."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.averaged = len(set(channels)) == 1  # Eq. 5 needs equal widths; other necks' levels are concatenated
        self.width = channels[0] if self.averaged else sum(channels)

    def regions(self, levels: Sequence[Tensor], strides: Sequence[float], targets: Targets) -> Tensor:
        """[N, width]."""
        means = [roi_means(level, stride, targets) for level, stride in zip(levels, strides, strict=True)]
        return torch.stack(means).mean(0) if self.averaged else torch.cat(means, 1)


class ICC(RegionContrast):
    """The two projection heads and their losses."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__(channels)
        self.instance, self.category = projector(self.width), projector(self.width)

    def forward(self, levels: Sequence[Tensor], strides: Sequence[float], targets: Targets) -> Tensor:
        regions, valid = self.regions(levels, strides, targets), targets.valid
        instance = contrast(F.normalize(self.instance(regions)), fruit_ids(targets), valid, INSTANCE.temperature)
        category = contrast(F.normalize(self.category(regions)), targets.classes, valid, CLASS.temperature)
        return INSTANCE.weight * instance + CLASS.weight * category
