"""The blocks of MobileNetV4, so that a checkpoint with this backbone holds none of timm's classes."""

from torch import Tensor, nn

from slp_yolo.nn.registry import block
from slp_yolo.nn.units import LeakyConv


@block("width")
class ReLUConv(LeakyConv):
    """The same unit with a plain ReLU, which every runtime folds into the convolution."""

    def __init__(self, c1: int, c2: int, k: int = 1, s: int = 1, g: int = 1, act: bool = True) -> None:
        super().__init__(c1, c2, k, s, g, act=False)
        self.act = nn.ReLU(inplace=True) if act else nn.Identity()


@block("width")
class UIB(nn.Module):
    """The universal inverted bottleneck: depthwise, expansion, depthwise, projection. A kernel of 0 is left out."""

    def __init__(self, c1: int, c2: int, first: int = 0, middle: int = 3, expand: float = 2, stride: int = 1) -> None:
        super().__init__()
        if stride > 1 and not (first or middle):
            raise ValueError("A UIB with a stride needs a depthwise kernel to take it.")
        wide = round(c1 * expand)
        self.units = nn.Sequential(
            *([ReLUConv(c1, c1, first, 1 if middle else stride, c1, act=False)] if first else []),
            ReLUConv(c1, wide),
            *([ReLUConv(wide, wide, middle, stride, wide)] if middle else []),
            ReLUConv(wide, c2, act=False),
        )
        self.add = c1 == c2 and stride == 1

    def forward(self, x: Tensor) -> Tensor:
        return x + self.units(x) if self.add else self.units(x)
