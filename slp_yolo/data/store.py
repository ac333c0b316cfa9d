"""Photos decoded once, at training size: in memory, in the cache folder, or failing both on demand."""

import hashlib
import os
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from ultralytics.utils import LOGGER, TQDM

from slp_yolo.data.dataset import Photo
from slp_yolo.data.photos import fitted_size, read_photo
from slp_yolo.paths import cache_dir, replacing

GB = 10**9
DEFAULT_CAP_GB = 32
DISK_RESERVE = 2 * GB  # left free for checkpoints and other programs
RESIDENT_LIMIT = 1 * GB  # of main memory; a GPU lends a quarter of what it has free


def _entry(photo: Photo, long_side: int) -> Path:
    """A photo's file in the store. Any change to the photo changes the name, so no entry is ever stale."""
    stat = photo.path.stat()
    identity = (str(photo.path.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, long_side)
    return cache_dir() / "pixels" / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}.rgb"


def _make_room(wanted: dict[Path, int]) -> set[Path]:
    """Delete the entries that were used longest ago until `wanted` (sizes by file) fits. Returns those that do."""
    folder = cache_dir() / "pixels"
    folder.mkdir(parents=True, exist_ok=True)
    spare, fixed, held = [], 0, 0
    for parent, _, names in os.walk(cache_dir()):
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):  # another run is at work
                stat = path.stat()
                if path.parent != folder:
                    fixed += stat.st_size
                elif path.suffix == ".tmp" and stat.st_mtime < time.time() - 600:
                    path.unlink()  # left by a run that was killed
                else:
                    held += stat.st_size
                    if path not in wanted and path.suffix == ".rgb":
                        spare.append((stat.st_mtime, stat.st_size, path))
    cap = float(os.environ.get("SLP_YOLO_CACHE_GB") or DEFAULT_CAP_GB) * GB
    room = min(cap - fixed, shutil.disk_usage(folder).free + held - DISK_RESERVE)
    kept = set()
    for path, size in wanted.items():
        if size <= room:
            room -= size
            kept.add(path)
        else:
            path.unlink(missing_ok=True)
    for _, size, path in sorted(spare, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)
    return kept


class PhotoStore:
    """`store[i]` is photo i as RGB uint8 [h, w, 3] with the given long side.

    Each photo is its own file, written by rename. So runs share entries without a lock, a killed run loses only the
    photo in hand, and an entry that has gone is simply decoded again. `cache` is the training argument.
    """

    def __init__(
        self,
        photos: Sequence[Photo],
        long_side: int,
        cache: bool | str = "auto",
        workers: int = 8,
        device: torch.device | None = None,
    ) -> None:
        self.photos, self.long_side = photos, long_side
        self.workers = max(min(workers, os.cpu_count() or 1), 1)
        self.sizes = np.array([fitted_size(photo.width, photo.height, long_side) for photo in photos])  # w, h
        self._files: list[Path | None] = [None] * len(photos)
        self._resident: list[Tensor] | None = None
        if cache is False:
            return

        nbytes = (self.sizes.prod(1) * 3).tolist()
        on_gpu = device is not None and device.type == "cuda" and sum(nbytes) < torch.cuda.mem_get_info(device)[0] / 4
        resident = cache in {True, "ram"} or (cache == "auto" and (on_gpu or sum(nbytes) < RESIDENT_LIMIT))
        files = [_entry(photo, long_side) for photo in photos]
        wanted = dict(zip(files, nbytes, strict=True))
        try:
            kept = _make_room(wanted)
        except OSError as error:
            LOGGER.warning(f"The cache folder cannot be used ({error}). Set SLP_YOLO_CACHE to one that can.")
            kept = set()
        self._files = [file if file in kept else None for file in files]
        if not resident and (left := self._files.count(None)):
            LOGGER.warning(f"{left} photos fit neither SLP_YOLO_CACHE_GB nor the disk, and are decoded at each use.")

        def prepare(index: int) -> Tensor | None:
            pixels = self._prepare(index, resident)
            return torch.from_numpy(pixels).to(device if on_gpu else "cpu") if resident else None

        with ThreadPoolExecutor(self.workers) as pool:
            ready = pool.map(prepare, range(len(photos)))
            loaded = list(TQDM(ready, "Decoding photos", len(photos), leave=False))
        self._resident = loaded if resident else None
        if kept:
            _make_room(wanted)  # a run beside this one may have filled the same room

    def _prepare(self, index: int, read: bool) -> np.ndarray | None:
        """Make sure that a photo's entry exists and counts as recently used. Returns its pixels if `read`."""
        file = self._files[index]
        if file is None:
            return self._read(index) if read else None
        with suppress(OSError):
            if file.stat().st_size == self.sizes[index].prod() * 3:
                file.touch()
                return self._read(index) if read else None
        pixels = read_photo(self.photos[index].path, self.long_side)
        with suppress(OSError), replacing(file) as temporary:  # a full disk costs speed only
            pixels.tofile(temporary)
        return np.require(pixels, requirements=["C", "W"])

    def _read(self, index: int, rows: slice = slice(None)) -> np.ndarray:
        if file := self._files[index]:
            width, height = self.sizes[index].tolist()
            top, bottom, _ = rows.indices(height)
            with suppress(OSError, ValueError):
                pixels = np.fromfile(file, np.uint8, (bottom - top) * width * 3, offset=top * width * 3)
                return pixels.reshape(bottom - top, width, 3)
        return np.require(read_photo(self.photos[index].path, self.long_side), requirements=["C", "W"])[rows]

    def part(self, index: int, rows: slice, columns: slice) -> Tensor:
        """A window of a photo. From disk only its rows are read, which for a mosaic is about half of them."""
        band = torch.from_numpy(self._read(index, rows)) if self._resident is None else self._resident[index][rows]
        return band[:, columns]

    @property
    def resident(self) -> bool:
        return self._resident is not None

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> Tensor:
        return self.part(index, slice(None), slice(None))
