"""Everything that `slp-yolo data check` finds out about a dataset, as values, as JSON and as a short summary."""

from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from slp_yolo.data.dataset import DataError, Dataset, Problem
from slp_yolo.data.leaks import Pair, leaks_from, repeat_notice, repeated_splits, twins_in
from slp_yolo.data.load import read_dataset

SIZE_EDGES = (0, 8, 16, 32, 64, 96, 160, 320)  # root of a box's area, in pixels of the photo at 640
ASPECT_EDGES = (1, 1.5, 2, 2.5, 3.5, 5, 8)  # long side over short side
_LISTED = 10


@dataclass
class Findings:
    """The part of a dataset that could be read, and what is wrong with it."""

    dataset: Dataset
    problems: list[Problem]
    leaks: list[Pair] = field(default_factory=list)  # twins across splits
    twins: list[Pair] = field(default_factory=list)  # twins inside a split
    remarks: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether there is no problem and no leak."""
        return not self.problems and not self.leaks


def check_dataset(data: str | Path) -> Findings:
    """Read a dataset as training would, and search it for twins."""
    try:
        dataset, problems = read_dataset(data)
    except DataError as error:
        if not Path(data).exists():
            raise
        return Findings(Dataset(Path(data).absolute(), [], {}), error.problems)
    findings, repeated = Findings(dataset, problems), repeated_splits(dataset)
    findings.remarks += [repeat_notice(split, same_as) for split, same_as in repeated.items()]
    for split, counts in instances(dataset).items():
        if split not in repeated:
            findings.leaks += leaks_from(dataset, split)
            findings.twins += twins_in(dataset, split)
        if absent := [name for name, count in zip(dataset.names, counts, strict=True) if not count]:
            findings.remarks.append(f"{split} has no box of {', '.join(absent)}.")
    if "val" not in dataset.splits and not problems:
        findings.remarks.append("There is no val split. `slp-yolo data split` makes one.")
    return findings


def instances(dataset: Dataset) -> dict[str, list[int]]:
    """For each split, the count of boxes of each class."""
    return {
        split: np.bincount(np.concatenate([photo.classes for photo in photos]), minlength=len(dataset.names)).tolist()
        for split, photos in dataset.splits.items()
    }


def count_table(dataset: Dataset) -> list[list[Any]]:
    """A header, a row for each class, and rows for all boxes and for photos; a column for each split and for all."""
    counts = instances(dataset).values()
    rows: list[list[Any]] = [[name, *(split[index] for split in counts)] for index, name in enumerate(dataset.names)]
    rows += [["all boxes", *map(sum, counts)], ["photos", *map(len, dataset.splits.values())]]
    return [["class", *dataset.splits, "total"], *([*row, sum(row[1:])] for row in rows)]


def count_text(dataset: Dataset) -> str:
    """`count_table` in aligned columns."""
    table = count_table(dataset)
    width = max(len(row[0]) for row in table)
    return "\n".join(row[0].ljust(width) + "".join(f"{cell:>9}" for cell in row[1:]) for row in table)


def histograms(dataset: Dataset) -> dict[str, dict[str, Any]]:
    """Box size and aspect ratio: the bins' names, and each split's counts."""
    sides = {
        split: np.concatenate(
            [(p.boxes[:, 2:] - p.boxes[:, :2]) * [p.width, p.height] * 640 / max(p.width, p.height) for p in photos]
        )
        for split, photos in dataset.splits.items()
    }

    def histogram(edges: tuple[float, ...], values: dict[str, np.ndarray]) -> dict[str, Any]:
        bins = [f"{low:g}-{high:g}" for low, high in pairwise(edges)] + [f"{edges[-1]:g}+"]
        counts = {split: np.histogram(value.round(3), [*edges, np.inf])[0].tolist() for split, value in values.items()}
        return {"bins": bins, "counts": counts}

    return {
        "size_at_640": histogram(SIZE_EDGES, {split: np.sqrt(side.prod(1)) for split, side in sides.items()}),
        "aspect_ratio": histogram(ASPECT_EDGES, {split: side.max(1) / side.min(1) for split, side in sides.items()}),
    }


def as_json(findings: Findings) -> dict[str, Any]:
    """All the findings, in plain values."""
    dataset = findings.dataset

    def pairs(found: list[Pair]) -> list[dict[str, Any]]:
        return [
            {"photos": [str(p.path) for p in pair.photos], "splits": pair.splits, "likeness": round(pair.likeness, 3)}
            for pair in found
        ]

    return {
        "source": str(dataset.source),
        "ok": findings.ok,
        "names": dataset.names,
        "photos": {split: len(photos) for split, photos in dataset.splits.items()},
        "instances": {split: dict(zip(dataset.names, row, strict=True)) for split, row in instances(dataset).items()},
        "histograms": histograms(dataset),
        "problems": [vars(problem) | {"file": str(problem.file)} for problem in findings.problems],
        "notes": [{"text": note.text, "files": list(map(str, note.files))} for note in dataset.notes],
        "remarks": findings.remarks,
        "leaks": pairs(findings.leaks),
        "twins": pairs(findings.twins),
    }


def summary(findings: Findings) -> str:
    """The counts, and the first few findings of each kind with their files."""

    def named(pair: Pair) -> str:
        return " = ".join(f"{split}: {photo.path.name}" for split, photo in zip(pair.splits, pair.photos, strict=True))

    sections: dict[str, list[str]] = {
        "Notes": [*map(str, findings.dataset.notes), *findings.remarks],
        "Twins inside a split": list(map(named, findings.twins)),
        "Leaks across splits": list(map(named, findings.leaks)),
        "Problems": list(map(str, findings.problems)),
    }
    blocks = [count_text(findings.dataset)] if findings.dataset.splits else []
    for title, lines in sections.items():
        if lines:
            more = [f"... and {len(lines) - _LISTED} more in the report"] if len(lines) > _LISTED else []
            blocks.append("\n  ".join([f"{title} ({len(lines)}):", *lines[:_LISTED], *more]))
    return "\n\n".join(blocks + (["No problems and no leaks."] if findings.ok else []))
