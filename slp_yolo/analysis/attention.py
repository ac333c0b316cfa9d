"""Where a model's attention lies, and SLP-Net's edge concentration score (ECS, Eq. 14)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from slp_yolo.engine.coco import BUCKETS, SHAPES, Scene, in_buckets
from slp_yolo.engine.scores import Scores
from slp_yolo.nn.units import Attention


class Heat(NamedTuple):
    """The cells of a map that a photo touches."""

    values: np.ndarray  # [h, w]
    extent: np.ndarray  # the photo's x1, y1, x2, y2 in cells

    @classmethod
    def cut(cls, values: np.ndarray, extent: np.ndarray) -> "Heat":
        (x1, y1), (x2, y2) = np.floor(extent[:2]).astype(int), np.ceil(extent[2:]).astype(int)
        return cls(values[y1:y2, x1:x2].copy(), extent - [x1, y1, x1, y1])


class Watcher:
    """After each forward pass, holds the maps [B, h, w] of the finest level.

    `gate` is the factor by which the first attention block there scales a cell, as a mean over channels. `feature` is
    the mean absolute value of that block's output or, in a model with no attention, of what the head reads.
    """

    def __init__(self, model: Any) -> None:
        self.maps: dict[str, Tensor] = {}
        self.block = ""
        self._hooks = [
            model.register_forward_pre_hook(lambda *_: self.maps.clear()),
            model.model[-1].register_forward_pre_hook(self._before_head),
            *(m.register_forward_hook(self._after_attention) for m in model.modules() if isinstance(m, Attention)),
        ]

    def close(self) -> None:
        """Leave the model as it was, so that it can be timed."""
        for hook in self._hooks:
            hook.remove()

    def _before_head(self, _head: nn.Module, inputs: tuple[list[Tensor]]) -> None:
        self.maps.setdefault("feature", inputs[0][0].float().abs().mean(1))

    def _after_attention(self, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if "gate" not in self.maps or output.shape[3] > self.maps["gate"].shape[2]:
            # The quotient is the gate of any block that multiplies its input, however the block computes it.
            gate = (output.float() / inputs[0]).nanmean(1).nan_to_num()
            self.maps.update(gate=gate, feature=output.float().abs().mean(1))
            self.block = type(module).__name__


def edge_concentration(heat: Heat, box: np.ndarray) -> float:
    """The mean on the cells of a box's outline and their neighbours, over the photo's mean. `box` is in 0..1."""
    corners = heat.extent[:2] + box.reshape(2, 2) * (heat.extent[2:] - heat.extent[:2])
    (x1, y1), (x2, y2) = np.floor(corners[0]).astype(int), np.ceil(corners[1]).astype(int)
    strip = np.zeros(heat.values.shape, bool)
    strip[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = True
    strip[y1 + 2 : max(y2 - 2, 0), x1 + 2 : max(x2 - 2, 0)] = False
    return float(heat.values[strip].mean() / whole) if (whole := heat.values.mean()) else 1.0


def ecs_by_shape(scenes: Sequence[Scene], heats: dict[str, dict[str, Heat]]) -> Scores:
    """`ECS_G1` to `ECS_G4` on the gate and `feature_ECS_G1` and so on, from each kind of map by photo path."""
    inside = np.concatenate([in_buckets(scene.truth) for scene in scenes], 1)
    scores: Scores = {}
    for kind, prefix in (("gate", "ECS"), ("feature", "feature_ECS")):
        maps = heats.get(kind, {})
        each = [edge_concentration(maps[str(photo.path)], box) for photo, _ in scenes if maps for box in photo.boxes]
        for shape in SHAPES:
            chosen = inside[BUCKETS.index(shape)]
            scores[f"{prefix}_{shape}"] = float(np.array(each)[chosen].mean()) if maps and chosen.any() else None
    return scores
