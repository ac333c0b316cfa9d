"""TR-Loss, SLP-Net's penalty on responses that vary inside a box (Eqs. 9-10)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from slp_yolo.losses.geometry import weighted_sums
from slp_yolo.targets import Targets

CELLS_PER_BOX = 8  # a box goes to the level where its geometric mean side is nearest to this


class Regions(NamedTuple):
    """N boxes on one level and the rectangle hidden in each. All but `image` are [N, 2] as x, y, in cells."""

    image: Tensor
    start: Tensor
    size: Tensor
    corner: Tensor
    hidden: Tensor


Error = Callable[[Tensor, Regions], Tensor]


def spans(level: Tensor, start: Tensor, size: Tensor) -> list[Tensor]:
    """[N, H] and [N, W]: 1 on the rows and the columns of each rectangle of cells."""
    found = []
    for axis, cells in ((1, level.shape[2]), (0, level.shape[3])):
        offset = torch.arange(cells, device=level.device) - start[:, axis, None]
        found.append(((offset >= 0) & (offset < size[:, axis, None])).to(level.dtype))
    return found


def squared_change(level: Tensor, regions: Regions) -> Tensor:
    """Eq. 10 for each region."""
    area, gap = regions.size.prod(1, keepdim=True), regions.hidden.prod(1, keepdim=True)
    hidden = spans(level, regions.corner, regions.hidden)
    inner = weighted_sums(level, regions.image, *hidden)
    whole = weighted_sums(level, regions.image, *spans(level, regions.start, regions.size))
    mean = (whole - inner) / (area - gap).clamp(min=1)
    squares = weighted_sums(level.square().mean(1, keepdim=True), regions.image, *hidden)
    # The sum over hidden cells of (S - mean)^2, expanded so that only sums over rectangles remain.
    return ((squares + (gap * mean.square() - 2 * mean * inner).mean(1, keepdim=True)) / area)[:, 0]


def tr_loss(
    responses: Sequence[Tensor],
    strides: Sequence[float],
    targets: Targets,
    places: Tensor,
    error: Error = squared_change,
) -> Tensor:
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
        errors.append(error(level, Regions(targets.image, start, size, corner, hidden)))
        used.append(targets.valid & (nearest == index) & (size.amax(1) >= 4))
    counted = torch.stack(used)
    return (torch.stack(errors) * counted).sum() / counted.sum().clamp(min=1)
