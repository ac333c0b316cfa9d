"""A fruit's outline, guessed from its box and pixels, so that its box stays tight when the picture turns.

The ellipses that touch all four sides of a box differ in one number, their slant: 0 is upright, and towards 1 or -1
they narrow onto one of the diagonals. A box's slant is the one whose ellipse best covers the fruit's colours.
"""

import cv2
import numpy as np

SLANTS = np.linspace(-0.8, 0.8, 17)  # a real fruit is blunter than the narrowest ellipses
CELLS, RING = 24, 6  # a box is sampled on this many cells a side, with this many more of its surroundings
LEVELS = 12  # of each colour channel

_AT = (np.arange(-RING, CELLS + RING) + 0.5) / CELLS * 2 - 1
_X, _Y = (axis.ravel() for axis in np.meshgrid(_AT, _AT))
_BOX = np.maximum(abs(_X), abs(_Y)) < 1
_ELLIPSES = _X**2 - 2 * SLANTS[:, None] * _X * _Y + _Y**2 < 1 - SLANTS[:, None] ** 2


def slants(pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[n] for RGB `pixels` [h, w, 3] and their `boxes` [n, 4], given as shares of the photo."""
    found = np.zeros(len(boxes))
    for i, (x1, y1, x2, y2) in enumerate(boxes * np.tile(pixels.shape[1::-1], 2)):
        x, y = ((low + (_AT + 1) / 2 * (high - low)).astype(int) for low, high in ((x1, x2), (y1, y2)))
        patch = pixels[y.clip(0, pixels.shape[0] - 1)[:, None], x.clip(0, pixels.shape[1] - 1)]
        light, *chroma = cv2.cvtColor(patch, cv2.COLOR_RGB2LAB).reshape(-1, 3).T.astype(int)
        levels = [light * LEVELS // 256, *((c - c.min()) * LEVELS // (np.ptp(c) + 1) for c in chroma)]
        colour = np.ravel_multi_index(levels, (LEVELS,) * 3)
        inside, around = (np.bincount(colour[part], minlength=LEVELS**3) / part.sum() for part in (_BOX, ~_BOX))
        fruit = inside[colour] / (inside + around)[colour]
        # The correlation of each ellipse with the cells of the box that look like fruit.
        shapes = _ELLIPSES[:, _BOX] - _ELLIPSES[:, _BOX].mean(1, keepdims=True)
        fit = shapes @ fruit[_BOX] / np.linalg.norm(shapes, axis=1)
        found[i] = SLANTS[(fit - 1e-6 * abs(SLANTS)).argmax()]
    return found


def ellipse_boxes(matrices: np.ndarray, boxes: np.ndarray, slant: np.ndarray) -> np.ndarray:
    """[n, 4]: the box around each box's ellipse after its own one of `matrices` [n, 3, 3]."""
    turn = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    unit = np.stack(np.broadcast_arrays(np.cos(turn), np.cos(turn - np.arccos(slant)[:, None])), 1)
    return bounds(matrices, boxes[:, :2, None] + (unit + 1) / 2 * (boxes[:, 2:] - boxes[:, :2])[..., None])


def hulls(matrices: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[n, 4]: the box around each box's corners after its own one of `matrices` [n, 3, 3]."""
    return bounds(matrices, np.stack((boxes[:, [0, 2, 2, 0]], boxes[:, [1, 1, 3, 3]]), 1))


def bounds(matrices: np.ndarray, points: np.ndarray) -> np.ndarray:
    mapped = matrices[..., :2] @ points + matrices[..., 2:]
    points = mapped[:, :2] / np.maximum(mapped[:, 2:], 1e-6)
    return np.concatenate((points.min(2), points.max(2)), 1)
