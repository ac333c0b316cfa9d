"""A study from start to end: plan, estimate, train, and collect the results."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ultralytics.utils.files import increment_path

from slp_yolo.analysis.detector import Detector, checked_device, frames_per_second
from slp_yolo.analysis.study import dispatch
from slp_yolo.analysis.study.definition import Study
from slp_yolo.analysis.study.plan import Job, Row, plan, write_json
from slp_yolo.analysis.study.results import FORMAT, Results
from slp_yolo.data.dataset import DataError, Problem
from slp_yolo.data.leaks import repeated_splits
from slp_yolo.data.load import load_dataset
from slp_yolo.engine.cpu import usable_cores


def narrowed(study: Study, only: Sequence[str], seeds: int | None) -> Study:
    names = [variant.name for variant in study.variants]
    if unknown := [name for name in only if name not in names]:
        raise DataError(Problem(study.file, f"it has no variant {unknown[0]}", f"Choose from {'; '.join(names)}"))
    variants = [variant for variant in study.variants if variant.name in only or not only]
    return replace(study, variants=variants, seeds=seeds or study.seeds)


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds > 5400 else f"{max(round(seconds / 60), 1)} min"


class Conductor:
    """`typed` are the command line's training arguments. `say` gets each line of progress."""

    def __init__(
        self,
        study: Study,
        data: str,
        typed: dict[str, Any],
        devices: Sequence[str] = ("",),
        split: str | None = None,
        out: Path = Path("runs/study"),
        say: Callable[[str], None] = print,
    ) -> None:
        self.study, self.out, self.say = study, out, say
        for device in devices:
            checked_device(device)
        self.dataset = load_dataset(data, report=lambda note: say(str(note)))
        self.split = split or ("test" if "test" in self.dataset.splits else "val")
        for needed in ("train", "val", self.split):
            self.dataset.split(needed)
        self.rows = plan(study, self.dataset, typed, self.split, out / "trained")
        threads = (study.train | typed).get("threads") or max(usable_cores() // len(devices), 1)
        self.places: list[dispatch.Place] = [{"device": device, "threads": threads} for device in devices]
        for row in self.rows:
            if row.failure:
                say(f"{row.variant.name} cannot be trained. {row.failure}")
        if not any(row.jobs for row in self.rows):
            raise DataError("No variant can be trained.")

    def _unfinished(self) -> dict[str, tuple[Row, Job]]:
        """By folder, since equal variants share a run. Seed by seed, so that the variants advance together."""
        runs = ((row, row.jobs[seed]) for seed in range(self.study.seeds) for row in self.rows if row.jobs)
        return {job.folder: (row, job) for row, job in runs if not job.scores_file.is_file()}

    def estimate(self) -> None:
        left, total = len(self._unfinished()), len({job.folder for row in self.rows for job in row.jobs})
        self.say(
            f"{total - left} of {total} runs are done already." + " Timing a few steps of each variant..." * bool(left)
        )
        seconds = dispatch.estimate(self.rows, self.places)
        for row in self.rows:
            if (name := row.variant.name) in seconds:
                known = seconds[name]
                self.say(f"  {name}: " + (_duration(known) if known else f"unknown. {dispatch.failure(row.jobs[0])}"))
        if left:
            at_once = min(len(self.places), left)
            self.say(f"Estimate: {_duration(sum(filter(None, seconds.values())) / at_once)}, with {at_once} at a time.")

    def train(self) -> None:
        left = self._unfinished()
        for count, job in enumerate(dispatch.run_all([job for _, job in left.values()], self.places), 1):
            run = self._run(job)
            score = run.get("scores", {}).get("mAP") or 0
            outcome = f"failed. {run['failure']} See {job.folder}" if "failure" in run else f"mAP {100 * score:.1f}"
            self.say(f"[{count}/{len(left)}] {left[job.folder][0].variant.name}, seed {run['seed']}: {outcome}")

    def _run(self, job: Job) -> dict[str, Any]:
        done = job.scores_file.is_file()
        found = json.loads(job.scores_file.read_bytes()) if done else {"failure": dispatch.failure(job)}
        return {"seed": job.args["seed"], "folder": f"trained/{Path(job.folder).name}", **found}

    def _add_speeds(self, variants: list[dict[str, Any]]) -> None:
        """Measured now, one model after the other, because runs that shared the machine would skew each other."""
        runs = [run for variant in variants for run in [run for run in variant["runs"] if "scores" in run][:1]]
        files = (self.out / run["folder"] / "weights" / "best.pt" for run in runs)
        detectors = (Detector(file, **self.places[0]) for file in files)
        scorers = [detector.score(self.dataset.source, "val", fraction=[1, 2]) for detector in detectors]  # two photos
        for run, speed in zip(runs, frames_per_second(scorers) if runs else [], strict=True):
            run["scores"]["FPS"] = speed

    def _conditions(self) -> str:
        def shared(name: str) -> str:
            return " or ".join(dict.fromkeys(str(row.settled[name]) for row in self.rows if row.jobs))

        seen = {
            "val": " They also chose each checkpoint, so they flatter it.",
            "train": " They are the training photos.",
        }
        chosen = seen.get(repeated_splits(self.dataset).get(self.split, self.split), "")
        photos = f"{len(self.dataset.splits[self.split])} {self.split} photos"
        return f"{shared('epochs')} epochs at {shared('imgsz')} px, scored on {photos}.{chosen}"

    def collect(self) -> tuple[Results, Path]:
        """Write `results.json` in a new folder."""
        variants: list[dict[str, Any]] = [
            {
                "name": row.variant.name,
                "start": row.start,
                "published": row.variant.published,
                "failure": row.failure,
                "arguments": row.settled,
                "runs": [self._run(job) for job in row.jobs],
            }
            for row in self.rows
        ]
        boxes = [run.pop("boxes") for variant in variants for run in variant["runs"] if "boxes" in run]
        if "FPS" in self.study.columns:
            self._add_speeds(variants)
        results = {
            "slp_yolo_study": FORMAT,
            "title": self.study.title,
            "columns": self.study.columns,
            "conditions": self._conditions(),
            "versions": {package: version(package) for package in ("slp-yolo", "ultralytics", "torch")},
            "boxes": boxes[0] if boxes else {},
            "variants": variants,
        }
        folder = increment_path(self.out / self.study.file.stem, mkdir=True)
        write_json(folder / "results.json", results)
        return results, folder
