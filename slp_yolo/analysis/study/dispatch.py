"""Hands a study's runs to one worker process a device, so that a crash costs one run and no more."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from slp_yolo.analysis.study.plan import Job, Row

START_SECONDS = 15  # to start a worker, read the data and score the result
Place = dict[str, Any]  # the arguments `device` and `threads`


def _start(jobs: Sequence[Job], place: Place, timing: bool) -> subprocess.Popen[bytes]:
    for job in jobs:
        Path(job.folder).mkdir(parents=True, exist_ok=True)
        Path(job.folder, "failure.txt").unlink(missing_ok=True)
    with Path(jobs[0].folder, "timing.log" if timing else "train.log").open("ab") as log:
        command = [sys.executable, "-m", "slp_yolo.analysis.study.worker"]
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
    assert worker.stdin is not None
    with suppress(BrokenPipeError):  # it has died already, which its exit code will tell
        worker.stdin.write(
            json.dumps({"jobs": list(map(asdict, jobs)), "place": place, "timing": timing}).encode() + b"\n"
        )
        worker.stdin.flush()
    return worker


def _stop(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    worker.communicate()


def _epoch_seconds(row: Row, place: Place) -> float | None:
    file = Path(row.jobs[0].folder, "pace.json")
    pace = json.loads(file.read_bytes()) if file.is_file() else {}
    return pace["epoch"] if pace.get("place") == place else None


def estimate(rows: Sequence[Row], places: Sequence[Place]) -> dict[str, float | None]:
    """The seconds that each unfinished variant still needs on the first device; None where its first steps fail."""
    rows = [row for row in rows if not all(job.scores_file.is_file() for job in row.jobs)]
    if untimed := [row.jobs[0] for row in rows if _epoch_seconds(row, places[0]) is None]:
        worker = _start(untimed, places[0], timing=True)
        try:
            worker.wait()
        finally:
            _stop(worker)

    def seconds(row: Row, job: Job, epoch: float) -> float:
        table = Path(job.folder, "results.csv")
        done = table.read_bytes().count(b"\n") - 1 if table.is_file() else 0
        limit = 3600 * (row.settled["time"] or 0)
        return (max(limit - done * epoch, 0) if limit else (row.settled["epochs"] - done) * epoch) + START_SECONDS

    return {
        row.variant.name: (epoch := _epoch_seconds(row, places[0]))
        and sum(seconds(row, job, epoch) for job in row.jobs if not job.scores_file.is_file())
        for row in rows
    }


def failure(job: Job) -> str:
    """Why a run's last attempt gave no scores, as far as its worker could say."""
    file = Path(job.folder, "failure.txt")
    return file.read_text(encoding="utf-8") if file.is_file() else "Its process was killed, perhaps for lack of memory."


def run_all(jobs: Sequence[Job], places: Sequence[Place]) -> Iterator[Job]:
    """Yields each job as its worker ends. A free device takes the next."""
    waiting = list(jobs)
    busy: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
    try:
        while waiting or busy:
            for slot, place in enumerate(places):
                if slot in busy and busy[slot][1].poll() is not None:
                    job, worker = busy.pop(slot)
                    _stop(worker)
                    yield job
                if slot not in busy and waiting:
                    job = waiting.pop(0)
                    busy[slot] = job, _start([job], place, timing=False)
            time.sleep(0.1)
    finally:
        for _, worker in busy.values():
            _stop(worker)
