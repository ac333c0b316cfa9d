"""Colour jitter as one affine map of RGB, so that a whole batch takes one matrix product."""

from typing import Any

import numpy as np

LUMA = np.array([0.299, 0.587, 0.114])
_CROSS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)  # the cross product with the grey axis


def colour_maps(rng: np.random.Generator, count: int, args: Any) -> np.ndarray:
    """[count, 3, 4]: random maps of (R, G, B, 1) in 0..1, by `hsv_h`, `hsv_s`, `hsv_v`, `contrast` and `bgr`."""
    hue, saturation, value, contrast = (
        rng.uniform(-spread, spread, (count, 1, 1)) for spread in (args.hsv_h, args.hsv_s, args.hsv_v, args.contrast)
    )
    turn = 2 * np.pi * hue
    rotation = np.eye(3) + np.sin(turn) * _CROSS + (1 - np.cos(turn)) * _CROSS @ _CROSS
    linear = (np.eye(3) + saturation * (np.eye(3) - LUMA)) @ rotation * (1 + value) * (1 + contrast)
    linear = np.where(rng.random((count, 1, 1)) < args.bgr, linear[:, ::-1], linear)
    return np.concatenate((linear, np.broadcast_to(-0.45 * contrast * (1 + value), (count, 3, 1))), 2)
