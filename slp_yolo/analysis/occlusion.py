"""Hide a share of every fruit behind a piece of its own photo."""

import zlib

import numpy as np
from torch import Tensor

from slp_yolo.data.dataset import Photo

CANDIDATES = 32  # places from which the cover might be cut


def hide_fruit(pixels: Tensor, photo: Photo, share: float) -> None:
    """Cover a band across the long side of each box of `pixels` [3, H, W], in place.

    Both ends of the fruit stay in view, so its box is still right. A larger share covers all that a smaller one does.
    The cover is cut where the photo has the least fruit: a flat colour would favour models trained with erasing.
    """
    rng, source = np.random.default_rng(zlib.crc32(photo.boxes.tobytes())), pixels.clone()
    size = np.array([pixels.shape[2], pixels.shape[1]])
    boxes = photo.boxes * np.tile(size, 2)
    for box in boxes:
        start, end, place = box[:2].copy(), box[2:].copy(), rng.uniform(0.25, 0.75)
        axis = (end - start).argmax()
        length = end[axis] - start[axis]
        start[axis] += place * (1 - share) * length
        end[axis] = start[axis] + share * length
        (x, y), sides = start.round().astype(int), (end.round() - start.round()).astype(int)
        corners = (rng.random((CANDIDATES, 1, 2)) * (size - sides + 1)).astype(int)
        shared = np.minimum(corners + sides, boxes[:, 2:]) - np.maximum(corners, boxes[:, :2])
        (u, v), (w, h) = corners[shared.clip(0).prod(2).sum(1).argmin(), 0], sides
        pixels[:, y : y + h, x : x + w] = source[:, v : v + h, u : u + w]
