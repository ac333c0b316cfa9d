"""MS-LSAM, SLP-Net's multi-scale strip attention (Eqs. 1-4)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slp_yolo.nn.registry import block
from slp_yolo.nn.units import Attention


@block("same")
class MSLSAM(Attention):
    """A channel gate, then a spatial gate made from horizontal and vertical strips. [B, C, H, W] -> the same."""

    def __init__(self, c: int, kernels: Sequence[int] = (7, 11, 21), reduction: int = 16) -> None:
        super().__init__()
        if not isinstance(kernels, Sequence) or not kernels or any(k < 1 or k % 2 == 0 for k in kernels):
            raise ValueError(f"MSLSAM takes a list of odd strip lengths, such as [[7, 11, 21]], not {kernels}.")
        hidden = max(c // reduction, 1)
        self.mlp = nn.Sequential(nn.Conv2d(c, hidden, 1, bias=False), nn.ReLU(), nn.Conv2d(hidden, c, 1, bias=False))
        self.across = nn.ModuleList(nn.Conv2d(2, 1, (1, k), padding=(0, k // 2), bias=False) for k in kernels)
        self.down = nn.ModuleList(nn.Conv2d(2, 1, (k, 1), padding=(k // 2, 0), bias=False) for k in kernels)
        self.reach = max(kernels) // 2

    def channel_gate(self, mean: Tensor, largest: Tensor) -> Tensor:
        """Eq. 1, from and to [B, C, 1, 1]."""
        return (self.mlp(mean) + self.mlp(largest)).sigmoid()

    def strip_weights(self) -> tuple[Tensor, Tensor]:
        """Each direction's strips, padded to the longest so that they run as one: [K, 2, 1, k] and [K, 2, k, 1]."""
        directions: tuple[Any, Any] = (self.across, self.down)
        across, down = (
            torch.cat([F.pad(conv.weight.flatten(2), [self.reach - max(conv.padding)] * 2) for conv in strips])
            for strips in directions
        )
        return across[:, :, None], down[..., None]

    def attend(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output and the strip responses S, [B, K, H, W], before the sigmoid."""
        # Reducing a channels-last view keeps every gradient channels-last, which spares a transpose of each.
        pixels = x.permute(0, 2, 3, 1)
        pooled = (pixels.mean((1, 2)), pixels.flatten(1, 2).max(1).values)
        pixels = pixels * self.channel_gate(*(vector[..., None, None] for vector in pooled)).permute(0, 2, 3, 1)
        summary = torch.stack((pixels.mean(3), pixels.max(3).values), 1)
        strips = torch.maximum(*(F.conv2d(summary, weight, padding="same") for weight in self.strip_weights()))  # Eq. 3
        return (pixels * strips.mean(1).sigmoid()[..., None]).permute(0, 3, 1, 2), strips

    def forward(self, x: Tensor) -> Tensor:
        return self.attend(x)[0]
