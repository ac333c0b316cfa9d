"""Counts fruit in photos and videos, and writes the counts and annotated copies."""

import csv
import json
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from ultralytics import YOLO
from ultralytics.data.utils import VID_FORMATS
from ultralytics.engine.results import Results
from ultralytics.utils import LOGGER, TQDM

from slp_yolo.data.batches import ahead
from slp_yolo.data.dataset import DataError
from slp_yolo.data.files import walk
from slp_yolo.data.photos import PHOTO_SUFFIXES, read_photo
from slp_yolo.field.video import FOLLOW, Tally, Video, new_tracker
from slp_yolo.paths import replacing
from slp_yolo.plugin.modes import stored_conf
from slp_yolo.text import as_csv_text

FALLBACK_CONF = 0.25  # Ultralytics' own, for a model that stores none
MARKER = ".slp-yolo-count"  # in an output folder, so that its annotated copies are never counted as photos


@dataclass
class Count:
    """One file's fruit by class. `counts` is None where nothing could be read; `error` says why."""

    file: str
    kind: str
    counts: dict[str, int] | None
    frames: int = 0
    error: str = ""


def _is_video(path: Path) -> bool:
    return path.suffix.lower()[1:] in VID_FORMATS


def find_media(source: Path) -> list[Path]:
    """The file itself, or every photo and video below a folder."""
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise FileNotFoundError(f"{source} does not exist.")
    files = [path for path in walk(source) if path.suffix.lower() in PHOTO_SUFFIXES or _is_video(path)]
    outputs = {p for p in {p for path in files for p in path.parents} if (p / MARKER).exists()} - {
        source,
        *source.parents,
    }
    if found := [path for path in files if outputs.isdisjoint(path.parents)]:
        return found
    raise FileNotFoundError(f"{source} holds no photo or video.")


class Counting:
    """A model with its settings. `conf` defaults to the confidence at which its F0.5 was highest."""

    def __init__(self, model: str, conf: float | None = None, tracker: str | None = None, **predict: Any) -> None:
        self.model, self.tracker = YOLO(model, task="detect"), tracker
        stored = stored_conf(self.model)
        self.conf = next(value for value in (conf, stored, FALLBACK_CONF) if value is not None)
        if conf is None and stored is None:
            LOGGER.info(f"{model} stores no F0.5 confidence, so fruit are counted above {FALLBACK_CONF}.")
        given = {name: value for name, value in predict.items() if value is not None}
        # One fruit is one box even where two classes claim it, and a dense row is not cut off at stock's 300.
        self.settings = {"slp": True, "verbose": False, "save": False, "agnostic_nms": True, "max_det": 30000, **given}
        self.names: dict[int, str] = self._detect(np.zeros((64, 64, 3), np.uint8), 1.0).names
        if tracker:
            new_tracker(self.conf, tracker)  # a bad file is refused before any work

    def _detect(self, bgr: np.ndarray, conf: float) -> Results:
        return self.model.predict(bgr, conf=conf, **self.settings)[0].cpu()

    def _named(self, counts: Counter[int]) -> dict[str, int]:
        named = dict.fromkeys(self.names.values(), 0)
        for kind, number in counts.items():
            named[self.names[kind]] += number
        return named

    def photo(self, bgr: np.ndarray, annotated: Path | None) -> dict[str, int]:
        result = self._detect(bgr, self.conf)
        if annotated:
            cv2.imencode(".jpg", result.plot())[1].tofile(annotated)
        return self._named(Counter(result.boxes.cls.int().tolist()))

    def video(self, video: Video, annotated: Path | None, name: str) -> dict[str, int]:
        tracker, writer = new_tracker(self.conf, self.tracker), None
        tally = Tally(self.conf, patience=tracker.args.track_buffer + 2)
        try:
            for frame in TQDM(video, name, video.length or None, leave=False):
                tracks = tracker.update(self._detect(frame, min(FOLLOW, self.conf)).boxes.numpy(), frame)
                rows = np.asarray(tracks, np.float32).reshape(-1, 8)[:, :7]
                tally.add(rows)
                if annotated:
                    size = frame.shape[1::-1]
                    writer = writer or cv2.VideoWriter(str(annotated), cv2.VideoWriter.fourcc(*"mp4v"), video.fps, size)
                    if not writer.isOpened():
                        raise OSError(f"{annotated} cannot be written.")
                    writer.write(self._drawn(frame, rows, sum(tally.counts().values())))
        finally:
            if writer:
                writer.release()
        return self._named(tally.counts())

    def _drawn(self, frame: np.ndarray, rows: np.ndarray, total: int) -> np.ndarray:
        picture, scale = Results(frame, "", self.names, boxes=torch.from_numpy(rows)).plot(), len(frame) / 500
        for colour, thickness in (((0, 0, 0), 5), ((255, 255, 255), 2)):
            place = (round(12 * scale), round(36 * scale))
            cv2.putText(picture, f"{total} fruit", place, 0, scale, colour, max(round(thickness * scale), 1))
        return picture

    def run(self, source: Path, out: Path, annotate: bool = True) -> list[Count]:
        """Count each file of `source` into the new or empty folder `out`. An unreadable file gets an `error`."""
        files = find_media(source)
        if out.exists() and (out.is_file() or any(out.iterdir())):
            raise FileExistsError(f"{out} is not an empty folder. Choose a new one.")
        out.mkdir(parents=True, exist_ok=True)
        (out / MARKER).touch()
        counted: list[Count] = []
        try:
            for path, pixels in zip(files, TQDM(ahead(_decoded, files, 1), "Counting", len(files)), strict=True):
                name = Path(path.name) if path == source else path.relative_to(source)
                copy = out / "annotated" / f"{name}{'.mp4' if pixels is None else '.jpg'}" if annotate else None
                if copy:
                    copy.parent.mkdir(parents=True, exist_ok=True)
                counted.append(self._count(path, name.as_posix(), pixels, copy))
        finally:  # an interrupted run keeps what it has counted
            self._write(counted, out)
        return counted

    def _count(self, path: Path, name: str, pixels: np.ndarray | DataError | None, copy: Path | None) -> Count:
        if isinstance(pixels, DataError):
            return Count(name, "photo", None, error=pixels.problems[0].cause if pixels.problems else str(pixels))
        if pixels is not None:
            return Count(name, "photo", self.photo(pixels, copy), 1)
        video = Video(path)
        counts = self.video(video, copy, path.name)
        return Count(name, "video", counts if video.read else None, video.read, video.fault)

    def total(self, counted: list[Count]) -> dict[str, int]:
        return {name: sum(item.counts[name] for item in counted if item.counts) for name in self.names.values()}

    def _write(self, counted: list[Count], out: Path) -> None:
        names = list(total := self.total(counted))
        content = {"model": str(self.model.model_name), "conf": self.conf, "total": total}
        with replacing(out / "counts.json") as temporary:
            temporary.write_text(json.dumps(content | {"files": list(map(asdict, counted))}, indent=1))
        with (
            replacing(out / "counts.csv") as temporary,
            temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
        ):
            table = csv.writer(file)
            table.writerow(["file", *map(as_csv_text, names), "total", "error"])
            for item in counted:
                numbers = [*item.counts.values(), sum(item.counts.values())] if item.counts else [""] * (len(names) + 1)
                table.writerow([as_csv_text(item.file), *numbers, as_csv_text(item.error)])


def _decoded(path: Path) -> np.ndarray | DataError | None:
    """A photo as BGR, the reason why it cannot be read, or None for a video."""
    try:
        return None if _is_video(path) else cv2.cvtColor(read_photo(path), cv2.COLOR_RGB2BGR)
    except DataError as error:
        return error
