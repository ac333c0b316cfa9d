"""Anchors, box decoding and sums over rectangles."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Anchors(NamedTuple):
    """The A cell centres of all levels, row by row, fine to coarse."""

    points: Tensor  # [A, 2] x, y in pixels
    strides: Tensor  # [A]
    smallest_side: float  # thinner boxes are widened to this when candidates are chosen, so that they have some

    @classmethod
    def of(cls, maps: Sequence[Tensor], strides: Sequence[float]) -> "Anchors":
        points, steps = [], []
        for level, stride in zip(maps, strides, strict=True):
            y, x = ((torch.arange(n, device=level.device) + 0.5) * stride for n in level.shape[2:])
            points.append(torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1))
            steps.append(torch.full((len(x) * len(y),), stride, dtype=x.dtype, device=level.device))
        return cls(torch.cat(points), torch.cat(steps), strides[min(1, len(strides) - 1)])

    def inside(self, boxes: Tensor) -> Tensor:
        """[N, 4] -> [N, A]: the centres strictly inside each box, once thin boxes are widened."""
        centre = (boxes[:, :2] + boxes[:, 2:]) / 2
        half = (boxes[:, 2:] - boxes[:, :2]).clamp(min=self.smallest_side) / 2
        x, y = self.points.T.contiguous()
        return ((x - centre[:, :1]).abs() < half[:, :1]) & ((y - centre[:, 1:]).abs() < half[:, 1:])

    def reaching(self, boxes: Tensor, cells: int) -> Tensor:
        """[N, 4] -> [N, A]: the centres from which all four sides of each box are at most `cells` away."""
        centre, half = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
        x, y = self.points.T.contiguous()
        farthest = torch.maximum((x - centre[:, :1]).abs() + half[:, :1], (y - centre[:, 1:]).abs() + half[:, 1:])
        return farthest <= cells * self.strides


def distances(logits: Tensor) -> Tensor:
    """[B, 4 * bins, A] -> [B, 4, A]: cells from the centre to the left, top, right and bottom."""
    bins = logits.shape[1] // 4
    if bins == 1:
        return logits
    steps = torch.arange(bins, device=logits.device, dtype=logits.dtype)
    return (logits.unflatten(1, (4, bins)).softmax(2) * steps[:, None]).sum(2)


def corners(sides: Tensor, points: Tensor) -> Tensor:
    """Distances [B, 4, A] from points [..., 2, A] -> x1, y1, x2, y2 as [B, 4, A]."""
    return torch.cat((points - sides[:, :2], points + sides[:, 2:]), 1)


def weighted_sums(maps: Tensor, image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """For each of N regions, the sum of `maps[image]` [C, H, W] weighted by `rows` [N, H] and `columns` [N, W].

    Returns [N, C]. It is one matrix product, so neither direction of the gradient loops over boxes.
    """
    b, c, h, w = maps.shape
    own = image[:, None] == torch.arange(b, device=image.device)
    lines = (own[..., None] * rows[:, None]).flatten(1) @ maps.permute(0, 2, 3, 1).reshape(b * h, w * c)
    return (lines.view(-1, w, c) * columns[..., None]).sum(1)
