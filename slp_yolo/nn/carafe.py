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
        b, c, h, w = x.shape
        logits = self.encode(self.compress(x)).permute(0, 2, 3, 1).reshape(b, h * w, 25, 4)
        weights = logits.transpose(2, 3).softmax(3).to(x.dtype)
        padded = F.pad(x, (2, 2, 2, 2)).permute(0, 2, 3, 1)
        reassemble = _by_rows if self.training else _by_pixels
        return reassemble(weights, padded, h, w).reshape(b, 2 * h, 2 * w, c).permute(0, 3, 1, 2)


def _by_pixels(weights: Tensor, padded: Tensor, h: int, w: int) -> Tensor:
    """One gather of each pixel's 25 neighbours and one [4, 25] x [25, C] product: the least arithmetic."""
    rows, columns, taps = (torch.arange(n, device=padded.device) for n in (h, w, 5))
    corners, offsets = (rows[:, None] * (w + 4) + columns).flatten(), (taps[:, None] * (w + 4) + taps).flatten()
    b, c = padded.shape[0], padded.shape[3]
    neighbours = padded.reshape(b, -1, c).index_select(1, (corners[:, None] + offsets).flatten())
    return (weights @ neighbours.reshape(b, h * w, 25, c)).reshape(b * h, w, 2, 2 * c).transpose(1, 2)


def _by_rows(weights: Tensor, padded: Tensor, h: int, w: int) -> Tensor:
    """A banded matrix times the five rows around each row: a fifth of the memory, and no scatter in the gradient."""
    weights = weights.reshape(-1, w, 2, 10, 5).transpose(1, 2)  # row, dy, x, (dx, tap row), tap column
    columns = torch.arange(w + 4, device=padded.device)
    place = (columns[:w, None, None] + columns[:5, None] == columns).to(weights.dtype)  # x, tap column, padded column
    rows = torch.stack([padded[:, i : i + h] for i in range(5)], 2).reshape(-1, 5 * (w + 4), padded.shape[3])
    return (weights @ place).reshape(-1, 4 * w, 5 * (w + 4)) @ rows
