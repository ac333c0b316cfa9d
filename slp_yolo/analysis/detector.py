"""A trained Ultralytics detector, ours or stock, as the analyses use it."""

import csv
import logging
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from ultralytics import RTDETR, YOLO
from ultralytics.cfg import get_cfg
from ultralytics.nn.backends.base import BaseBackend
from ultralytics.utils import LOGGER
from ultralytics.utils.torch_utils import get_flops, select_device

from slp_yolo.analysis.scorer import Scorer
from slp_yolo.data.batches import ValBatches
from slp_yolo.data.classes import match_classes
from slp_yolo.data.dataset import DataError, Dataset, Problem
from slp_yolo.data.files import walk
from slp_yolo.engine import runtime
from slp_yolo.engine.cpu import using_threads
from slp_yolo.engine.scores import Scores
from slp_yolo.paths import packaged

TIMED_ROUNDS, WARM_ROUNDS = 20, 3
Curve = list[tuple[float, float]]  # epoch, value
# The columns of results.csv that each curve adds up. Heads differ in which of them they have.
_CURVES = {
    "Training loss": ("train/box_loss", "train/giou_loss", "train/cls_loss", "train/dfl_loss", "train/l1_loss"),
    "Box loss": ("train/box_loss", "train/giou_loss"),
    "Validation loss": ("val/box_loss", "val/giou_loss", "val/cls_loss", "val/dfl_loss", "val/l1_loss"),
    "mAP": ("metrics/mAP50-95(B)",),
}


@contextmanager
def quietly(level: int = logging.ERROR) -> Iterator[None]:
    """Without Ultralytics' progress bars, and its lines below this level."""
    before = LOGGER.level
    LOGGER.setLevel(level)
    try:
        yield
    finally:
        LOGGER.setLevel(before)


def checked_device(device: str) -> torch.device:
    try:
        return select_device(device, verbose=False)
    except ValueError as error:
        raise DataError(f"--device {device}: {str(error).splitlines()[0]}") from error


def _curves(rows: Iterable[dict[str, Any]]) -> dict[str, Curve]:
    found: dict[str, Curve] = {name: [] for name in _CURVES}
    for row in rows:
        values = {name: sum(float(row.get(key) or 0) for key in keys) for name, keys in _CURVES.items()}
        for name, value in values.items():
            if values["Validation loss"] or name in ("Training loss", "Box loss"):  # `val=False` leaves zeros
                found[name].append((float(row["epoch"]), 100 * value if name == "mAP" else value))
    return found


class Detector:
    """A checkpoint or an export. It is scored at the size that it was trained for, unless `imgsz` is given."""

    def __init__(self, path: Path, imgsz: int | None = None, device: str = "", threads: int | None = None) -> None:
        self.file = packaged(path) or path
        if not self.file.exists():
            raise DataError(Problem(path, "there is no such model", "Give a checkpoint, such as a run's best.pt"))
        try:
            self.yolo = YOLO(path)
        except Exception as error:  # unpickling a damaged file can raise anything
            cause = f"it cannot be loaded as a model ({str(error).partition(chr(10))[0]})"
            raise DataError(Problem(path, cause, "Give an Ultralytics checkpoint or export")) from error
        if self.yolo.task != "detect":
            raise DataError(Problem(path, f"its task is {self.yolo.task}", "Give a detection model"))
        self.path, self.device, self.threads = path, device, threads
        self.exported, self.stretched = isinstance(self.yolo.model, str | Path), isinstance(self.yolo, RTDETR)
        facts = BaseBackend.read_metadata(path) if self.exported else self.yolo.overrides
        size = imgsz or facts.get("imgsz") or 640
        self.imgsz = max(size) if isinstance(size, list | tuple) else size

    def check_classes(self, dataset: Dataset) -> None:
        """Raise unless the dataset's classes are the model's. A model without class names fits by position."""
        names = list(self.yolo.names.values())
        if names not in (["item"], [str(i) for i in range(len(dataset.names))]):
            match_classes(dataset, names)

    def score(self, data: Path, split: str, hidden: float = 0, watched: bool = False, **args: Any) -> Scorer:
        """Validate as `yolo val` does. Returns the finished validator."""
        args |= {"data": str(data), "split": split, "imgsz": self.imgsz, "device": self.device, "threads": self.threads}
        with quietly(), TemporaryDirectory() as nothing_is_saved:
            scorer = Scorer(save_dir=Path(nothing_is_saved), args=args | {"mode": "val", "rect": True, "plots": False})
            scorer.stretched, scorer.hidden, scorer.watched = self.stretched, hidden, watched
            scorer(model=self.yolo.model)
        return scorer

    def cost(self, scorer: Scorer) -> Scores:
        """Parameters and GFLOPs of the fused model, by Ultralytics' count, and the file's size."""
        files = walk(self.path) if self.path.is_dir() else [self.file]
        size = {"MB": sum(file.stat().st_size for file in files) / 1e6}
        if self.exported:
            return {"Parameters": None, "GFLOPs": None, **size}
        fused = scorer.backend.model
        flops = get_flops(fused, list(scorer.dataloader.shape))  # 0 where it cannot count
        return {"Parameters": sum(p.numel() for p in fused.parameters()), "GFLOPs": flops or None, **size}

    def curves(self) -> dict[str, Curve]:
        """Losses and mAP by epoch: from the run's `results.csv`, or else the part that the checkpoint holds."""
        folder = self.path.resolve().parent
        if folder.name == "weights":
            with suppress(OSError, ValueError, KeyError):  # it has gone, or a spreadsheet has rewritten it
                lines = (folder.parent / "results.csv").read_text(encoding="utf-8-sig").splitlines()
                return _curves(csv.DictReader(lines, skipinitialspace=True))
        held = (self.yolo.ckpt or {}).get("train_results") or {}
        return _curves(dict(zip(map(str.strip, held), row, strict=True)) for row in zip(*held.values(), strict=True))


@torch.inference_mode()
def frames_per_second(scorers: Sequence[Scorer]) -> list[float]:
    """The network and NMS on one square picture, by the median. The models take turns, so that load hits all alike."""
    loaders = (ValBatches(scorer.dataloader.store, 1, scorer.dataloader.shape) for scorer in scorers)
    pictures = [scorer.preprocess(next(iter(loader)))["img"] for scorer, loader in zip(scorers, loaders, strict=True)]
    seconds: list[list[float]] = [[] for _ in scorers]
    with using_threads(scorers[0].args.threads):
        for _ in range(WARM_ROUNDS + TIMED_ROUNDS):
            for scorer, picture, times in zip(scorers, pictures, seconds, strict=True):
                args, start = get_cfg(scorer.args, {"conf": 0.25}), time.perf_counter()
                runtime.suppress(scorer.backend(picture), args, scorer.end2end, scoring=False)[
                    0
                ].cpu()  # waits for a GPU
                times.append(time.perf_counter() - start)
    return [1 / statistics.median(times[WARM_ROUNDS:]) for times in seconds]
