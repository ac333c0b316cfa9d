"""The confidence at which a detector's F0.5 is highest."""

from typing import NamedTuple

import numpy as np


class OperatingPoint(NamedTuple):
    conf: float
    precision: float
    recall: float
    f05: float


def best_f05(scores: np.ndarray, correct: np.ndarray, boxes: int) -> OperatingPoint | None:
    """Over all classes' detections, each `correct` or not, against `boxes` true ones. None if nothing is found.

    Detections are kept when their score is above `conf`, which lies midway between the last kept and the next.
    """
    if not correct.any():
        return None
    order = np.argsort(-scores, kind="stable")
    scores, hits = scores[order].astype(float), correct[order].cumsum()
    kept, following = np.arange(1, len(scores) + 1), np.append(scores[1:], 0)
    f05 = np.where(scores > following, 1.25 * hits / (0.25 * boxes + kept), 0)  # a threshold cannot split a tie
    i = f05.argmax()
    return OperatingPoint(*map(float, ((scores[i] + following[i]) / 2, hits[i] / kept[i], hits[i] / boxes, f05[i])))
