"""The process that does a study's work on one device: `python -m slp_yolo.analysis.study.worker`.

Its first line of input says what to do. It ends when that input closes, so it never outlives a study that is killed.
"""

import json
import os
import statistics
import sys
import threading
import time
import traceback
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from filelock import FileLock
from ultralytics import RTDETR, YOLO
from ultralytics.nn.tasks import torch_safe_load
from ultralytics.utils import YAML

from slp_yolo.analysis.detector import Detector
from slp_yolo.analysis.study.identity import data_digest
from slp_yolo.analysis.study.plan import Job, is_rtdetr, one_line, write_json
from slp_yolo.data.dataset import Dataset
from slp_yolo.data.folders import built_once
from slp_yolo.data.leaks import drop_leaks
from slp_yolo.data.load import load_dataset
from slp_yolo.data.write import write_into
from slp_yolo.engine import arguments

TIMED_STEPS = 4


class _TimedEnoughError(Exception):
    """Ends a training that was started only to be timed."""


def _unchanged_data(job: Job) -> Dataset:
    dataset = load_dataset(job.args["data"])
    if data_digest(dataset) != job.data_digest:
        raise ValueError("The dataset changed while the study was running. Run the command again.")
    return dataset


def _arguments(job: Job, folder: Path, place: dict[str, Any]) -> dict[str, Any]:
    """`place` holds the device and the threads."""
    args = {"plots": False, **job.args, **place, "save_dir": str(folder)}
    if not is_rtdetr(job.config):
        return args | {"slp": True}
    # Our engine has no DETR loss. Ultralytics' own trainer rewrites some photos, so it gets copies.
    copy = Path(job.folder).parent / f"data-{job.data_digest}"
    built_once(copy, lambda into: write_into(into, drop_leaks(_unchanged_data(job)), "yolo"))
    stock = {name: value for name, value in args.items() if name not in arguments.NAMES}
    return stock | {"data": str(copy / "data.yaml")}


def _opened(job: Job, file: Path, place: dict[str, Any]) -> Any:
    model = (RTDETR if is_rtdetr(job.config) else YOLO)(file)
    model.add_callback(
        "on_train_start", lambda _trainer: torch.set_num_threads(place["threads"])
    )  # stock has no threads=
    return model


def _new_model(job: Job, folder: Path, place: dict[str, Any]) -> Any:
    YAML.save(folder / "model.yaml", job.config)
    return _opened(job, folder / "model.yaml", place)


def pace(job: Job, place: dict[str, Any]) -> float:
    """Seconds an epoch, from the first few real steps. This also fills the photo store that the runs share."""
    moments: list[float] = []

    def note(trainer: Any) -> None:
        float(trainer.loss.detach())  # waits for a GPU
        moments.append(time.perf_counter())
        if len(moments) > min(TIMED_STEPS, len(trainer.train_loader) * trainer.epochs - 1):
            raise _TimedEnoughError

    with TemporaryDirectory() as scratch:
        model = _new_model(job, Path(scratch), place)
        model.add_callback("on_train_start", lambda _trainer: moments.append(time.perf_counter()))
        model.add_callback("on_train_batch_end", note)
        with suppress(_TimedEnoughError):
            model.train(**_arguments(job, Path(scratch), place) | {"save": False, "plots": False})
    trainer = model.trainer
    step = statistics.median_low(after - before for before, after in pairwise(moments))
    # Validating a photo takes about half as long as training on one view of it.
    scored = len(trainer.test_loader.dataset) / trainer.args.batch / 2 / getattr(trainer.args, "views", 1)
    return step * (len(trainer.train_loader) + scored * trainer.args.val)


def _train(job: Job, place: dict[str, Any]) -> None:
    folder = Path(job.folder)
    args, last = _arguments(job, folder, place), folder / "weights" / "last.pt"
    if not last.is_file():
        _new_model(job, folder, place).train(**args)
        return
    saved = torch_safe_load(last)[0]
    if "resume" in saved["slp_yolo"] if "slp_yolo" in saved else saved["epoch"] >= 0:
        moved = {name: args[name] for name in ("data", "save_dir", *place) if name in args}
        _opened(job, last, place).train(resume=True, **moved)


def run(job: Job, place: dict[str, Any]) -> None:
    """Train or resume, then score the checkpoint that was best on val."""
    with FileLock(Path(job.folder, "lock")):  # another study may want the same run
        if job.scores_file.is_file():
            return
        _unchanged_data(job)
        _train(job, place)
        detector = Detector(Path(job.folder, "weights", "best.pt"), None, place["device"], place["threads"])
        scoring = {
            name: job.args[name] for name in ("classes", "single_cls", "nms", "iou", "max_det") if name in job.args
        }
        scorer = detector.score(_unchanged_data(job).source, job.split, watched=True, **scoring)
        found = {"scores": scorer.scores | detector.cost(scorer), "boxes": scorer.matches.boxes}
        write_json(job.scores_file, found | {"curves": detector.curves()})


def _end_with_input() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_input, daemon=True).start()
    for job in (Job(**fields) for fields in order["jobs"]):
        try:
            if order["timing"]:
                write_json(Path(job.folder, "pace.json"), {"place": order["place"], "epoch": pace(job, order["place"])})
            else:
                run(job, order["place"])
        except Exception as error:
            traceback.print_exc()
            Path(job.folder, "failure.txt").write_text(one_line(error), encoding="utf-8", errors="backslashreplace")


if __name__ == "__main__":
    main()
