"""Grad-CAM: which cells of the neck's maps raise the scores of the detections that are kept."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.utils.nms import non_max_suppression


class GradCAM:
    """Call it with a picture [1, 3, H, W] for two maps [H, W] in 0..1, all zero if nothing is above `conf`.

    Grad-CAM weights each channel by its gradient's mean over the map. A detector's gradient lies on a few cells and
    often cancels in that mean, so HiResCAM, which weights each cell by its own gradient, is given too.
    """

    def __init__(self, model: Any, conf: float) -> None:
        # A copy, because tensors that were made while validating cannot enter a gradient.
        self.model, self.conf = deepcopy(model).float().requires_grad_(False), conf
        self.model.model[-1].register_forward_pre_hook(self._cut)

    def _cut(self, _head: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Start the gradient at the head's inputs, so that nothing below them is recorded."""
        self.levels = [level.detach().requires_grad_() for level in inputs[0]]
        return (list(self.levels), *inputs[1:])

    def _kept_scores(self, output: Tensor) -> Tensor:
        if output.shape[2] == 6:  # a head without NMS gives finished rows
            return output[0, output[0, :, 4] > self.conf, 4]
        _, (kept,) = non_max_suppression(output.detach().clone(), self.conf, 0.7, return_idxs=True, max_time_img=1e9)
        return output[0, 4:, kept.long().flatten()].amax(0)

    def __call__(self, picture: Tensor) -> dict[str, np.ndarray]:
        with torch.enable_grad():
            gradients = torch.autograd.grad(self._kept_scores(self.model(picture)[0]).sum(), self.levels)
        maps = {}
        for name, weights in (("Grad-CAM", [g.mean((2, 3), keepdim=True) for g in gradients]), ("HiResCAM", gradients)):
            total = picture.new_zeros(picture.shape[2:])
            for level, weight in zip(self.levels, weights, strict=True):
                heat = (weight * level.detach()).sum(1, keepdim=True).relu()
                total += F.interpolate(heat / heat.max().clamp(min=1e-30), total.shape, mode="bilinear")[0, 0]
            maps[name] = (total / total.max().clamp(min=1e-30)).cpu().numpy()
        return maps
