"""Everything that a report measures."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from slp_yolo.analysis.detector import Detector, frames_per_second
from slp_yolo.analysis.noise import resampled_map
from slp_yolo.analysis.scorer import Scorer
from slp_yolo.data.dataset import DataError, Dataset, Photo, Problem
from slp_yolo.data.leaks import leaks_from, repeated_splits
from slp_yolo.data.load import load_dataset, read_dataset
from slp_yolo.engine.scores import Scores, at_confidence

HIDDEN_SHARES = (0.02, 0.05, 0.1, 0.2)  # of the box; a fifth already cuts most fruit in two
USUAL_CONF = 0.25  # for pictures, where no confidence can be tuned
Say = Callable[[str], None]


@dataclass(frozen=True)
class Exam:
    """The photos that the models are scored on."""

    dataset: Dataset
    split: str

    @classmethod
    def of(cls, data: str, split: str | None, say: Say) -> "Exam":
        splits = ("val",) if split == "val" else ("test", "val")
        dataset = load_dataset(data, splits, lambda note: say(str(note)))
        split = split or ("test" if "test" in dataset.splits else "val")
        if not any(len(photo.boxes) for photo in dataset.split(split)):
            raise DataError(Problem(dataset.source, f"its {split} photos have no boxes", "Give labelled photos"))
        return cls(dataset, split)

    def __str__(self) -> str:
        source = self.dataset.source
        name = source.parent.name if source.stem == "data" else source.stem
        return f"{len(self.dataset.splits[self.split])} {self.split} photos of {name}"


@dataclass
class Entry:
    """One model's measurements."""

    name: str
    detector: Detector
    scorer: Scorer
    scores: Scores
    resampled: np.ndarray
    hidden: dict[float, float | None] = field(default_factory=dict)  # mAP by the share of each box that is covered
    second: Scorer | None = None

    @property
    def conf(self) -> float:
        return self.scores["conf_tuned"] or USUAL_CONF


@dataclass(frozen=True)
class Findings:
    exam: Exam
    second: Exam | None
    agnostic: bool  # whether the second dataset was scored without classes
    entries: list[Entry]
    warnings: list[str]


def model_names(paths: Sequence[Path]) -> list[str]:
    """A run's `weights/best.pt` goes by the run's name. Names that would still be equal are numbered."""

    def short(path: Path) -> str:
        if path.parent.name != "weights":
            return path.name
        return path.parents[1].name + ("" if path.name == "best.pt" else f"/{path.name}")

    names = [short(path.absolute()) for path in paths]
    return [f"{name} ({i})" if names.count(name) > 1 else name for i, name in enumerate(names, 1)]


def _twins(train: list[Photo], exam: Exam) -> int:
    """How many of the scored photos are among the training photos, as the same file or a copy."""
    photos = exam.dataset.splits[exam.split]
    both = replace(exam.dataset, splits={exam.split: photos, "train": train})
    return len(photos) if repeated_splits(both) else len(leaks_from(both, exam.split))


def _warnings(exam: Exam, second: Exam | None) -> list[str]:
    found = []
    if "val" in (exam.split, repeated_splits(exam.dataset).get(exam.split)):
        found.append("These photos chose the confidence, and usually the checkpoint, so they flatter the models.")
    with suppress(DataError):  # the training photos need not be at hand
        # A folder without splits serves as the first split that is asked for, so it is not taken for training photos.
        train = read_dataset(exam.dataset.source, [exam.split, "train"])[0].splits.get("train")
        found += [
            f"The training photos hold a twin of {twins} of the {scored}. A model that has seen such twins scores too "
            "high. slp-yolo's trainer leaves out those of its own val and test; Ultralytics' does not."
            for scored in (exam, second)
            if train and scored and (twins := _twins(train, scored))
        ]
    return found


def _knows_classes(detector: Detector, dataset: Dataset) -> bool:
    try:
        detector.check_classes(dataset)
    except DataError:
        return False
    return True


def _entry(name: str, detector: Detector, exam: Exam) -> Entry:
    source = exam.dataset.source
    scorer = detector.score(source, exam.split, watched=True)
    scores = scorer.scores | detector.cost(scorer)
    if exam.split != "val" and "val" in exam.dataset.splits:  # the same way for every model, whoever trained it
        scores |= at_confidence(scorer.scenes, detector.score(source, "val").scores["conf_tuned"])
    entry = Entry(name, detector, scorer, scores, resampled_map(scorer.matches), {0: scores["mAP"]})
    for share in HIDDEN_SHARES:
        entry.hidden[share] = detector.score(source, exam.split, hidden=share).scores["mAP"]
    return entry


def measure(detectors: Sequence[Detector], exam: Exam, second: Exam | None, say: Say) -> Findings:
    for detector in detectors:  # before any time is spent
        detector.check_classes(exam.dataset)
    agnostic = second is not None and not all(_knows_classes(detector, second.dataset) for detector in detectors)
    entries = []
    for name, detector in zip(model_names([detector.path for detector in detectors]), detectors, strict=True):
        say(f"Scoring {name} on {exam}...")
        entries.append(_entry(name, detector, exam))
        if second:
            entries[-1].second = detector.score(second.dataset.source, second.split, single_cls=agnostic)
    for entry, speed in zip(entries, frames_per_second([entry.scorer for entry in entries]), strict=True):
        entry.scores["FPS"] = speed
    return Findings(exam, second, agnostic, entries, _warnings(exam, second))
