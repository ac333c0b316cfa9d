"""The diverse branch block, and the C2f that uses it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import C2f, Conv
from ultralytics.utils.torch_utils import fuse_conv_and_bn

from slp_yolo.nn.registry import block, stored
from slp_yolo.nn.units import Mergeable


@stored
class DBB(Mergeable):
    """SiLU of four linear branches that merge into one 3x3: a 3x3, a 1x1, a 1x1 then an average, a 1x1 then a 3x3."""

    def __init__(self, c: int) -> None:
        super().__init__()
        self.square, self.point = Conv(c, c, 3, act=False), Conv(c, c, act=False)
        self.before_average, self.average_norm = Conv(c, c, act=False), nn.BatchNorm2d(c)
        self.before_square, self.second_square = Conv(c, c, act=False), Conv(c, c, 3, p=0, act=False)
        nn.init.dirac_(self.before_square.conv.weight)

    def forward(self, x: Tensor) -> Tensor:
        padded = F.pad(x, (1, 1, 1, 1))  # before the 1x1 units, whose biases must reach the border for an exact merge
        averaged = self.average_norm(F.avg_pool2d(self.before_average(padded), 3, 1))
        return F.silu(self.square(x) + self.point(x) + averaged + self.second_square(self.before_square(padded)))

    @torch.no_grad()
    def merged(self) -> nn.Sequential:
        whole, point, before_average, before_square, second = (
            fuse_conv_and_bn(unit.conv, unit.bn)
            for unit in (self.square, self.point, self.before_average, self.before_square, self.second_square)
        )
        whole.weight[:, :, 1:2, 1:2] += point.weight
        average = fuse_conv_and_bn(before_average, self.average_norm)  # a BatchNorm commutes with the average
        whole.weight += average.weight / 9 + torch.einsum(
            "omyx,mi->oiyx", second.weight, before_square.weight[..., 0, 0]
        )
        whole.bias += point.bias + average.bias + second.bias + second.weight.sum((2, 3)) @ before_square.bias
        return nn.Sequential(whole, nn.SiLU())


@block("repeat")
class C2fDBB(C2f):
    """A C2f whose bottlenecks have a DBB for both convolutions. [B, c1, H, W] -> [B, c2, H, W]."""

    def __init__(self, c1: int, c2: int, n: int = 1, shortcut: bool = False) -> None:
        super().__init__(c1, c2, n, shortcut)
        for bottleneck in self.m:
            bottleneck.cv1, bottleneck.cv2 = DBB(self.c), DBB(self.c)
