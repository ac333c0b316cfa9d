"""CARAFE: upsampling by kernels that are predicted for each output pixel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from slp_yolo.nn.registry import block


@block("same")
class CARAFE(nn.Module):
    """Each output pixel is a softmax-weighted sum over 5x5 input pixels. [B, C, H, W] -> [B, C, 2H, 2W]."""

    def __init__(self, c: int, hidden: int = 64) -> None:
        super().__init__()
        self.compress = Conv(c, hidden)
        self.encode = Conv(hidden, 25 * 4, 3, act=False)  # channel = 4 * tap + 2 * dy + dx

    def forward(self, x: Tensor) -> Tensor:
        # One input row's outputs are a banded matrix times the five rows around it. That takes a fifth of the
        # memory of unfolding 25 taps, and both directions of the gradient are ordinary matrix products.
        b, c, h, w = x.shape
        logits = self.encode(self.compress(x)).permute(0, 2, 3, 1).reshape(b * h, w, 25, 4)
        weights = logits.transpose(2, 3).softmax(3).to(x.dtype).reshape(b * h, w, 2, 2, 5, 5)
        weights = weights.permute(0, 2, 1, 3, 4, 5).reshape(b * h, 2, w, 10, 5)  # row, dy, x, (dx, tap row), tap column
        columns = torch.arange(w + 4, device=x.device)
        place = (columns[:w, None, None] + columns[:5, None] == columns).to(x.dtype)  # x, tap column, padded column
        band = (weights @ place).reshape(b * h, 4 * w, 5 * (w + 4))
        padded = F.pad(x, (2, 2, 2, 2)).permute(0, 2, 3, 1)
        rows = torch.stack([padded[:, i : i + h] for i in range(5)], 2).reshape(b * h, 5 * (w + 4), c)
        return (band @ rows).reshape(b, 2 * h, 2 * w, c).permute(0, 3, 1, 2)
