"""Omni-dimensional dynamic convolution with one kernel, and the C2f that uses it."""

import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import C2f, Conv

from slp_yolo.nn.registry import block, stored


@stored
class ODConv(nn.Module):
    """A 3x3 whose input channels, taps and output channels are gated for each picture. [B, C, H, W] -> the same."""

    def __init__(self, c: int, hidden: int = 16) -> None:
        super().__init__()
        self.conv = nn.Conv2d(c, c, 3, padding=1, bias=False)
        self.squeeze = Conv(c, hidden, act=nn.ReLU())
        self.gates = nn.Conv2d(hidden, c + 9 + c, 1)
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        b, c, h, w = x.shape
        means = x.mean((2, 3), keepdim=True)
        if self.training and b == 1:  # BatchNorm refuses a single value; two equal ones give its bias
            means = means.expand(2, -1, -1, -1)
        inputs, taps, outputs = self.gates(self.squeeze(means))[:b].sigmoid().split((c, 9, c), 1)
        kernels = (self.conv.weight * taps.reshape(b, 1, 1, 3, 3)).flatten(0, 1)
        # One group for each picture, since each has its own kernel.
        return F.conv2d((x * inputs).reshape(1, b * c, h, w), kernels, padding=1, groups=b).reshape_as(x) * outputs


@block("repeat")
class C2fODConv(C2f):
    """A C2f whose bottlenecks have an ODConv for both convolutions. [B, c1, H, W] -> [B, c2, H, W]."""

    def __init__(self, c1: int, c2: int, n: int = 1, shortcut: bool = False) -> None:
        super().__init__(c1, c2, n, shortcut)
        for bottleneck in self.m:
            bottleneck.cv1, bottleneck.cv2 = ODConv(self.c), ODConv(self.c)
