"""A dataset in memory, whatever format it came from, and the ways in which reading one can fail."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

SPLITS = ("train", "val", "test")
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Problem:
    """One fault in a user's files. `place` is a line, or a record where the format has no lines."""

    file: Path
    cause: str
    remedy: str
    place: str = ""

    def __str__(self) -> str:
        return f"{self.file}{f', {self.place}' if self.place else ''}: {self.cause}. {self.remedy}."


@dataclass(frozen=True)
class Note:
    """A decision taken while reading, with one entry in `files` for each thing that it was applied to."""

    text: str
    files: tuple[Path, ...]

    def __str__(self) -> str:
        return f"{self.text} ({len(self.files)}): {some(list(dict.fromkeys(self.files)))}"


def some(items: Sequence[object], shown: int = 3) -> str:
    """The first few items, and how many more there are."""
    return ", ".join(map(str, items[:shown])) + (f" and {len(items) - shown} more" if len(items) > shown else "")


class DataError(ValueError):
    """The data cannot be used as it is. The message lists the problems, and `problems` holds them all."""

    SHOWN = 100

    def __init__(self, *problems: Problem | str) -> None:
        super().__init__(*problems)
        self.problems = [problem for problem in problems if isinstance(problem, Problem)]

    def __str__(self) -> str:
        if len(self.args) == 1:
            return str(self.args[0])
        lines = [f"{len(self.args)} problems in the data:", *map(str, self.args[: self.SHOWN])]
        if len(self.args) > self.SHOWN:
            lines.append(f"... and {len(self.args) - self.SHOWN} more; `slp-yolo data check` lists them all.")
        return "\n  ".join(lines)


@dataclass(frozen=True)
class Photo:
    """A photo and its boxes. Sizes and coordinates are those of the upright photo, after EXIF rotation."""

    path: Path
    width: int
    height: int
    boxes: np.ndarray  # float32 [n, 4]: x1, y1, x2, y2 in 0..1
    classes: np.ndarray  # int64 [n]
    difficult: frozenset[int] = frozenset()  # rows that VOC marks so; they train and score like any other
    crowds: tuple[tuple[str, Box], ...] = ()  # COCO's crowd regions by class name, kept only to be written back


@dataclass
class Dataset:
    """Class names and the photos of each split. `load_dataset(source)` gives the same set again."""

    source: Path
    names: list[str]
    splits: dict[str, list[Photo]]
    notes: list[Note] = field(default_factory=list)
    mapped: bool = False  # whether a class map produced `names`
    folders: list[Path] = field(default_factory=list)  # those that were searched for photos

    def split(self, name: str) -> list[Photo]:
        """The photos of a split that the caller cannot do without."""
        if not self.splits.get(name):
            remedy = f"Add `{name}:` to the dataset YAML, or make splits with `slp-yolo data split`"
            raise DataError(Problem(self.source, f"there is no {name} split", remedy))
        return self.splits[name]
