"""TR-Loss, SLP-Net's penalty on responses that vary inside a box (Eqs. 9-10)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from slp_yolo.losses.geometry import weighted_sums
from slp_yolo.targets import Targets

CELLS_PER_BOX = 8  # a box goes to the level where its geometric mean side is nearest to this


def _sums(level: Tensor, image: Tensor, start: Tensor, size: Tensor) -> Tensor:
    """[N, C]: sums over the rectangles of cells with corner `start` and `size`, both [N, 2] as x, y."""
    spans = []
    for axis, cells in ((1, level.shape[2]), (0, level.shape[3])):
        offset = torch.arange(cells, device=level.device) - start[:, axis, None]
        spans.append(((offset >= 0) & (offset < size[:, axis, None])).to(level.dtype))
    return weighted_sums(level, image, *spans)


def tr_loss(responses: Sequence[Tensor], strides: Sequence[float], targets: Targets, places: Tensor) -> Tensor:
    """Hide a rectangle in each box, fill it with the mean of the rest, and take the mean squared change.

    `responses` are one [B, C, H, W] map a level. `places` [N, 2], uniform in [0, 1), position the rectangles.
    """
    scale = (targets.boxes[:, 2:] - targets.boxes[:, :2]).prod(1).sqrt()
    nearest = torch.stack([(scale / (CELLS_PER_BOX * stride)).log2().abs() for stride in strides]).argmin(0)
    errors, used = [], []
    for index, (level, stride) in enumerate(zip(responses, strides, strict=True)):
        cells = targets.boxes / stride
        start = cells[:, :2].floor().clamp(min=0)
        end = torch.stack((cells[:, 2].ceil().clamp(max=level.shape[3]), cells[:, 3].ceil().clamp(max=level.shape[2])))
        size = (end.T - start).clamp(min=1)
        hidden = torch.minimum(size, (size / 4).floor().clamp(min=2))
        corner = start + (places * (size - hidden + 1)).floor()
        area, gap = size.prod(1, keepdim=True), hidden.prod(1, keepdim=True)

        inner = _sums(level, targets.image, corner, hidden)
        mean = (_sums(level, targets.image, start, size) - inner) / (area - gap).clamp(min=1)
        squares = _sums(level.square().mean(1, keepdim=True), targets.image, corner, hidden)
        # The sum over hidden cells of (S - mean)^2, expanded so that only sums over rectangles remain.
        errors.append(((squares + (gap * mean.square() - 2 * mean * inner).mean(1, keepdim=True)) / area)[:, 0])
        used.append(targets.valid & (nearest == index) & (size.amax(1) >= 4))
    counted = torch.stack(used)
    return (torch.stack(errors) * counted).sum() / counted.sum().clamp(min=1)
