"""Base classes and the convolution units that several blocks share."""

from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from slp_yolo.nn.registry import stored


class Mergeable(nn.Module):
    """A block that `fuse()` replaces with a simpler one of equal output."""

    def merged(self) -> nn.Module:
        raise NotImplementedError


class Attention(nn.Module):
    """A block that reweights one map. ICC reads the map that enters it, and TR-Loss the responses that it names."""

    def attend(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the map that TR-Loss regularises: by default the output itself."""
        y = self(x)
        return y, y


@stored
class LeakyConv(Conv):
    """NanoDet's unit: convolution, BatchNorm with PyTorch's defaults, LeakyReLU."""

    def __init__(self, c1: int, c2: int, k: int = 1, s: int = 1, g: int = 1, act: bool = True) -> None:
        super().__init__(c1, c2, k, s, g=g, act=act and nn.LeakyReLU(0.1, inplace=True))

    def restore_norm(self) -> None:
        """Undo Ultralytics' reset of every BatchNorm, whose larger eps would distort ImageNet weights."""
        self.bn.eps, self.bn.momentum = 1e-5, 0.1


def separable(c1: int, c2: int, stride: int = 1, act: bool = True) -> nn.Sequential:
    """A depthwise 5x5 unit, then a 1x1 unit."""
    return nn.Sequential(LeakyConv(c1, c1, 5, stride, g=c1, act=act), LeakyConv(c1, c2, act=act))


def convolutions(*modules: nn.Module) -> list[nn.Conv2d]:
    return [m for module in modules for m in module.modules() if isinstance(m, nn.Conv2d)]
