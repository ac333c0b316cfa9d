"""What every label format comes down to, before it is checked against the photo and the class list."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slp_yolo.data import limits
from slp_yolo.data.dataset import Box, DataError, Problem


class Mark(NamedTuple):
    """One labelled object. `kind` is a class number in YOLO files and a class name in the others."""

    kind: int | str
    box: Box
    place: str
    difficult: bool = False
    crowd: bool = False


@dataclass
class Labels:
    """The marks on one photo, and what was wrong with those that could not be read."""

    file: Path
    in_pixels: bool
    size: tuple[float, float] | None = None  # of the photo that they were drawn on, where the file says
    marks: list[Mark] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def expect(self, count: int) -> None:
        """Refuse a photo with more boxes than the limit, before they are parsed."""
        if count > limits.BOXES_PER_PHOTO:
            cause = f"the photo is over the limit of {limits.BOXES_PER_PHOTO} boxes"
            raise DataError(Problem(self.file, cause, "Cut the photo into tiles"))

    def fault(self, cause: str, remedy: str, place: str = "") -> None:
        """Record a problem. A file that is wrong throughout is not listed to its end."""
        if len(self.problems) < limits.PROBLEMS_PER_FILE:
            self.problems.append(Problem(self.file, cause, remedy, place))
        elif len(self.problems) == limits.PROBLEMS_PER_FILE:
            self.problems.append(Problem(self.file, "it has more problems than are listed", "Correct these first"))

    @contextmanager
    def reading(self, place: str, remedy: str) -> Iterator[None]:
        """Turn a malformed record into a problem, so that the rest of the file is still read."""
        try:
            yield
        except KeyError as error:
            self.fault(f"{error} is missing", remedy, place)
        except ValueError as error:
            self.fault(str(error), remedy, place)
        except (TypeError, AttributeError):
            self.fault("the record does not have the format's structure", remedy, place)

    def set_size(self, width: Any, height: Any) -> None:
        """Take the stated photo size. Tools that could not open the photo write zero or nothing."""
        size = number(width or 0), number(height or 0)
        self.size = size if min(size) > 0 else None


def number(value: Any) -> float:
    """A finite number, written with a decimal point or a decimal comma."""
    try:
        result = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{str(value)[:40]!r} is not a number")
    return result


def flag(value: Any) -> bool:
    """A yes-or-no field, as the various tools write it."""
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def class_name(value: Any) -> str:
    """A class name with plain single spaces."""
    if not isinstance(value, (str, int)) or not str(value).strip():
        raise ValueError("the class name is missing")
    name = " ".join(str(value).split())
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise ValueError(f"the class name {name[:40]!r} holds a control character")
    return name


def around(points: Sequence[Any]) -> Box:
    """The box around x, y, x, y, ..."""
    values = [number(value) for value in points]
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"{len(values)} coordinates do not outline a shape")
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])


def in_pixels(box: Sequence[float], width: int, height: int) -> list[float]:
    """A 0..1 box in pixels, each with the fewest decimals that read back as the same float32."""

    def shortest(value: float, side: int) -> float:
        candidates = (round(value * side, digits or None) for digits in range(12))
        return next((pixels for pixels in candidates if np.float32(pixels / side) == np.float32(value)), value * side)

    return [shortest(float(value), side) for value, side in zip(box, (width, height) * 2, strict=True)]
