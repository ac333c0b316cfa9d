"""A detector's hits, misses and false alarms at one confidence, and the cause of each mistake."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from ultralytics.utils.metrics import ConfusionMatrix

from slp_yolo.data.dataset import Photo
from slp_yolo.engine.coco import Scene, match

NEAR = 0.1  # the IoU from which a box is about the same thing


class Outcome(NamedTuple):
    photo: Photo
    kind: Literal["hit", "miss", "alarm"]
    box: np.ndarray  # the true one for a miss, else the detection
    label: int
    conf: float  # for a miss, that of the best detection which would have found it
    cause: str = ""


def _cause(overlaps: np.ndarray, same: np.ndarray, taken: str, nothing: str) -> str:
    """From a box's IoU with the boxes of the other side, and which of those have its class."""
    causes = {taken: same & (overlaps >= 0.5), "wrong class": overlaps >= 0.5, "loose box": overlaps >= NEAR}
    return next((cause for cause, where in causes.items() if where.any()), nothing)


def outcomes(scene: Scene, conf: float) -> list[Outcome]:
    """At IoU 0.5: one for each detection above `conf`, and one for each true box that none of them takes."""
    photo, found = scene
    kept, taken = found[:, 4] > conf, match(scene)[0, 0]
    overlaps, same = scene.overlaps(), found[:, 5, None] == photo.classes
    results = []
    for i in np.flatnonzero(kept):
        cause = "" if taken[i] >= 0 else _cause(overlaps[i], same[i], "duplicate", "nothing labelled here")
        results.append(Outcome(photo, "alarm" if cause else "hit", found[i, :4], int(found[i, 5]), found[i, 4], cause))
    for j in np.setdiff1d(np.arange(len(photo.classes)), taken[kept]):
        best = found[taken == j, 4].max(initial=0)
        # A detection that found a neighbour explains this miss only if it covers this fruit too.
        about = kept & ((taken < 0) | (overlaps[:, j] >= 0.5))
        unseen = "low confidence" if best else "not found"
        cause = _cause(overlaps[about, j], same[about, j], "merged with another", unseen)
        results.append(Outcome(photo, "miss", scene.truth[j], int(photo.classes[j]), best, cause))
    return results


def worst(results: Sequence[Outcome], count: int) -> tuple[list[Outcome], list[Outcome]]:
    """The largest missed fruit, which are the least excusable, and the most confident false alarms."""
    misses = sorted((r for r in results if r.kind == "miss"), key=lambda r: -np.prod(r.box[2:] - r.box[:2]))
    alarms = sorted((r for r in results if r.kind == "alarm"), key=lambda r: -r.conf)
    return misses[:count], alarms[:count]


def confusion(scenes: Sequence[Scene], names: dict[int, str], conf: float) -> np.ndarray:
    """Counts [true class, detected class] at IoU 0.5, with the background last on both axes."""
    table = ConfusionMatrix(names=names)
    for scene in scenes:
        found = torch.from_numpy(scene.found).float()
        truth = {"bboxes": torch.from_numpy(scene.truth).float(), "cls": torch.from_numpy(scene.photo.classes)}
        table.process_batch({"bboxes": found[:, :4], "conf": found[:, 4], "cls": found[:, 5]}, truth, conf, 0.5)
    return table.matrix.T.astype(int)
