"""Distinct fruit in a video: Ultralytics' trackers follow them, and a tally decides which tracks are fruit."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from ultralytics.utils import YAML, IterableSimpleNamespace
from ultralytics.utils.checks import check_yaml

LEAST_FRAMES = 3  # a shorter track is a flicker
FOLLOW = 0.1  # detections above this confidence can continue a track


def new_tracker(conf: float, config: str | None) -> Any:
    """The tracker of a YAML as written, or else BoT-SORT, which follows the camera's motion, starting at `conf`."""
    from ultralytics.trackers.track import TRACKER_MAP

    settings = YAML.load(check_yaml(config or "botsort.yaml"))
    if config is None:
        settings |= {"track_high_thresh": conf, "new_track_thresh": conf, "track_low_thresh": min(FOLLOW, conf)}
    if settings.get("tracker_type") not in TRACKER_MAP or settings.get("with_reid"):
        raise ValueError(f"{config}: tracker_type must be one of {', '.join(TRACKER_MAP)}, without with_reid.")
    return TRACKER_MAP[settings["tracker_type"]](args=IterableSimpleNamespace(**settings))


@dataclass
class _Track:
    frames: int = 0
    confident: int = 0
    last_seen: int = 0
    votes: Counter[int] = field(default_factory=Counter)  # summed confidence by class


class Tally:
    """Counts a track once, under the class that it had most, if it was above `conf` in half of its frames.

    Without that rule a long video would count whatever passes `conf` in a single frame. Tracks that have not been
    seen for `patience` frames are settled and forgotten.
    """

    def __init__(self, conf: float, patience: int) -> None:
        self.conf, self.patience, self.frame = conf, patience, 0
        self.open: dict[int, _Track] = {}
        self._settled: Counter[int] = Counter()

    def add(self, rows: np.ndarray) -> None:
        """One frame's tracks, as rows of x1, y1, x2, y2, id, confidence, class."""
        self.frame += 1
        for number, score, kind in (row[4:7].tolist() for row in rows):
            track = self.open.setdefault(int(number), _Track())
            track.frames, track.last_seen = track.frames + 1, self.frame
            track.confident += score >= self.conf
            track.votes[int(kind)] += score
        gone = [number for number, track in self.open.items() if self.frame - track.last_seen > self.patience]
        self._settled += self._fruit([self.open.pop(number) for number in gone])

    def _fruit(self, tracks: list[_Track]) -> Counter[int]:
        least = min(LEAST_FRAMES, self.frame)
        return Counter(
            t.votes.most_common(1)[0][0] for t in tracks if t.frames >= least and 2 * t.confident >= t.frames
        )

    def counts(self) -> Counter[int]:
        return self._settled + self._fruit(list(self.open.values()))


class Video:
    """A video file's frames, as BGR. `fault` says afterwards why they were not all there."""

    def __init__(self, path: Path) -> None:
        self._capture = cv2.VideoCapture(str(path.absolute()))
        self.length = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        self.fps = fps if 0 < fps < 1000 else 30.0
        self.read = 0

    def __iter__(self) -> Iterator[np.ndarray]:
        try:
            while (frame := self._capture.read()[1]) is not None:
                self.read += 1
                yield frame
        finally:
            self._capture.release()

    @property
    def fault(self) -> str:
        if not self.read:
            return "it is not a video that can be decoded"
        # Some containers only estimate their length.
        return f"it breaks off after {self.read} of {self.length} frames" if self.read < 0.95 * self.length - 2 else ""
