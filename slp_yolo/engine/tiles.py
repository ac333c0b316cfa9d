"""Detection in overlapping tiles of a large photo, with the pieces of a fruit joined across seams."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from ultralytics.data.augment import LetterBox
from ultralytics.utils.ops import scale_boxes

OVERLAP = 0.25  # the least share of a tile that its neighbour also covers
MOST_TILES = 4096
TILES_AT_ONCE = 4


def windows(height: int, width: int, tile: int) -> np.ndarray:
    """[T, 4] x1, y1, x2, y2: evenly spaced tiles of one size that cover the photo."""
    ys, xs = (
        np.linspace(0, max(side - tile, 0), 1 + math.ceil(max(side - tile, 0) / (tile * (1 - OVERLAP)))).round()
        for side in (height, width)
    )
    if len(ys) * len(xs) > MOST_TILES:
        raise ValueError(f"tile={tile} cuts a {width}x{height} photo into over {MOST_TILES} tiles: use a larger one.")
    return np.array([(x, y, min(x + tile, width), min(y + tile, height)) for y in ys for x in xs], int)


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:4] - boxes[..., :2]).clip(0).prod(-1)


def _common(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate((np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:4], b[..., 2:4])), -1)


def _links(rows: np.ndarray, cut: np.ndarray, members: list[np.ndarray], tiles: np.ndarray, by_class: bool) -> list:
    """Pairs of rows from two tiles that look like one fruit where both tiles see it, most convincing first."""
    links: list[tuple[float, int, int]] = []
    for s, t in combinations(range(len(tiles)), 2):
        shared = _common(tiles[s], tiles[t])
        if not _area(shared):
            continue
        i, j = (own[_area(_common(rows[own], shared)) > 0] for own in (members[s], members[t]))
        a, b = _common(rows[i], shared)[:, None], _common(rows[j], shared)[None]
        both = _area(_common(a, b))
        iou = both / (_area(a) + _area(b) - both)
        # A piece lies within its whole. Two pieces of a slanted fruit share only a corner of their boxes.
        within = np.maximum(both / _area(a) * cut[i, None], both / _area(b) * cut[j])
        same = (iou > 0.5) | (within > 0.6) | (cut[i, None] & cut[j] & (iou > 0.1))
        p, q = np.nonzero(same & ((rows[i, None, 5] == rows[j, 5]) | (not by_class)))
        links += zip(iou[p, q] * rows[i[p], 4] * rows[j[q], 4], i[p].tolist(), j[q].tolist(), strict=True)
    return [link[1:] for link in sorted(links, reverse=True)]


def join(found: Sequence[np.ndarray], tiles: np.ndarray, by_class: bool = False) -> np.ndarray:
    """Each tile's detections (x1, y1, x2, y2, score, class, in the photo's pixels) as one list, best first.

    `by_class` keeps detections of different classes apart, as multi-label validation needs.
    """
    rows = np.concatenate(found)
    tile = np.repeat(np.arange(len(tiles)), [len(part) for part in found])
    seams = tiles != np.concatenate((tiles[:, :2].min(0), tiles[:, 2:].max(0)))
    margin = 0.015 * (tiles[0, 2:] - tiles[0, :2]).max()
    cut = (seams[tile] & (np.abs(rows[:, :4] - tiles[tile]) < margin)).any(1)

    groups = [{int(own): row} for row, own in enumerate(tile)]  # a fruit has at most one row from each tile
    for i, j in _links(rows, cut, [np.flatnonzero(tile == t) for t in range(len(tiles))], tiles, by_class):
        if not groups[i].keys() & groups[j].keys():
            groups[i].update(groups[j])
            for row in groups[j].values():
                groups[row] = groups[i]

    interiors, joined = tiles + seams * margin * np.array([1, 1, -1, -1]), []
    for group in {id(group): list(group.values()) for group in groups}.values():
        best = max(group, key=lambda row: rows[row, 4])
        fruit = rows[best].copy()
        if cut[best]:
            pieces = [row for row in group if rows[row, 4] >= fruit[4] / 4]
            fruit[:2], fruit[2:4] = rows[pieces, :2].min(0), rows[pieces, 2:4].max(0)
            seen_whole = ((interiors[:, :2] <= fruit[:2]) & (fruit[2:4] <= interiors[:, 2:])).all(1).any()
            if len(pieces) == 1 and seen_whole:
                continue  # a tile that saw this place with its surroundings found nothing there
        joined.append(fruit)
    result = np.array(joined, rows.dtype).reshape(-1, 6)
    return result[np.argsort(-result[:, 4], kind="stable")]


def detect_tiled(
    photo: np.ndarray,
    tile: int,
    backend: Any,
    shape: Sequence[int],
    suppress: Callable[[Any], list[Tensor]],
    by_class: bool = False,
) -> Tensor:
    """[n, 6] detections in an RGB photo. Each tile is letterboxed to `shape`; `suppress` is the NMS of raw outputs."""
    tiles = windows(photo.shape[0], photo.shape[1], tile)
    shrinking = (tiles[0, 2:] - tiles[0, :2]).max() > 2 * max(shape)
    letterbox = LetterBox(tuple(shape), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)
    found = []
    for group in np.split(tiles, range(TILES_AT_ONCE, len(tiles), TILES_AT_ONCE)):
        pixels = torch.from_numpy(np.stack([letterbox(image=photo[y1:y2, x1:x2]) for x1, y1, x2, y2 in group]))
        images = pixels.to(backend.device).permute(0, 3, 1, 2).contiguous() / 255
        for rows, (x1, y1, x2, y2) in zip(suppress(backend(images)), group.tolist(), strict=True):
            rows = rows[:, :6].float().cpu()
            rows[:, :4] = scale_boxes(shape, rows[:, :4], (y2 - y1, x2 - x1)) + torch.tensor([x1, y1, x1, y1])
            found.append(rows.numpy())
    return torch.from_numpy(join(found, tiles, by_class))
