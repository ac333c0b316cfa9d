"""The expectation over distance bins, without the softmax over an inner axis that runtimes transpose twice."""

from typing import Any

import torch
from torch import Tensor, nn

from slp_yolo.nn.deploy.weights import convolution


class PlanarDFL(nn.Module):
    """[B, 4 * bins, A] -> [B, 4, A]: one convolution gives each side's weighted and plain sums of exponentials."""

    def __init__(self, dfl: Any) -> None:
        super().__init__()
        self.bins, steps = dfl.c1, dfl.conv.weight.view(1, -1)
        sides = torch.eye(4).to(steps)
        self.conv = convolution(torch.cat((sides.kron(steps), sides.kron(torch.ones_like(steps))))[..., None, None])

    def forward(self, x: Tensor) -> Tensor:
        b, _, anchors = x.shape
        logits = x.view(b, 4, self.bins, anchors)
        sums = self.conv((logits - logits.amax(2, keepdim=True)).exp().view(b, 4 * self.bins, 1, anchors))
        weighted, total = sums.view(b, 8, anchors).split(4, 1)
        return weighted / total
