"""SEAM, and the YOLOv8 head that has it in place of each branch's second convolution."""

from torch import Tensor, nn
from ultralytics.nn.modules import Conv, Detect

from slp_yolo.nn.registry import block
from slp_yolo.nn.units import Attention, convolutions


@block("same")
class SEAM(Attention):
    """Multiplies each channel by a factor in (1, e) that is computed from the whole map. [B, C, H, W] -> the same."""

    def __init__(self, c: int, reduction: int = 16) -> None:
        super().__init__()
        hidden = max(c // reduction, 1)
        self.spatial = nn.Sequential(nn.Conv2d(c, c, 3, padding=1, groups=c), nn.GELU(), nn.BatchNorm2d(c))
        self.mix = nn.Sequential(nn.Conv2d(c, c, 1), nn.GELU(), nn.BatchNorm2d(c))
        self.gate = nn.Sequential(
            nn.Linear(c, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, c, bias=False), nn.Sigmoid()
        )
        for conv in convolutions(self):
            nn.init.xavier_uniform_(conv.weight)

    def forward(self, x: Tensor) -> Tensor:
        summary = self.mix(x + self.spatial(x)).permute(0, 2, 3, 1).mean((1, 2))  # its gradient stays channels-last
        return x * self.gate(summary).exp().to(x.dtype)[..., None, None]


@block("head")
class SEAMDetect(Detect):
    """Per level and branch: a 3x3 unit, SEAM, a 1x1 output."""

    def __init__(self, channels: list[int], nc: int, reg_max: int = 16) -> None:
        super().__init__(nc, reg_max, ch=channels)

        def branch(width: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(Conv(c, width, 3), SEAM(width), nn.Conv2d(width, outputs, 1)) for c in channels
            )

        self.cv2 = branch(max(16, channels[0] // 4, 4 * reg_max), 4 * reg_max)
        self.cv3 = branch(max(channels[0], min(nc, 100)), nc)
