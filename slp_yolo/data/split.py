"""Split a dataset by scene rather than by photo, so that no split holds a relative of another's photos."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from itertools import pairwise

import numpy as np

from slp_yolo.data.dataset import SPLITS, DataError, Dataset, Photo, Problem
from slp_yolo.data.leaks import facts_of
from slp_yolo.data.twins import Groups, twins_within

# Phones name photos IMG_20211119_161936 or 2021-11-19 16.19.36, and the name outlives the EXIF data.
_TIME = re.compile(r"(?<!\d)(20\d\d)-?(\d\d)-?(\d\d)(?:[ _T-]| at )?(\d\d)[._-]?(\d\d)[._-]?(\d\d)")
# What Roboflow and `slp-yolo data augment` add to the name of a photo's copies.
_COPY = re.compile(r"(?:\.rf\.[0-9a-f]{32})?(?:\.copy\d+)*$")


def split_dataset(dataset: Dataset, ratios: Sequence[float] = (7, 2, 1), seed: int = 0, burst: float = 10) -> Dataset:
    """Pool every photo and deal whole scenes to train, val and test, in proportion for photos and for each class."""
    if not 2 <= len(ratios) <= 3 or not all(0 <= ratio < float("inf") for ratio in ratios) or not sum(ratios):
        raise DataError("The ratios are two or three numbers, such as 7:2:1 or 8:2.")
    shares = {split: ratio / sum(ratios) for split, ratio in zip(SPLITS, ratios, strict=False) if ratio}
    photos = list({photo.path: photo for photos in dataset.splits.values() for photo in photos}.values())
    _, scene_of = np.unique(scenes_of(photos, burst), return_inverse=True)
    if scene_of.max() + 1 < len(shares):
        cause = f"its {len(photos)} photos show {scene_of.max() + 1} scene(s), too few for {len(shares)} splits"
        raise DataError(Problem(dataset.source, cause, "Add photos, or shorten --burst if they were taken in one walk"))
    contents = np.zeros((scene_of.max() + 1, 1 + len(dataset.names)))
    for scene, photo in zip(scene_of, photos, strict=True):
        np.add.at(contents[scene], [0, *(photo.classes + 1)], 1)
    dealt = _deal(contents, np.array(list(shares.values())), np.random.default_rng(seed))[scene_of]
    splits = {
        split: [photos[index] for index in np.flatnonzero(dealt == number)] for number, split in enumerate(shares)
    }
    return replace(dataset, splits=splits)


def scenes_of(photos: list[Photo], burst: float) -> np.ndarray:
    """A scene for each photo: twins share one, as do copies named for one original and shots `burst` seconds apart."""
    facts, scenes = facts_of(photos), Groups(len(photos))
    for twin in twins_within([fact.thumbnail for fact in facts]):
        scenes.join(twin.one, twin.other)
    originals = [_COPY.sub("", photo.path.stem) for photo in photos]
    copied = {name: index for index, name in enumerate(originals) if name != photos[index].path.stem}
    for index, name in enumerate(originals):
        scenes.join(index, copied.get(name, index))
    times = (fact.taken or _time_in(photo.path.stem) for fact, photo in zip(facts, photos, strict=True))
    for (earlier, one), (later, other) in pairwise(sorted((time, index) for index, time in enumerate(times) if time)):
        if burst and later - earlier <= burst:
            scenes.join(one, other)
    return scenes.labels()


def _time_in(name: str) -> int:
    if match := _TIME.search(name):
        with suppress(ValueError):
            moment = datetime.strptime("".join(match.groups()), "%Y%m%d%H%M%S")
            return int(moment.replace(tzinfo=timezone.utc).timestamp())
    return 0


def _deal(contents: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A split for each scene, given its count of photos and of each class [scenes, 1 + classes].

    Each scene goes where it least raises the chi-square distance from the wanted shares: the weighty ones first, while
    there is room to make up for them, and then all again to undo early mistakes.
    """
    contents = contents / np.maximum(contents.sum(0), 1)
    contents[:, 0] *= np.sqrt(contents.shape[1])  # the count of photos matters as much as all the classes together
    order = np.argsort(-contents.max(1) * rng.uniform(0.5, 1, len(contents)))
    dealt, held = np.full(len(contents), -1), np.zeros((len(shares), contents.shape[1]))
    for scene in np.tile(order, 3):
        if dealt[scene] >= 0:
            held[dealt[scene]] -= contents[scene]
        dealt[scene] = ((2 * held + contents[scene]) @ contents[scene] / shares).argmin()
        held[dealt[scene]] += contents[scene]
    for split in range(len(shares)):  # a small split's share may be less than any scene
        if split not in dealt:
            spare = np.flatnonzero(dealt == np.bincount(dealt).argmax())
            dealt[spare[contents[spare, 0].argmin()]] = split
    return dealt
