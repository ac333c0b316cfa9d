"""Feature distillation: a linear read-out of the student's maps must point the way that the teacher's maps do."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slp_yolo.targets import Targets

Level = tuple[int, float]  # channels, stride
PROBE = 256  # the side of a blank picture from which a model's levels are read off


def resized(x: Tensor, size: Sequence[int]) -> Tensor:
    return x if x.shape[2:] == tuple(size) else F.interpolate(x, tuple(size), mode="bilinear")


def inside_boxes(targets: Targets, shape: Sequence[int], stride: float) -> Tensor:
    """[B, h, w] bool: the cells that a box overlaps."""
    batch, height, width = shape
    x1, y1, x2, y2 = (targets.boxes / stride)[..., None].unbind(1)
    x, y = (torch.arange(n, device=x1.device) for n in (width, height))
    covered = ((y1 < y + 1) & (y < y2) & targets.valid[:, None])[:, :, None] & ((x1 < x + 1) & (x < x2))[:, None]
    return x1.new_zeros(batch, height, width).index_add_(0, targets.image, covered.to(x1.dtype)) > 0


class Distillation(nn.Module):
    """Each of the teacher's levels is read from the student's maps of that stride and up, or from its coarsest."""

    def __init__(self, student: Sequence[Level], teacher: Sequence[Level]) -> None:
        super().__init__()
        coarsest = max(stride for _, stride in student)
        self.reads = [[i for i, (_, s) in enumerate(student) if s >= min(stride, coarsest)] for _, stride in teacher]
        self.projections = nn.ModuleList(
            nn.ModuleList(nn.Conv2d(student[i][0], channels, 1) for i in reads)
            for (channels, _), reads in zip(teacher, self.reads, strict=True)
        )

    def answers(self, maps: Sequence[Tensor]) -> list[list[Tensor]]:
        """For each of the teacher's levels, the parts whose sum stands for it."""
        groups = zip(self.projections, self.reads, strict=True)
        return [[conv(maps[i]) for conv, i in zip(convs, reads, strict=True)] for convs, reads in groups]  # type: ignore[call-overload]

    def forward(self, answers: list[list[Tensor]], lessons: Sequence[Tensor], targets: Targets, height: int) -> Tensor:
        """The mean of 1 - cosine. Fruit weigh as much as all other cells, and a lesson's all-zero cells nothing."""
        terms = []
        for parts, lesson in zip(answers, lessons, strict=True):
            first, *others = (resized(part.float(), lesson.shape[2:]) for part in parts)
            answer, length = sum(others, first), lesson.square().sum(1)
            error = 1 - (answer * lesson).sum(1) * (answer.square().sum(1) * length + 1e-12).rsqrt()
            fruit, known = inside_boxes(targets, error.shape, height / error.shape[1]), length > 0
            terms += [(error * cells).sum() / cells.sum().clamp(min=1) for cells in (known & fruit, known & ~fruit)]
        return torch.stack(terms).mean()
