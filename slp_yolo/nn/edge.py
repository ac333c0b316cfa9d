"""The two blocks that make `slpnet-edge.yaml`'s neck and head cheap."""

from torch import Tensor, nn
from ultralytics.nn.modules import Conv, Detect

from slp_yolo.nn.mobilenet import ReLUConv
from slp_yolo.nn.registry import block


@block("width")
class UpSum(nn.Module):
    """Adds a map of half the size to a finer one. Both are first brought to `c2` channels."""

    def __init__(self, c1: list[int], c2: int) -> None:
        super().__init__()
        if isinstance(c1, int) or len(c1) != 2:
            raise ValueError("UpSum reads two layers: a fine one, then one of half its size.")
        self.fine, self.coarse = (ReLUConv(c, c2, act=False) for c in c1)
        self.up = nn.Upsample(scale_factor=2, mode="bilinear")

    def forward(self, maps: list[Tensor]) -> Tensor:
        return (self.fine(maps[0]) + self.up(self.coarse(maps[1]))).relu_()


@block("head")
class SlimDetect(Detect):
    """YOLO11's head with branches of `width` channels, where stock's are at least 64 wide and cost as much as our
    whole backbone.
    """

    def __init__(self, channels: list[int], nc: int, width: int = 32, reg_max: int = 16) -> None:
        super().__init__(nc, reg_max, ch=channels)

        def separable(c: int) -> nn.Sequential:
            return nn.Sequential(Conv(c, c, 3, g=c), Conv(c, width))

        self.cv2 = nn.ModuleList(
            nn.Sequential(Conv(c, width, 3), Conv(width, width, 3), nn.Conv2d(width, 4 * reg_max, 1)) for c in channels
        )
        self.cv3 = nn.ModuleList(
            nn.Sequential(separable(c), separable(width), nn.Conv2d(width, nc, 1)) for c in channels
        )
