"""ICC's rivals, on the same regions. Each has the weight of the ICC term that it stands in for."""

from collections.abc import Sequence
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slp_yolo.losses.icc import CLASS, INSTANCE, RegionContrast, contrast, fruit_ids, pairs, projector
from slp_yolo.targets import Targets

MOMENTUM = 0.99  # of the target's projector; the network below it is the run's weight average
MOCO_TEMPERATURE = 0.2


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum(0) / counted.sum().clamp(min=1)


class SimCLR(RegionContrast):
    """ICC's instance term alone, which is SimCLR's loss with fruit for pictures."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__(channels)
        self.project = projector(self.width)

    def forward(self, levels: Sequence[Tensor], strides: Sequence[float], targets: Targets) -> Tensor:
        z = F.normalize(self.project(self.regions(levels, strides, targets)))
        return INSTANCE.weight * contrast(z, fruit_ids(targets), targets.valid, INSTANCE.temperature)


class SupCon(SimCLR):
    """ICC's class term alone, with the mean over positives outside the logarithm, as SupCon has it."""

    def forward(self, levels: Sequence[Tensor], strides: Sequence[float], targets: Targets) -> Tensor:
        z = F.normalize(self.project(self.regions(levels, strides, targets)))
        others, positives = pairs(targets.classes, targets.valid)
        surprise = -torch.where(others, z @ z.T / CLASS.temperature, -1e4).log_softmax(1)
        return CLASS.weight * _mean((surprise * positives).sum(1) / positives.sum(1).clamp(min=1), positives.any(1))


class _NormedMLP(nn.Module):
    """Two layers with BatchNorm between them, which BYOL needs. Padding rows stay out of its statistics."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(width, 256, bias=False), nn.Linear(256, 128)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        x = self.first(x)
        x = x - _mean(x, valid[:, None])
        return self.second((x * (_mean(x.square(), valid[:, None]) + 1e-5).rsqrt()).relu())


class BYOL(RegionContrast):
    """From one view of a fruit, predict what a slowly moving copy of the network makes of the other."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__(channels)
        self.project, self.predict = _NormedMLP(self.width), _NormedMLP(128)
        self.target = deepcopy(self.project).requires_grad_(False)

    def forward(
        self, levels: Sequence[Tensor], strides: Sequence[float], targets: Targets, averaged: Sequence[Tensor]
    ) -> Tensor:
        """`averaged` are the same levels from the weight average."""
        valid, half = targets.valid, len(targets.valid) // 2
        with torch.no_grad():
            for slow, fast in zip(self.target.parameters(), self.project.parameters(), strict=True):
                slow.lerp_(fast, 1 - MOMENTUM)
            keys = F.normalize(self.target(self.regions(averaged, strides, targets), valid)).roll(half, 0)
        queries = F.normalize(self.predict(self.project(self.regions(levels, strides, targets), valid), valid))
        usable = valid.roll(half)  # row i of `keys` is the other view of row i
        return INSTANCE.weight * _mean(self.errors(queries, keys, usable), valid & usable)

    def errors(self, queries: Tensor, keys: Tensor, usable: Tensor) -> Tensor:
        """[N], from unit vectors [N, D] and which keys are `usable`."""
        return 2 - 2 * (queries * keys).sum(1)


class MoCo(BYOL):
    """MoCo-v3: BYOL's networks, but a query must pick its own fruit from all those of the other view."""

    def errors(self, queries: Tensor, keys: Tensor, usable: Tensor) -> Tensor:
        view = torch.arange(len(keys), device=keys.device) // (len(keys) // 2)
        logits = torch.where(usable & (view[:, None] == view), queries @ keys.T / MOCO_TEMPERATURE, -1e4)
        return -2 * MOCO_TEMPERATURE * logits.log_softmax(1).diagonal()


CONTRASTS: dict[str, type[RegionContrast]] = {"simclr": SimCLR, "supcon": SupCon, "byol": BYOL, "moco": MoCo}
