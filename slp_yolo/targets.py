"""A batch's boxes in the form that every loss reads."""

from typing import NamedTuple

import torch
from torch import Tensor


class Targets(NamedTuple):
    """All boxes of a batch as one list of N rows, padded with invalid rows so that few values of N occur.

    With several views, the rows of each view follow those of the last, in the same order.
    """

    image: Tensor  # [N] index in the batch
    boxes: Tensor  # [N, 4] x1, y1, x2, y2 in pixels
    classes: Tensor  # [N]
    valid: Tensor  # [N] bool

    @classmethod
    def padded(cls, image: Tensor, boxes: Tensor, classes: Tensor) -> "Targets":
        """From image indices [V, n], boxes [V, n, 4] and classes [V, n] of V views. No box is ever dropped."""
        views, n = image.shape
        step = max(16, 1 << max(n.bit_length() - 2, 0))  # two sizes per doubling
        rows = max(-(-n // step), 1) * step

        def pad(values: Tensor, fill: float) -> Tensor:
            return torch.cat((values, values.new_full((views, rows - n, *values.shape[2:]), fill)), 1).flatten(0, 1)

        unit = pad(boxes.float(), 0)
        valid = pad(torch.ones_like(image, dtype=torch.bool), False)
        unit[:, 2:] += ~valid[:, None]  # a real area keeps the geometry of invalid rows finite
        return cls(pad(image.long(), 0), unit, pad(classes.long(), 0), valid)

    def to(self, device: torch.device) -> "Targets":
        return Targets(*(tensor.to(device, non_blocking=True) for tensor in self))
