"""FasterNet's block, and the C2f that uses it."""

import torch
from torch import Tensor, nn
from torchvision.ops import StochasticDepth
from ultralytics.nn.modules import C2f, Conv

from slp_yolo.nn.registry import block, stored


@stored
class FasterBlock(nn.Module):
    """A 3x3 on a quarter of the channels, then two 1x1s on all, added to the input. [B, C, H, W] -> the same."""

    def __init__(self, c: int) -> None:
        super().__init__()
        self.partial = nn.Conv2d(c // 4, c // 4, 3, padding=1, bias=False)
        self.mlp = nn.Sequential(Conv(c, 2 * c), nn.Conv2d(2 * c, c, 1, bias=False), StochasticDepth(0.1, "row"))

    def forward(self, x: Tensor) -> Tensor:
        quarter = self.partial.in_channels
        return x + self.mlp(torch.cat((self.partial(x[:, :quarter]), x[:, quarter:]), 1))


@block("repeat")
class C2fFaster(C2f):
    """A C2f with FasterBlocks for bottlenecks, which always have a shortcut. [B, c1, H, W] -> [B, c2, H, W]."""

    def __init__(self, c1: int, c2: int, n: int = 1, shortcut: bool = False) -> None:
        super().__init__(c1, c2, n, shortcut)
        self.m = nn.ModuleList(FasterBlock(self.c) for _ in range(n))
