"""Hide a share of every fruit's box behind a piece of its own photo."""

import math
import zlib

import numpy as np
import torch
from torch import Tensor

from slp_yolo.data.dataset import Photo

CANDIDATES = 32  # places from which the cover might be cut


def hide_fruit(pixels: Tensor, photo: Photo, share: float) -> None:
    """Cover an ellipse with this share, at most 0.78, of each box's area in `pixels` [3, H, W], in place.

    The ellipse lies inside the box, so the fruit mostly keeps its extent and its label stays right. A larger share
    covers all that a smaller one does. The cover is cut where the photo has the least fruit, since a flat colour would
    favour models trained with erasing.
    """
    rng, source = np.random.default_rng(zlib.crc32(photo.boxes.tobytes())), pixels.clone()
    size = np.array([pixels.shape[2], pixels.shape[1]])
    boxes, scale = photo.boxes * np.tile(size, 2), math.sqrt(4 * share / math.pi)
    for box in boxes:
        extent = box[2:] - box[:2]
        start = box[:2] + rng.uniform(0.15, 0.85, 2) * (1 - scale) * extent
        (x, y), sides = start.round().astype(int), ((start + scale * extent).round() - start.round()).astype(int)
        corners = (rng.random((CANDIDATES, 1, 2)) * (size - sides + 1)).astype(int)
        shared = np.minimum(corners + sides, boxes[:, 2:]) - np.maximum(corners, boxes[:, :2])
        (u, v), (w, h) = corners[shared.clip(0).prod(2).sum(1).argmin(), 0], sides
        across, down = ((2 * torch.arange(n, device=pixels.device) + 1) / n - 1 for n in (w, h))
        place = pixels[:, y : y + h, x : x + w]
        place.copy_(source[:, v : v + h, u : u + w].where(across**2 + down[:, None] ** 2 <= 1, place))
