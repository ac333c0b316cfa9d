"""GhostPAN, the neck of NanoDet-Plus and SLP-Net."""

import torch
from torch import Tensor, nn

from slp_yolo.nn.registry import block, stored
from slp_yolo.nn.units import LeakyConv, convolutions, separable


@stored
class Ghost(nn.Module):
    """Half of the output comes from a 1x1 unit, the other half from a depthwise 3x3 of that."""

    def __init__(self, c1: int, c2: int, act: bool) -> None:
        super().__init__()
        self.primary = LeakyConv(c1, c2 // 2, act=act)
        self.cheap = LeakyConv(c2 // 2, c2 // 2, 3, g=c2 // 2, act=act)

    def forward(self, x: Tensor) -> Tensor:
        y = self.primary(x)
        return torch.cat((y, self.cheap(y)), 1)


@stored
class GhostMerge(nn.Module):
    """Joins two maps of `c` channels: two ghost modules plus a separable skip path."""

    def __init__(self, c: int) -> None:
        super().__init__()
        self.main = nn.Sequential(Ghost(2 * c, c, act=True), Ghost(c, c, act=False))
        self.skip = separable(2 * c, c, act=False)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        x = torch.cat((first, second), 1)
        return self.main(x) + self.skip(x)


@block("width")
class GhostPAN(nn.Module):
    """A top-down and a bottom-up pass over maps given fine to coarse, each half the size of the last.

    Returns a list with one map of `c2` channels per input and, with `extra`, one more at twice the last stride.
    """

    def __init__(self, c1: list[int], c2: int, extra: bool = True) -> None:
        super().__init__()
        if isinstance(c1, int) or c2 % 2:
            raise ValueError("GhostPAN needs a list of layers to read and an even number of channels.")
        self.reduce = nn.ModuleList(LeakyConv(c, c2) for c in c1)
        self.top_down = nn.ModuleList(GhostMerge(c2) for _ in c1[1:])
        self.shrink = nn.ModuleList(separable(c2, c2, 2) for _ in c1[1:])
        self.bottom_up = nn.ModuleList(GhostMerge(c2) for _ in c1[1:])
        self.extra = nn.ModuleList(separable(c2, c2, 2) for _ in range(2 if extra else 0))
        self.up = nn.Upsample(scale_factor=2, mode="bilinear")
        for conv in convolutions(self.reduce, self.shrink, self.extra):
            nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="leaky_relu")

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        reduced = [reduce(x) for reduce, x in zip(self.reduce, maps, strict=True)]
        inner = reduced[-1:]
        for merge, finer in zip(self.top_down, reversed(reduced[:-1]), strict=True):
            inner.insert(0, merge(self.up(inner[0]), finer))
        out = inner[:1]
        for shrink, merge, coarser in zip(self.shrink, self.bottom_up, inner[1:], strict=True):
            out.append(merge(shrink(out[-1]), coarser))
        if self.extra:
            out.append(self.extra[0](reduced[-1]) + self.extra[1](out[-1]))
        return out
