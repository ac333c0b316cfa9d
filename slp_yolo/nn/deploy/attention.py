"""MS-LSAM and SEAM without the channels-last views that training uses."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slp_yolo.nn.deploy.weights import convolution


class PlanarMSLSAM(nn.Module):
    """The strips are two convolutions with fixed weights, and so are the means over channels."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.mlp = block.mlp
        self.across, self.down = map(convolution, block.strip_weights())
        c, strips = block.mlp[0].in_channels, len(block.across)
        self.channel_mean = convolution(self.across.weight.new_full((1, c, 1, 1), 1 / c))
        self.strip_mean = convolution(self.across.weight.new_full((1, strips, 1, 1), 1 / strips))

    def forward(self, x: Tensor) -> Tensor:
        x = x * (self.mlp(F.adaptive_avg_pool2d(x, 1)) + self.mlp(x.amax((2, 3), keepdim=True))).sigmoid()
        summary = torch.cat((self.channel_mean(x), x.amax(1, keepdim=True)), 1)
        return x * self.strip_mean(torch.maximum(self.across(summary), self.down(summary))).sigmoid()


class PlanarSEAM(nn.Module):
    """The second BatchNorm is applied to the mean instead of the map, by folding it into the gate."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.spatial, self.mix = block.spatial, block.mix[:2]
        norm, first, second = block.mix[2], block.gate[0].weight, block.gate[2].weight
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        shift = norm.bias - norm.running_mean * scale
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            convolution((first * scale)[..., None, None], first @ shift),
            nn.ReLU(),
            convolution(second[..., None, None]),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(self.mix(x + self.spatial(x))).exp()
