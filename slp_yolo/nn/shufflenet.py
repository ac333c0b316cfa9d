"""ShuffleNetV2 with LeakyReLU, as NanoDet uses it: SLP-Net's backbone."""

import torch
from torch import Tensor, nn

from slp_yolo.nn.registry import block, stored
from slp_yolo.nn.units import LeakyConv


@block("width")
class ShuffleStem(nn.Module):
    """ImageNet normalisation of RGB in 0..1, a 3x3 unit and a max-pool. [B, 3, H, W] -> [B, c2, H/4, W/4]."""

    mean: Tensor
    std: Tensor

    def __init__(self, c1: int, c2: int) -> None:
        super().__init__()
        if c1 != 3:
            raise ValueError(f"ShuffleStem reads the RGB picture, not {c1} channels: make it the first row.")
        for name, values in (("mean", [0.485, 0.456, 0.406]), ("std", [0.229, 0.224, 0.225])):
            # Rounded as a checkpoint will round them, so that saving and resuming change nothing.
            self.register_buffer(name, torch.tensor(values).half().float().view(1, 3, 1, 1), persistent=False)
        self.conv = LeakyConv(3, c2, 3, 2)
        self.pool = nn.MaxPool2d(3, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.pool(self.conv((x - self.mean) / self.std))


@stored
class ShuffleUnit(nn.Module):
    """Transforms one half of the channels and interleaves it with the other. At stride 2 both halves are computed."""

    def __init__(self, c1: int, c2: int, stride: int) -> None:
        super().__init__()
        c = c2 // 2
        self.branch1 = (
            nn.Sequential(LeakyConv(c1, c1, 3, stride, g=c1, act=False), LeakyConv(c1, c)) if stride > 1 else None
        )
        self.branch2 = nn.Sequential(
            LeakyConv(c1 if stride > 1 else c, c), LeakyConv(c, c, 3, stride, g=c, act=False), LeakyConv(c, c)
        )

    def forward(self, x: Tensor) -> Tensor:
        kept, moved = x.chunk(2, 1) if self.branch1 is None else (self.branch1(x), x)
        return nn.functional.channel_shuffle(torch.cat((kept, self.branch2(moved)), 1), 2)


@block("repeat")
class ShuffleStage(nn.Sequential):
    """`n` units, the first with stride 2. [B, c1, H, W] -> [B, c2, H/2, W/2]."""

    def __init__(self, c1: int, c2: int, n: int) -> None:
        if c2 % 2:
            raise ValueError(f"ShuffleStage needs an even number of channels, not {c2}.")
        super().__init__(ShuffleUnit(c1, c2, 2), *(ShuffleUnit(c2, c2, 1) for _ in range(n - 1)))
