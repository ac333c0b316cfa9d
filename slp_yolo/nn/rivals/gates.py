"""MS-LSAM's rivals, at their published defaults. Each maps [B, C, H, W] to the same shape.

The names end in "Gate" so that they never capture a YAML row meant for a user's own `SE` or Ultralytics' `CBAM`.
"""

import math

import torch
from torch import Tensor, nn

from slp_yolo.nn.registry import block
from slp_yolo.nn.units import Attention


def _bottleneck(c: int, reduction: int, bias: bool) -> nn.Sequential:
    hidden = max(c // reduction, 1)
    return nn.Sequential(nn.Conv2d(c, hidden, 1, bias=bias), nn.ReLU(), nn.Conv2d(hidden, c, 1, bias=bias))


@block("same")
class SEGate(Attention):
    """Squeeze and excitation: a two-layer network turns the channel means into one gate a channel."""

    def __init__(self, c: int, reduction: int = 16) -> None:
        super().__init__()
        self.mlp = _bottleneck(c, reduction, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.mlp(x.mean((2, 3), keepdim=True)).sigmoid()


@block("same")
class ECAGate(Attention):
    """Efficient channel attention: each channel's gate comes from the means of a few neighbouring channels."""

    def __init__(self, c: int) -> None:
        super().__init__()
        k = max(int((math.log2(c) + 1) / 2) | 1, 3)
        self.conv = nn.Conv1d(1, 1, k, padding=k // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.conv(x.mean((2, 3))[:, None])[:, 0, :, None, None].sigmoid()


@block("same")
class GAMGate(Attention):
    """Global attention: a gate for every value from its pixel's channels, then another from two 7x7 convolutions."""

    def __init__(self, c: int, reduction: int = 4) -> None:
        super().__init__()
        hidden = max(c // reduction, 1)
        self.mlp = _bottleneck(c, reduction, bias=True)
        self.spatial = nn.Sequential(
            nn.Conv2d(c, hidden, 7, padding=3),
            nn.BatchNorm2d(hidden),
            nn.ReLU(),
            nn.Conv2d(hidden, c, 7, padding=3),
            nn.BatchNorm2d(c),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.mlp(x).sigmoid()
        return x * self.spatial(x).sigmoid()


@block("same")
class SimAMGate(Attention):
    """No weights: a value's gate grows with its squared distance from its channel's mean, in variances."""

    def __init__(self, _c: int, floor: float = 1e-4) -> None:
        super().__init__()
        self.floor = floor

    def forward(self, x: Tensor) -> Tensor:
        squares = (x - x.mean((2, 3), keepdim=True)).square()
        pixels = x.shape[2] * x.shape[3]
        variance = squares.mean((2, 3), keepdim=True) * (pixels / max(pixels - 1, 1))  # a sum would overflow float16
        return x * (squares / (4 * (variance + self.floor)) + 0.5).sigmoid()


@block("same")
class CBAMGate(Attention):
    """MS-LSAM's channel gate, then a spatial gate from one square convolution where MS-LSAM has strips."""

    def __init__(self, c: int, kernel: int = 7, reduction: int = 16) -> None:
        super().__init__()
        if not isinstance(kernel, int) or kernel < 1 or kernel % 2 == 0:
            raise ValueError(f"CBAMGate takes one odd kernel size, such as [7], not {kernel}.")
        self.mlp = _bottleneck(c, reduction, bias=False)
        self.square = nn.Conv2d(2, 1, kernel, padding=kernel // 2, bias=False)

    def _gated(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the spatial response [B, 1, H, W] before its sigmoid."""
        x = x * (self.mlp(x.mean((2, 3), keepdim=True)) + self.mlp(x.amax((2, 3), keepdim=True))).sigmoid()
        response = self.square(torch.stack((x.mean(1), x.amax(1)), 1))
        return x * response.sigmoid(), response

    def forward(self, x: Tensor) -> Tensor:
        return self._gated(x)[0]


@block("same")
class SquareLSAM(CBAMGate):
    """MS-LSAM with one square kernel for its strips. Unlike CBAM, it gives TR-Loss that kernel's response."""

    def __init__(self, c: int, kernel: int = 3) -> None:
        super().__init__(c, kernel)

    def attend(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._gated(x)
