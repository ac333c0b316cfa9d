"""Find photos that are copies of each other, or shots of one scene so alike that they might as well be.

It works on the grey thumbnails in `Facts`, in two steps.

1. Propose. The coarse cosine spectrum of each photo's centre, in all eight turns and mirrorings, goes in an index.
   Each photo looks up the spectra of 81 windows of itself, one of which lines up with the centre of any light crop.
   The index is cut into cells of bounded size, so the time grows with the number of photos, not of pairs.
2. Confirm. The two thumbnails are aligned, and their fine detail must then correlate, and differ nowhere by much.

Brightness and contrast drop out of both steps, because both compare normalised signals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from slp_yolo.data.facts import THUMBNAIL, in_threads
from slp_yolo.data.photos import TURNS, turn_pixels

_CENTRE = 0.76  # the share of each side that is indexed
_WINDOWS = list(product((0.76, 0.66, 0.88), (0.0, -0.06, 0.06)))  # (share, shift) along one side
_FREQUENCIES = 6
_CELL = 512  # index entries in a cell, on average, before each is also put in its next nearest cells
_SPILL = 4
_PROPOSED = 0.76  # cosine between spectra
_TRIES = 4  # proposals examined for each photo
_STAMPS = 10  # a difference this near the edge is forgiven: dates and watermarks go there
_MARGIN = 5  # pixels of the thumbnail's edge, which a crop may have removed, are left out of the alignment


@dataclass(frozen=True)
class Twin:
    """Two positions in the lists that were searched, and the correlation of their detail once aligned."""

    one: int
    other: int
    likeness: float


class Groups:
    """Positions 0..count-1, joined into groups."""

    def __init__(self, count: int) -> None:
        self._parent = list(range(count))

    def find(self, item: int) -> int:
        """The position that stands for this one's group."""
        while self._parent[item] != item:
            self._parent[item] = self._parent[self._parent[item]]
            item = self._parent[item]
        return item

    def join(self, one: int, other: int) -> bool:
        """Merge two groups; False if they were one already."""
        one, other = self.find(one), self.find(other)
        self._parent[max(one, other)] = min(one, other)
        return one != other

    def labels(self) -> np.ndarray:
        """Each position's group."""
        return np.array([self.find(item) for item in range(len(self._parent))])


def twins_between(thumbnails: Sequence[np.ndarray], among: Sequence[np.ndarray]) -> list[Twin]:
    """One twin in `among` for each of `thumbnails` that has any."""
    return _search(thumbnails, list(range(len(thumbnails))), _Index(among), None) if thumbnails and among else []


def twins_within(thumbnails: Sequence[np.ndarray]) -> list[Twin]:
    """Just enough pairs to link every photo to all of its twins."""
    if len(thumbnails) < 2:
        return []
    index, groups, links = _Index(thumbnails), Groups(len(thumbnails)), []
    asking = list(range(len(thumbnails)))
    # Exact copies only ever see each other, so photos that found a twin look again, past their own group.
    while found := _search(thumbnails, asking, index, groups.labels()):
        links += [twin for twin in found if groups.join(twin.one, twin.other)]
        asking = [twin.one for twin in found]
    return links


def _basis(share: float, shift: float) -> np.ndarray:
    """Cosines [frequencies, side] over one window of a side, zero outside it."""
    start = (0.5 + shift - share / 2) * THUMBNAIL
    inside = np.arange(THUMBNAIL) + 0.5 - start
    length = share * THUMBNAIL
    cover = np.clip(np.minimum(inside, length - inside) + 0.5, 0, 1)
    waves = np.cos(np.pi * np.arange(_FREQUENCIES)[:, None] * inside / length) * cover
    waves[1:] -= waves[1:].sum(1, keepdims=True) * cover / cover.sum()  # so that brightness leaks into none of them
    return (waves / np.linalg.norm(waves, axis=1, keepdims=True)).astype(np.float32)


_BASES = np.concatenate([_basis(*window) for window in _WINDOWS])
# Photos are mostly their lowest frequencies, which tell little apart; the weights even that out and drop the mean.
_WEIGHTS = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES))).astype(np.float32) ** 0.7


def _spectra(thumbnails: np.ndarray, windows: int) -> np.ndarray:
    """Unit vectors [photos, windows * windows, frequencies ** 2] for the first `windows` along y, then along x."""
    basis = _BASES[: windows * _FREQUENCIES]
    grid = (basis @ thumbnails.astype(np.float32) @ basis.T).reshape(-1, windows, _FREQUENCIES, windows, _FREQUENCIES)
    vectors = (grid.swapaxes(2, 3) * _WEIGHTS).reshape(len(thumbnails), windows**2, -1)
    return vectors / (np.sqrt(np.einsum("pwf,pwf->pw", vectors, vectors))[..., None] + 1)


def _members(cells: np.ndarray, count: int) -> list[np.ndarray]:
    """For each of `count` cells, the positions in `cells` that hold it."""
    return np.split(np.argsort(cells, kind="stable"), np.bincount(cells, minlength=count).cumsum()[:-1])


class _Index:
    """The centres of some photos, in all orientations: entry `8 * photo + orientation - 1`."""

    def __init__(self, thumbnails: Sequence[np.ndarray]) -> None:
        self.thumbnails = thumbnails
        turned = (np.stack([turn_pixels(thumbnail, turn) for turn in TURNS]) for thumbnail in thumbnails)
        self.entries = np.concatenate([_spectra(eight, 1)[:, 0] for eight in turned])
        rng = np.random.default_rng(0)
        count = len(self.entries) // _CELL
        self.pivots = self.entries[rng.permutation(len(self.entries))[: count if count > _SPILL else 1]]
        spill = min(_SPILL, len(self.pivots))
        chunks = np.array_split(self.entries, len(self.entries) // 8192 + 1)
        nearest = np.concatenate([np.argpartition(-chunk @ self.pivots.T, spill - 1)[:, :spill] for chunk in chunks])
        # Thousands of near-identical photos would crowd one cell, and then any sample of them serves as well as all.
        self.cells = [
            rng.permutation(rows // spill)[: 32 * _CELL] for rows in _members(nearest.ravel(), len(self.pivots))
        ]

    def nearest(self, queries: np.ndarray, barred: tuple[np.ndarray, np.ndarray] | None) -> tuple[np.ndarray, ...]:
        """Each query's best entry and its cosine. `barred` gives a group to each query and to each indexed photo."""
        best, cosines = np.zeros(len(queries), np.int64), np.zeros(len(queries), np.float32)
        chunks = np.array_split(queries, len(queries) // 2048 + 1)
        homes = np.concatenate([(chunk @ self.pivots.T).argmax(1) for chunk in chunks])
        for cell, asking in zip(self.cells, _members(homes, len(self.cells)), strict=True):
            entries = self.entries[cell].T.copy()
            for start in range(0, len(asking) if len(cell) else 0, 256):
                rows = asking[start : start + 256]
                scores = queries[rows] @ entries
                if barred:
                    np.putmask(scores, barred[0][rows, None] == barred[1][cell // len(TURNS)], 0)
                columns = scores.argmax(1)
                best[rows], cosines[rows] = cell[columns], scores[np.arange(len(rows)), columns]
        return best, cosines


def _search(
    thumbnails: Sequence[np.ndarray], asking: list[int], index: _Index, groups: np.ndarray | None
) -> list[Twin]:
    """A twin in the index, outside its own group, for each of the `asking` positions that has one."""
    views = len(_WINDOWS) ** 2

    def confirmed(one: int, entries: np.ndarray, cosines: np.ndarray) -> Twin | None:
        tried: set[int] = set()
        for view in np.argsort(-cosines, kind="stable").tolist():
            if cosines[view] < _PROPOSED or len(tried) == _TRIES:
                break
            if (entry := int(entries[view])) not in tried:
                tried.add(entry)
                other, turn = divmod(entry, len(TURNS))
                if likeness := _likeness(thumbnails[one], turn_pixels(index.thumbnails[other], turn + 1), view):
                    return Twin(one, other, likeness)
        return None

    twins: list[Twin] = []
    for start in range(0, len(asking), 2000):
        batch = asking[start : start + 2000]
        queries = _spectra(np.stack([thumbnails[one] for one in batch]), len(_WINDOWS))
        barred = None if groups is None else (groups[batch].repeat(views), groups)
        entries, cosines = index.nearest(queries.reshape(len(batch) * views, -1), barred)
        proposals = zip(batch, entries.reshape(-1, views), cosines.reshape(-1, views), strict=True)
        twins += filter(
            None, in_threads(lambda row: confirmed(*row), (row for row in proposals if row[2].max() >= _PROPOSED))
        )
    return twins


def _detail(image: np.ndarray) -> np.ndarray:
    """Without the lighting, and without the finest grain, which resampling changes."""
    return cv2.GaussianBlur(image, (0, 0), 0.7) - cv2.GaussianBlur(image, (0, 0), 2.5)


def _aligned(one: np.ndarray, other_detail: np.ndarray, view: int) -> np.ndarray | None:
    """The affine map from `other`'s pixels to `one`'s, refined from the window that proposed the pair."""
    (tall, down), (wide, across) = (_WINDOWS[window] for window in divmod(view, len(_WINDOWS)))
    scales, middle = np.array([wide, tall]) / _CENTRE, (THUMBNAIL - 1) / 2
    offsets = middle + np.array([across, down]) * THUMBNAIL - scales * (middle - _MARGIN)
    warp: np.ndarray = np.column_stack([np.diag(scales), offsets]).astype(np.float32)
    inner = np.ascontiguousarray(other_detail[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN])
    until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
    try:
        _, warp = cv2.findTransformECC(
            inner, _detail(one), warp, cv2.MOTION_AFFINE, until, np.ones(one.shape, np.uint8), 3
        )
    except cv2.error:  # how OpenCV says that the two have nothing in common
        return None
    warp[:, 2] -= warp[:, :2].sum(1) * _MARGIN
    return warp


def _toned(image: np.ndarray, like: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """`image` under the smooth tone curve that brings it closest to `like`, which undoes a change of gamma."""
    level = (image - image.mean()) / 128
    powers = np.stack([np.ones_like(level), level, level * level], -1)
    return (powers @ np.linalg.lstsq(powers[shared], like[shared], rcond=None)[0]).astype(np.float32)


def _likeness(one: np.ndarray, other: np.ndarray, view: int) -> float:
    """The correlation of two thumbnails' detail if they are twins, else 0."""
    if np.array_equal(one, other):
        return 1.0
    one, second = one.astype(np.float32), _detail(other.astype(np.float32))
    if (warp := _aligned(one, second, view)) is None:
        return 0.0
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(one, warp, one.shape, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    covered = cv2.warpAffine(np.ones(one.shape, np.uint8), warp, one.shape, flags=cv2.WARP_INVERSE_MAP)
    shared = cv2.erode(covered, np.ones((5, 5), np.uint8), borderValue=(0,)) > 0
    if shared.mean() < 0.3:
        return 0.0
    first = _detail(_toned(moved, other, shared))
    first, second = (detail * shared / (np.sqrt(np.mean(detail[shared] ** 2)) + 1e-3) for detail in (first, second))
    correlation = float(np.mean((first * second)[shared]))
    energy = (first**2 + second**2)[shared] + 1e-6
    difference = cv2.blur((first - second) ** 2, (7, 7))
    worst = difference[_STAMPS:-_STAMPS, _STAMPS:-_STAMPS].max()
    # A lone fruit on a plain sheet can be turned and stretched onto many others, so there only a crop counts.
    busy = energy.mean() ** 2 / np.mean(energy**2) > 0.15
    cropped = max(abs(warp[0, 1]), abs(warp[1, 0])) < 0.03
    copy = correlation > 0.97 and worst < 0.25 and (busy or cropped)
    # A second shot differs a little everywhere. Other fruit before a fixed camera differs much, in a few places.
    same_scene = busy and correlation > 0.78 and worst < 20 * np.median(difference[shared])
    return correlation if copy or same_scene else 0.0
