"""The dilated reparameterisation block, and the C2f that uses it."""

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import C2f, Conv
from ultralytics.utils.torch_utils import fuse_conv_and_bn

from slp_yolo.nn.registry import block, stored
from slp_yolo.nn.units import Mergeable


@stored
class DRB(Mergeable):
    """The sum of four depthwise convolutions, each with its own BatchNorm, that merge into one 7x7."""

    def __init__(self, c: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(Conv(c, c, k, g=c, d=d, act=False) for k, d in ((7, 1), (5, 1), (3, 2), (3, 3)))

    def forward(self, x: Tensor) -> Tensor:
        first, *others = (branch(x) for branch in self.branches)
        return sum(others, first)

    @torch.no_grad()
    def merged(self) -> nn.Conv2d:
        whole, *parts = (fuse_conv_and_bn(branch.conv, branch.bn) for branch in self.branches)
        for part in parts:
            reach = part.padding[0]
            taps = slice(3 - reach, 4 + reach, part.dilation[0])
            whole.weight[:, :, taps, taps] += part.weight
            whole.bias += part.bias
        return whole


@block("repeat")
class C2fDRB(C2f):
    """A C2f whose bottlenecks have a DRB as their second convolution. [B, c1, H, W] -> [B, c2, H, W]."""

    def __init__(self, c1: int, c2: int, n: int = 1, shortcut: bool = False) -> None:
        super().__init__(c1, c2, n, shortcut)
        for bottleneck in self.m:
            bottleneck.cv2 = DRB(self.c)
