"""DySample: upsampling by bilinear samples at predicted positions."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slp_yolo.nn.registry import block


@block("same")
class DySample(nn.Module):
    """Each group of channels shifts the sample points of a bilinear x2. [B, C, H, W] -> [B, C, 2H, 2W]."""

    def __init__(self, c: int, groups: int = 4) -> None:
        super().__init__()
        if c % groups:
            raise ValueError(f"DySample cannot divide {c} channels into {groups} groups.")
        self.groups = groups
        self.offset = nn.Conv2d(c, 2 * groups * 4, 1)  # axis (x, y), group, sub-pixel
        nn.init.normal_(self.offset.weight, std=0.001)
        self.offset.bias = nn.Parameter(torch.zeros(2 * groups * 4))

    def forward(self, x: Tensor) -> Tensor:
        b, c, h, w = x.shape
        exact = torch.promote_types(x.dtype, torch.float32)  # half precision cannot place a point within a pixel
        dx, dy = (0.25 * F.pixel_shuffle(self.offset(x), 2).to(exact)).chunk(2, 1)
        columns, rows = ((torch.arange(2 * n, device=x.device, dtype=exact) + 0.5) / 2 for n in (w, h))
        grid = torch.stack(((columns + dx) / w, (rows[:, None] + dy) / h), -1).flatten(0, 1) * 2 - 1
        grouped = x.to(exact).reshape(b * self.groups, -1, h, w)
        sampled = F.grid_sample(grouped, grid, padding_mode="border", align_corners=False)
        return sampled.reshape(b, c, 2 * h, 2 * w).to(x.dtype)
