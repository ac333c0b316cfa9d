"""Grad-CAM: which cells of the neck's maps raise the scores of the detections that are kept."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.utils.nms import non_max_suppression


class GradCAM:
    """Call it with a picture [1, 3, H, W] for a map [H, W] in 0..1, all zero if nothing is above `conf`."""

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

    def __call__(self, picture: Tensor) -> np.ndarray:
        with torch.enable_grad():
            gradients = torch.autograd.grad(self._kept_scores(self.model(picture)[0]).sum(), self.levels)
        total = picture.new_zeros(picture.shape[2:])
        for level, gradient in zip(self.levels, gradients, strict=True):
            heat = (gradient.mean((2, 3), keepdim=True) * level.detach()).sum(1, keepdim=True).relu()
            total += F.interpolate(heat / heat.max().clamp(min=1e-30), total.shape, mode="bilinear")[0, 0]
        return (total / total.max().clamp(min=1e-30)).cpu().numpy()
