"""Class lists: apply a dataset's class map, and line a dataset up with a trained model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from slp_yolo.data.dataset import DataError, Dataset, Problem, some
from slp_yolo.data.files import folded


def position(name: str, names: Sequence[str]) -> int | None:
    """Where a name is in a list: as written, or else ignoring letter case if that leaves one choice."""
    if name in names:
        return names.index(name)
    alike = [index for index, other in enumerate(names) if folded(other) == folded(name)]
    return alike[0] if len(alike) == 1 else None


class ClassTable:
    """Turns the classes that labels give, by number or by name, into ids of the list after the class map."""

    def __init__(self, source: Path, names: list[str], class_map: dict[str, str | None], by_name: bool) -> None:
        self.label_names = names
        targets: dict[str, str | None] = {name: name for name in names}
        for old, new in class_map.items():
            index = position(old, names)
            if index is None and not by_name and old.isdecimal() and int(old) < len(names):
                index = int(old)
            # Named labels may use words that only the map knows, as long as it leads them into `names` or drops them.
            if index is None and not (by_name and (new is None or new in names)):
                cause = f"the class map names {old!r}, which is not one of {some(names, 20)}"
                raise DataError(Problem(source, cause, "Correct the name", "`class_map:`"))
            targets[old if index is None else names[index]] = new
        self.names = list(dict.fromkeys(new for new in targets.values() if new is not None))
        ids = {name: index for index, name in enumerate(self.names)}
        self._known = list(targets)
        self._ids: dict[int | str, int | None] = {old: ids.get(new or "") for old, new in targets.items()}
        self._ids |= {index: self._ids[name] for index, name in enumerate(names)}

    def id(self, kind: int | str) -> int | None:
        """The final id, or None for a class that the map drops. An unknown class raises KeyError."""
        if kind not in self._ids and isinstance(kind, str) and (index := position(kind, self._known)) is not None:
            self._ids[kind] = self._ids[self._known[index]]
        return self._ids[kind]


def match_classes(dataset: Dataset, model_names: list[str]) -> Dataset:
    """The dataset with the model's class ids, matched by name.

    The two lists must hold the same names. Only a dataset with a class map may hold fewer, since its author has then
    said how the lists relate.
    """
    if dataset.names == list(model_names):
        return dataset
    ids = [position(name, model_names) for name in dataset.names]
    if None in ids or len(set(ids)) < len(ids) or (len(ids) < len(model_names) and not dataset.mapped):
        example = next(
            (name for name, index in zip(dataset.names, ids, strict=True) if index is None), dataset.names[0]
        )
        cause = f"its classes ({some(dataset.names, 20)}) are not the model's ({some(model_names, 20)})"
        remedy = (
            "Add a `class_map:` to the dataset YAML that gives each class one of the model's names, or null to drop "
            f"it, such as `class_map: {{{example}: {model_names[position(example, model_names) or 0]}}}`"
        )
        raise DataError(Problem(dataset.source, cause, remedy))
    lookup = np.array(ids, np.int64)
    splits = {
        split: [replace(photo, classes=lookup[photo.classes]) for photo in photos]
        for split, photos in dataset.splits.items()
    }
    return replace(dataset, names=list(model_names), splits=splits)
