"""Streams of batches from a photo store: augmented for training, letterboxed for validation."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor
from ultralytics.data.utils import get_split_fraction
from ultralytics.utils.ops import xyxy2xywh

from slp_yolo.data.augment import GREY, Plan, canvas_side, plan, render
from slp_yolo.data.dataset import Photo
from slp_yolo.data.patches import Fruit, window
from slp_yolo.data.store import PhotoStore
from slp_yolo.targets import Targets

Item = TypeVar("Item")
Result = TypeVar("Result")


def select(photos: Sequence[Photo], args: Any, split: str) -> list[Photo]:
    """Apply `fraction`, `classes` and `single_cls`. A fraction is spread out, as lists are often sorted by scene."""
    fraction = get_split_fraction(args.fraction, split)
    count = min(fraction if isinstance(fraction, int) else max(round(len(photos) * fraction), 1), len(photos))
    chosen = []
    for photo in (photos[i * len(photos) // count] for i in range(count)):
        if args.classes is not None:
            keep = np.isin(photo.classes, args.classes)
            photo = replace(photo, boxes=photo.boxes[keep], classes=photo.classes[keep])
        chosen.append(replace(photo, classes=photo.classes * 0) if args.single_cls else photo)
    return chosen


def ahead(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map`, with up to `threads` results being made in advance. With no threads it runs in line."""
    if not threads:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _covering(sizes: np.ndarray, stride: int, pad: float = 0) -> tuple[int, int]:
    """The height and width, in whole strides, that hold photos of these (width, height) sizes."""
    width, height = (math.ceil(side / stride + pad) * stride for side in sizes.max(0).tolist())
    return height, width


class TrainBatches:
    """Batches of one size whose content depends only on the seed, the epoch and the rank."""

    def __init__(
        self, store: PhotoStore, args: Any, stride: int, device: torch.device, rank: int = 0, ranks: int = 1
    ) -> None:
        self.store, self.args, self.stride, self.device, self.rank, self.ranks = (
            store,
            args,
            stride,
            device,
            rank,
            ranks,
        )
        self.dataset, self.batch_size = _Listing(store.photos), int(args.batch) // ranks
        self._fruit = Fruit(store, slanted=args.turn > 0)
        side = canvas_side(store.long_side)
        self._canvas = torch.empty(self.batch_size, side, side, 3, device=device)

    def __len__(self) -> int:
        return math.ceil(len(self.store) / (self.batch_size * self.ranks))

    def _order(self, epoch: int) -> np.ndarray:
        """[steps, B] photo indices. The last batch is filled up with repeats, so that no photo is left out."""
        rng = np.random.default_rng([self.args.seed % 2**32, epoch])
        order = np.resize(rng.permutation(len(self.store)), len(self) * self.batch_size * self.ranks)
        if self.args.rect:
            order = order[np.argsort(np.divide(*self.store.sizes[order].T), kind="stable")]
        return rng.permutation(order.reshape(len(self), self.ranks, -1))[:, self.rank]

    def _prepare(self, epoch: int, step: int, indices: np.ndarray, mixing: bool) -> tuple[Plan, list[Tensor]]:
        rng = np.random.default_rng([self.args.seed % 2**32, epoch, step + 1, self.rank])
        long_side, stride = self.store.long_side, self.stride
        wanted = long_side * (1 + rng.uniform(-1, 1) * self.args.multi_scale)
        zoom = max(round(wanted / stride), min(2, long_side // stride)) * stride / long_side
        sizes = self.store.sizes[indices] if self.args.rect else np.array([[long_side, long_side]])
        # Pasting fades out, or the model would end up expecting more fruit than photos have, and seams around them.
        paste = self.args.paste * max(1 - epoch / max(self.args.epochs - self.args.close_mosaic, 1), 0)
        batch = plan(
            rng, self._fruit, indices, _covering((sizes * zoom).round(), stride), self.args, mixing, zoom, paste
        )
        pixels = [self.store.part(tile.photo, *window(tile.part)) for tile in batch.tiles]
        if self.device.type == "cuda":  # a copy from pinned memory does not make the host wait
            pixels = [part if part.is_cuda else part.contiguous().pin_memory() for part in pixels]
            batch.inverse, batch.colours = batch.inverse.pin_memory(), batch.colours.pin_memory()
            batch.targets = Targets(*(tensor.pin_memory() for tensor in batch.targets))
        return batch, pixels

    def epoch(self, epoch: int, mixing: bool = True) -> Iterator[tuple[Tensor, Targets, Plan]]:
        """Pictures and targets on the device, and the plan that they were made from."""
        order = self._order(epoch)
        # On a CPU, a thread that only plans would take a core from the network at the wrong moment.
        threads = int(self.device.type != "cpu") if self.store.resident else min(self.store.workers, 4)
        prepared = ahead(lambda step: self._prepare(epoch, step, order[step], mixing), range(len(order)), threads)
        for batch, pixels in prepared:
            yield render(batch, pixels, self._canvas), batch.targets.to(self.device), batch


class _Listing(list[Photo]):
    """Photos, with the attributes that stock code asks of a loader's dataset."""

    @property
    def im_files(self) -> list[str]:
        return [str(photo.path) for photo in self]

    @property
    def labels(self) -> list[dict[str, np.ndarray]]:
        return [{"cls": photo.classes} for photo in self]


class ValBatches:
    """Letterboxed batches in the form that Ultralytics' validator and INT8 calibration read.

    With `stride`, photos of like shape share a batch that is only as large as they need, plus stock's half stride.
    """

    def __init__(self, store: PhotoStore, batch_size: int, shape: tuple[int, int], stride: int | None = None) -> None:
        self.store, self.batch_size, self.shape, self.stride = store, batch_size, shape, stride
        self.sampler = (
            np.argsort(-np.divide(*store.sizes.T), kind="stable").tolist() if stride else list(range(len(store)))
        )
        self.dataset = _Listing(store.photos)

    def __len__(self) -> int:
        return math.ceil(len(self.store) / self.batch_size)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        groups = (self.sampler[i : i + self.batch_size] for i in range(0, len(self.sampler), self.batch_size))
        return ahead(self._batch, groups, 0 if self.store.resident else min(self.store.workers, 4))

    def _batch(self, indices: list[int]) -> dict[str, Any]:
        height, width = _covering(self.store.sizes[indices], self.stride, 0.5) if self.stride else self.shape
        photos, parts = [self.store.photos[i] for i in indices], [self.store[i] for i in indices]
        images = parts[0].new_full((len(indices), height, width, 3), GREY)
        boxes, placements = [], []
        for image, photo, part in zip(images, photos, parts, strict=True):
            if (shrink := min(height / part.shape[0], width / part.shape[1])) < 1:  # an input that is not square
                size = [max(round(side * shrink), 1) for side in (part.shape[1], part.shape[0])]
                part = torch.from_numpy(cv2.resize(part.cpu().numpy(), size, interpolation=cv2.INTER_AREA))
            h, w = part.shape[:2]
            top, left = (height - h) // 2, (width - w) // 2
            image[top : top + h, left : left + w] = part
            boxes.append((photo.boxes * [w, h, w, h] + [left, top, left, top]) / [width, height, width, height])
            placements.append(((h / photo.height, w / photo.width), (left, top)))
        return {
            "img": images.permute(0, 3, 1, 2).contiguous(),  # NCNN and TensorRT read memory without its strides
            "bboxes": xyxy2xywh(torch.from_numpy(np.concatenate(boxes)).float()),
            "cls": torch.from_numpy(np.concatenate([photo.classes for photo in photos])).float()[:, None],
            "batch_idx": torch.from_numpy(np.repeat(np.arange(len(photos)), [len(b) for b in boxes])).float(),
            "ori_shape": [(photo.height, photo.width) for photo in photos],
            "ratio_pad": placements,
            "im_file": [str(photo.path) for photo in photos],
        }
