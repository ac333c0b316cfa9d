"""The NanoDet-Plus head, and the larger auxiliary branch that can guide its training."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Detect

from slp_yolo.nn.ghost_pan import GhostPAN
from slp_yolo.nn.registry import block
from slp_yolo.nn.units import convolutions, separable

PRIOR = -4.595  # the logit of 0.01


def _output(c1: int, c2: int) -> nn.Sequential:
    # Ultralytics finds a branch's last convolution at index 2, to keep it out of INT8 and to reorder its classes.
    return nn.Sequential(nn.Identity(), nn.Identity(), nn.Conv2d(c1, c2, 1))


@block("head")
class NanoDetect(Detect):
    """Per level, two separable units shared by boxes and classes, then a 1x1 output. Decoding is Ultralytics'."""

    def __init__(self, channels: list[int], nc: int, reg_max: int = 8) -> None:
        super().__init__(nc, reg_max, ch=channels)
        self.towers = nn.ModuleList(nn.Sequential(separable(c, c), separable(c, c)) for c in channels)
        self.cv2 = nn.ModuleList(_output(c, 4 * reg_max) for c in channels)
        self.cv3 = nn.ModuleList(_output(c, nc) for c in channels)
        for conv in convolutions(self.towers, self.cv2, self.cv3):
            nn.init.normal_(conv.weight, std=0.01)
        if reg_max > 1:  # NanoDet does not count the fixed bin positions as parameters
            self.dfl.conv.register_buffer("weight", self.dfl.conv._parameters.pop("weight").data)

    def forward_head(
        self, x: list[Tensor], box_head: nn.Module | None = None, cls_head: nn.Module | None = None
    ) -> dict[str, Tensor]:
        return super().forward_head([tower(m) for tower, m in zip(self.towers, x, strict=True)], box_head, cls_head)

    def bias_init(self) -> None:
        for conv in convolutions(self.cv2, self.cv3):
            assert conv.bias is not None
            nn.init.constant_(conv.bias, PRIOR)


class AuxiliaryBranch(nn.Module):
    """A second GhostPAN and a full-convolution head shared by all levels. It exists only while training."""

    def __init__(self, neck: GhostPAN, width: int, head: Detect) -> None:
        super().__init__()
        c = 2 * width

        def tower(outputs: int, bias: float) -> nn.Sequential:
            layers: list[nn.Module] = []
            for _ in range(4):
                norm = nn.GroupNorm(next(g for g in (32, 16, 8, 4) if c % g == 0), c)
                layers += [nn.Conv2d(c, c, 3, padding=1, bias=False), norm, nn.LeakyReLU(0.1, inplace=True)]
            last = nn.Conv2d(c, outputs, 3, padding=1)
            last.bias = nn.Parameter(torch.full((outputs,), bias))
            return nn.Sequential(*layers, last)

        self.neck = deepcopy(neck).requires_grad_()
        self.scores, self.boxes = tower(head.nc, PRIOR), tower(4 * head.reg_max, 0.0)
        self.scales = nn.Parameter(torch.ones(head.nl))
        for conv in convolutions(self.scores, self.boxes):
            nn.init.normal_(conv.weight, std=0.01)

    def forward(self, backbone: list[Tensor], refined: list[Tensor]) -> dict[str, Tensor]:
        """Box logits [B, 4 * bins, A] and class logits [B, nc, A], as the main head gives them."""
        maps = [torch.cat(pair, 1) for pair in zip(refined, self.neck(backbone), strict=True)]
        return {
            "boxes": torch.cat([self.boxes(x).flatten(2) * s for x, s in zip(maps, self.scales, strict=True)], 2),
            "scores": torch.cat([self.scores(x).flatten(2) for x in maps], 2),
        }
