"""TR-Loss's rivals. Each maps a level's responses and N regions on it to N errors, as TR-Loss's own does."""

import torch
import torch.nn.functional as F
from torch import Tensor

from slp_yolo.losses.tr import Error, Regions, spans


def _mask(level: Tensor, start: Tensor, size: Tensor) -> Tensor:
    rows, columns = spans(level, start, size)
    return (rows[:, :, None] * columns[:, None])[:, None]


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    """[N, C, 1, 1], over the cells of a mask [N, 1, H, W]."""
    return (values * mask).sum((2, 3), keepdim=True) / mask.sum((2, 3), keepdim=True).clamp(min=1)


def _pair(level: Tensor, regions: Regions) -> tuple[Tensor, Tensor, Tensor]:
    """TR-Loss's pair, each [N, C, H, W]: the responses, and those with the hidden part filled. Then the box's mask."""
    original = level.index_select(0, regions.image)
    box, hidden = _mask(level, regions.start, regions.size), _mask(level, regions.corner, regions.hidden)
    return original, original.lerp(_mean(original, box - hidden), hidden), box


def l1(level: Tensor, regions: Regions) -> Tensor:
    original, filled, box = _pair(level, regions)
    return _mean((original - filled).abs(), box).mean((1, 2, 3))


def ssim(level: Tensor, regions: Regions) -> Tensor:
    """1 - SSIM with the whole box as its window, since most boxes are smaller than the usual 11 cells."""
    original, filled, box = _pair(level, regions)
    mean_a, mean_b = _mean(original, box), _mean(filled, box)
    a, b = original - mean_a, filled - mean_b
    light = (2 * mean_a * mean_b + 0.01**2) / (mean_a.square() + mean_b.square() + 0.01**2)
    structure = (2 * _mean(a * b, box) + 0.03**2) / (_mean(a.square() + b.square(), box) + 0.03**2)
    return 1 - (light * structure).mean((1, 2, 3))


def perceptual(level: Tensor, regions: Regions) -> Tensor:
    """The pair's squared error in fixed features: differences between cells 1 and 2 apart, along each axis."""
    original, filled, box = _pair(level, regions)
    change, errors = original - filled, []
    for axis in (2, 3):
        for reach in range(1, min(3, level.shape[axis])):
            length = level.shape[axis] - reach
            edges = change.narrow(axis, reach, length) - change.narrow(axis, 0, length)
            errors.append(_mean(edges.square(), box.narrow(axis, reach, length) * box.narrow(axis, 0, length)))
    return sum(errors, 0 * _mean(change, box)).mean((1, 2, 3)) / 4  # a 1x1 map has no edges


def mse(level: Tensor, regions: Regions) -> Tensor:
    """Nothing is hidden: the squared error between each cell of the box and the mean of the 3x3 cells around it."""
    smooth = F.avg_pool2d(level, 3, 1, 1, count_include_pad=False)
    errors = torch.index_select((level - smooth).square().mean(1, keepdim=True), 0, regions.image)
    return _mean(errors, _mask(level, regions.start, regions.size)).flatten()


ERRORS: dict[str, Error] = {"mse": mse, "l1": l1, "ssim": ssim, "perceptual": perceptual}
