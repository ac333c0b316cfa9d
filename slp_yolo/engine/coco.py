"""Average precision by COCO's protocol, overall and in buckets of box size and shape.

Matching is done once. After that, AP for any weighting of the photos is a few cumulative sums, which is what makes a
bootstrap affordable. Shapes: P photos, D detections, G true boxes, K buckets, T IoU thresholds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torchvision.ops import box_iou

from slp_yolo.data.dataset import Photo

IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
MOST_DETECTIONS = 100  # of one class in one photo
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO includes both ends
SHAPES = {"G1": (0, 2.5), "G2": (2.5, 5), "G3": (5, 8), "G4": (8, np.inf)}  # long side over short, upper end excluded
BUCKETS = ("all", *SIZES, *SHAPES)


class Scene(NamedTuple):
    """A photo and a detector's answer to it."""

    photo: Photo
    found: np.ndarray  # [D, 6] x1, y1, x2, y2 in the photo's pixels, confidence, class; most confident first

    @property
    def truth(self) -> np.ndarray:
        """[G, 4] in pixels. Rounding undoes the error of storing shares, so a 32 px box is on its bucket's edge."""
        return (self.photo.boxes.astype(float) * ([self.photo.width, self.photo.height] * 2)).round(2)

    def overlaps(self) -> np.ndarray:
        """[D, G] IoU."""
        return box_iou(torch.from_numpy(self.found[:, :4]), torch.from_numpy(self.truth)).nan_to_num().numpy()


def in_buckets(boxes: np.ndarray) -> np.ndarray:
    """[K, n] bool for boxes [n, 4] in pixels."""
    sides = boxes[:, 2:4] - boxes[:, :2]
    area, ratio = sides.prod(1).round(6), (sides.max(1) / sides.min(1).clip(1e-9)).round(6)
    sizes = ((low <= area) & (area <= high) for low, high in SIZES.values())
    shapes = ((low <= ratio) & (ratio < high) for low, high in SHAPES.values())
    return np.stack([np.ones(len(boxes), bool), *sizes, *shapes])


def match(scene: Scene) -> np.ndarray:
    """[K, T, D]: the true box that each detection takes, or -1. A box in the bucket is preferred to any outside it."""
    overlaps = scene.overlaps() * (scene.found[:, 5, None] == scene.photo.classes)
    inside = in_buckets(scene.truth)[:, None]
    boxes = np.arange(overlaps.shape[1])
    free = np.ones((len(BUCKETS), len(IOUS), len(boxes)), bool)
    taken = np.full((len(BUCKETS), len(IOUS), len(overlaps)), -1)
    for detection in np.flatnonzero((overlaps >= IOUS[0]).any(1)):
        merit = (overlaps[detection] + inside) * (free & (overlaps[detection] >= IOUS[:, None]))
        best = boxes[-1] - merit[..., ::-1].argmax(2)  # of equals, COCO takes the last
        taken[..., detection] = np.where(merit.any(2), best, -1)
        free &= taken[..., detection, None] != boxes
    return taken


class _Ranking(NamedTuple):
    """One class's detections in all photos, most confident first."""

    photo: np.ndarray  # [D]
    hit: np.ndarray  # [K, T, D] matched to a box in the bucket
    counted: np.ndarray  # [K, T, D] a hit, or unmatched and itself in the bucket
    boxes: np.ndarray  # [K, P] true boxes


class Matches:
    """All detections of a split against its true boxes. `classes` are those that have any."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        hits, counted, inside = [], [], []
        for scene in scenes:
            taken = match(scene)
            inside.append(in_buckets(scene.truth))
            padded = np.pad(inside[-1], ((0, 0), (0, 1)))  # so that -1 reads False
            hits.append(padded[np.arange(len(BUCKETS))[:, None, None], taken])
            counted.append(hits[-1] | ((taken < 0) & in_buckets(scene.found)[:, None]))
        hit, count = np.concatenate(hits, 2), np.concatenate(counted, 2)
        found = np.concatenate([scene.found for scene in scenes])
        photo = np.repeat(np.arange(len(scenes)), [len(scene.found) for scene in scenes])

        self.photos = len(scenes)
        self.classes: list[int] = np.unique(np.concatenate([scene.photo.classes for scene in scenes])).tolist()
        self.boxes = dict(zip(BUCKETS, np.concatenate(inside, 1).sum(1).tolist(), strict=True))
        self._rankings = []
        for kind in self.classes:
            boxes = np.stack([k[:, s.photo.classes == kind].sum(1) for k, s in zip(inside, scenes, strict=True)], 1)
            rows = np.flatnonzero(found[:, 5] == kind)
            if boxes.max() <= MOST_DETECTIONS:  # with more fruit than that in a photo, the limit would cap recall
                rows = rows[np.arange(len(rows)) - np.searchsorted(photo[rows], photo[rows]) < MOST_DETECTIONS]
            rows = rows[np.argsort(-found[rows, 4], kind="stable")]
            self._rankings.append(_Ranking(photo[rows], hit[..., rows], count[..., rows], boxes))

    def precision(self, bucket: str = "all", weights: np.ndarray | None = None) -> np.ndarray:
        """[classes, T, 101] at `RECALLS`, NaN for a class with no box. `weights` [P] say how often a photo counts."""
        k, weights = BUCKETS.index(bucket), np.ones(self.photos, int) if weights is None else weights
        curves = np.full((len(self.classes), len(IOUS), len(RECALLS)), np.nan)
        for curve, ranking in zip(curves, self._rankings, strict=True):
            if total := ranking.boxes[k] @ weights:
                weight = weights[ranking.photo]
                kept = (ranking.counted[k] * weight).cumsum(1)
                for t, hit in enumerate(ranking.hit[k]):
                    right = weight[hit].cumsum()
                    best = np.maximum.accumulate(np.append(right / kept[t, hit].clip(1), 0)[::-1])[::-1]
                    curve[t] = best[np.searchsorted(right / total, RECALLS)]
        return curves

    def ap(self, bucket: str = "all", iou: float | None = None, weights: np.ndarray | None = None) -> float | None:
        """The mean over classes, at one IoU or over all ten. None for an empty bucket."""
        curves = self.precision(bucket, weights)[:, np.isclose(IOUS, iou) if iou else slice(None)]
        return None if np.isnan(curves).all() else float(np.nanmean(curves))
