"""Forms for NCNN, which has no gather and at most four axes besides the batch."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn


class UnfoldedCARAFE(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.kernels = nn.Sequential(block.compress, block.encode)

    def forward(self, x: Tensor) -> Tensor:
        b, c, h, w = x.shape
        weights = self.kernels(x).view(b, 25, 4, h * w).softmax(1).permute(0, 3, 1, 2)
        neighbours = F.unfold(x, 5, padding=2).view(b, c, 25, h * w).permute(0, 3, 1, 2)
        return F.pixel_shuffle((neighbours @ weights).permute(0, 2, 3, 1).reshape(b, 4 * c, h, w), 2)
