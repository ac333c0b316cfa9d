"""What lies on a sample's canvas: whole photos, fruit pasted from other photos, and leaves laid over fruit."""

from typing import NamedTuple

import numpy as np

from slp_yolo.data.outlines import slants
from slp_yolo.data.store import PhotoStore

Window = tuple[slice, slice]
TRIES = 8  # places drawn for one patch; it is dropped if none is free


def window(corners: np.ndarray) -> Window:
    x1, y1, x2, y2 = corners.tolist()
    return slice(y1, y2), slice(x1, x2)


class Tile(NamedTuple):
    """A part of a photo on a canvas. A later tile covers an earlier one."""

    sample: int
    place: np.ndarray  # x1, y1, x2, y2 on the canvas
    photo: int
    part: np.ndarray  # the same in the photo
    opacity: np.ndarray | None = None  # [h, w, 1]


class Fruit:
    """Every box of a store as a row: x1, y1, x2, y2 in stored pixels, class, slant."""

    def __init__(self, store: PhotoStore, slanted: bool) -> None:
        self.store, self.of = store, []
        for index, photo in enumerate(store.photos):
            slant = slants(store[index].cpu().numpy(), photo.boxes) if slanted else np.zeros(len(photo.boxes))
            self.of.append(np.column_stack((photo.boxes * np.tile(store.sizes[index], 2), photo.classes, slant)))
        self._rows = np.concatenate(self.of)
        self._photo = np.repeat(np.arange(len(store)), [len(rows) for rows in self.of])
        self._by_class = [np.flatnonzero(self._rows[:, 4] == kind) for kind in np.unique(self._rows[:, 4])]

    def laid(self, tile: Tile) -> np.ndarray:
        """The rows of a tile's photo, moved to its canvas."""
        return self.of[tile.photo] + [*np.tile(tile.place[:2] - tile.part[:2], 2), 0, 0]

    def pasted(
        self, rng: np.random.Generator, sample: int, room: np.ndarray, taken: np.ndarray
    ) -> tuple[Tile, np.ndarray] | None:
        """A fruit of a class drawn evenly, with the fruit that it touches, inside `room` and clear of `taken` boxes.

        It brings a margin of random width, so that the seam does not tell the network where the box is.
        """
        if not self._by_class:
            return None
        members = self._by_class[rng.integers(len(self._by_class))]
        row = members[rng.integers(len(members))]
        photo, core = int(self._photo[row]), self._rows[row, :4]
        rows = self.of[photo]
        margins = (2 + rng.uniform(0.1, 0.5, 4) * np.sqrt(np.prod(core[2:] - core[:2]))) * [-1, -1, 1, 1]
        brought, count = np.zeros(len(rows), bool), -1
        while brought.sum() > count:  # grow until no labelled fruit is cut through
            count = brought.sum()
            part = (core + margins).round().clip(0, np.tile(self.store.sizes[photo], 2)).astype(int)
            brought |= _touching(part[None], rows)[0]
            core = np.r_[rows[brought, :2].min(0, initial=np.inf), rows[brought, 2:4].max(0, initial=0)]
        if not count or (place := _free_place(rng, part[2:] - part[:2], room, taken)) is None:
            return None
        fades = np.maximum(abs(core - part) * 0.7, 1e-3)
        x, y = (
            np.minimum((at := np.arange(n) + 0.5) / before, (n - at) / after).clip(max=1)
            for n, before, after in zip(part[2:] - part[:2], fades[:2], fades[2:], strict=True)
        )
        tile = Tile(sample, place, photo, part, (y[:, None] * x)[..., None].astype(np.float32))
        return tile, self.laid(tile)[brought]

    def occluder(self, rng: np.random.Generator, under: Tile, box: np.ndarray, room: np.ndarray) -> Tile | None:
        """A leaf-shaped piece of the background of `under`, across the middle of `box`, whose ends stay in sight."""
        sides = box[2:4] - box[:2]
        length, width = np.sqrt(sides.prod()) * rng.uniform((0.3, 0.05), (0.7, 0.2))
        centre, angle = box[:2] + sides * rng.uniform(0.3, 0.7, 2), rng.uniform(0, np.pi)
        cos, sin = np.cos(angle), np.sin(angle)
        reach = np.hypot(length * np.array([cos, sin]), width * np.array([sin, cos])) + 1
        place = np.r_[centre - reach, centre + reach].clip(np.tile(room[:2], 2), np.tile(room[2:], 2)).astype(int)
        photo = np.r_[0, 0, self.store.sizes[under.photo]]
        if width < 0.5 or (part := _free_place(rng, place[2:] - place[:2], photo, self.of[under.photo])) is None:
            return None
        x, y = np.meshgrid(*(np.arange(place[i], place[i + 2]) + 0.5 - centre[i] for i in (0, 1)))
        depth = width * (1 - ((x * cos + y * sin) / length) ** 2) - abs(y * cos - x * sin)
        return Tile(under.sample, place, under.photo, part, (depth + 0.5).clip(0, 1)[..., None].astype(np.float32))


def _touching(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[n, m]: whether boxes overlap."""
    return np.all((first[:, None, :2] < second[:, 2:4]) & (second[:, :2] < first[:, None, 2:4]), axis=2)


def _free_place(rng: np.random.Generator, size: np.ndarray, room: np.ndarray, taken: np.ndarray) -> np.ndarray | None:
    if (size < 1).any() or (size > room[2:] - room[:2]).any():
        return None
    corners = rng.integers(room[:2], room[2:] - size + 1, (TRIES, 2))
    places = np.concatenate((corners, corners + size), 1)
    return next(iter(places[~_touching(places, taken).any(1)]), None)
