"""Twins across splits: find them, and keep them out of training."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

from slp_yolo.data import cache
from slp_yolo.data.dataset import DataError, Dataset, Photo, Problem, some
from slp_yolo.data.facts import Facts, photo_facts
from slp_yolo.data.twins import Twin, twins_between, twins_within

_TABLE = "twins-4"


@dataclass(frozen=True)
class Pair:
    """Two photos of the same thing, and the splits that they are in."""

    photos: tuple[Photo, Photo]
    splits: tuple[str, str]
    likeness: float


def facts_of(photos: Sequence[Photo]) -> list[Facts]:
    """The facts of photos that were read before, and so are cached."""
    facts, problems = photo_facts(photo.path for photo in photos)
    if problems:
        raise DataError(*problems)
    return [facts[photo.path] for photo in photos]


def repeated_splits(dataset: Dataset) -> dict[str, str]:
    """Each split that is, file for file, an earlier split over again, and that split's name.

    Nobody does that by accident, so it is a choice to report rather than a leak to repair.
    """

    def files(split: str) -> set[str]:
        return {os.path.realpath(photo.path) for photo in dataset.splits[split]}

    names = list(dataset.splits)
    return {
        later: earlier
        for index, later in enumerate(names)
        for earlier in reversed(names[:index])
        if len(dataset.splits[later]) == len(dataset.splits[earlier]) and files(later) == files(earlier)
    }


def repeat_notice(split: str, same_as: str) -> str:
    """What it means that two splits are one."""
    if same_as == "train":
        return f"train and {split} are the same photos, so {split} scores show memory, not accuracy on new photos."
    return f"{same_as} and {split} are the same photos, so {split} is not an independent check."


def leaks_from(dataset: Dataset, split: str) -> list[Pair]:
    """One pair for each photo of `split` that has a twin in a later split."""
    names, repeated = list(dataset.splits), repeated_splits(dataset)
    later = [name for name in names[names.index(split) + 1 :] if name not in repeated]
    held = [(name, photo) for name in later for photo in dataset.splits[name]]
    if not held or split in repeated:
        return []
    photos = dataset.splits[split]
    twins = {twin.one: twin for twin in _cached_twins(photos, [photo for _, photo in held])}
    # The very same file is a twin even when it is too blank to be recognised.
    by_path = {photo.path: index for index, (_, photo) in enumerate(held)}
    twins |= {one: Twin(one, by_path[photo.path], 1.0) for one, photo in enumerate(photos) if photo.path in by_path}
    return [
        Pair((photos[one], held[twin.other][1]), (split, held[twin.other][0]), twin.likeness)
        for one, twin in sorted(twins.items())
    ]


def twins_in(dataset: Dataset, split: str) -> list[Pair]:
    """Twins inside one split. They are no leak, but they count one scene more than once."""
    photos = dataset.splits[split]
    twins = twins_within([facts.thumbnail for facts in facts_of(photos)])
    return [Pair((photos[twin.one], photos[twin.other]), (split, split), twin.likeness) for twin in twins]


def drop_leaks(dataset: Dataset) -> Dataset:
    """The dataset without the training photos that have a twin in val or test. Logs what it leaves out."""
    from ultralytics.utils import LOGGER

    if "train" not in dataset.splits:
        return dataset
    for split, same_as in repeated_splits(dataset).items():
        if same_as == "train":
            LOGGER.warning(repeat_notice(split, same_as))
    leaked = {pair.photos[0].path: None for pair in leaks_from(dataset, "train")}
    if not leaked:
        return dataset
    kept = [photo for photo in dataset.splits["train"] if photo.path not in leaked]
    if not kept:
        remedy = "Make separate splits with `slp-yolo data split`, or give the very same folder for train and val"
        raise DataError(Problem(dataset.source, "every training photo has a twin in val or test", remedy))
    LOGGER.warning(
        f"Left out {len(leaked)} of {len(dataset.splits['train'])} training photos that have a twin in val or test: "
        f"{some([path.name for path in leaked])}. `slp-yolo data check` shows each pair."
    )
    return replace(dataset, splits=dataset.splits | {"train": kept})


def _cached_twins(photos: list[Photo], among: list[Photo]) -> list[Twin]:
    """Keyed by the thumbnails themselves, so that any change to either list is a new search."""
    thumbnails = [facts.thumbnail for facts in facts_of(photos + among)]
    digest = hashlib.sha256()
    for thumbnail in thumbnails:
        digest.update(thumbnail.data)
    key, mark = digest.hexdigest(), str(len(photos))
    if (stored := cache.recall(_TABLE, {key: mark}).get(key)) is not None:
        return [Twin(*row) for row in json.loads(stored)]
    ours, theirs = thumbnails[: len(photos)], thumbnails[len(photos) :]
    # A crop is found more surely from its own side, and either side may be the crop.
    twins = [Twin(twin.other, twin.one, twin.likeness) for twin in twins_between(theirs, ours)]
    twins += twins_between(ours, theirs)
    cache.remember(_TABLE, [(key, mark, json.dumps([astuple(twin) for twin in twins]).encode())])
    return twins
