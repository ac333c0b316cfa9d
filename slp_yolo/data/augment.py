"""Augmentation in two halves: `plan` draws a batch's geometry and boxes on the host, `render` makes its pixels.

A sample's photos lie on a square canvas: four around its centre for a mosaic, or one on it. One matrix then takes
the canvas to each view. Only the part of the canvas that a view can see is ever filled.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from slp_yolo.data.colour import colour_maps
from slp_yolo.data.store import PhotoStore
from slp_yolo.targets import Targets

GREY = 114
MARGIN = 2  # of grey around the canvas, which sampling repeats outwards
LEAST_VISIBLE = 0.1  # share of a box's area that must stay in the picture
Window = tuple[slice, slice]


@dataclass
class Plan:
    """B samples in V views; the batch has all first views, then all second views."""

    shape: tuple[int, int]  # height, width
    windows: list[Window]  # [B] what the views can see of each canvas
    tiles: list[tuple[int, Window, int, Window]]  # sample, place on its canvas, photo, part of the photo
    inverse: Tensor  # [V, B, 3, 3] output pixel -> canvas position in -1..1
    projective: bool
    colours: Tensor  # [V * B, 3, 4]
    erased: list[tuple[int, Window]]
    mixed: list[tuple[int, int, float]]  # picture, the picture blended into it, and that one's share
    targets: Targets


def canvas_side(long_side: int) -> int:
    return 2 * (long_side + MARGIN)


def _matrices(count: int, **entries: Any) -> np.ndarray:
    """[count, 3, 3] identities, with entries such as `m02=...` replaced."""
    matrices = np.tile(np.eye(3), (count, 1, 1))
    for name, values in entries.items():
        matrices[:, int(name[1]), int(name[2])] = values
    return matrices


def _hulls(matrices: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[n, 4]: the upright box around each of `boxes` after its own one of `matrices` [n, 3, 3]."""
    corners = np.stack((boxes[:, [0, 2, 2, 0]], boxes[:, [1, 1, 3, 3]], np.ones((len(boxes), 4))), 1)
    mapped = matrices @ corners
    points = mapped[:, :2] / np.maximum(mapped[:, 2:], 1e-6)
    return np.concatenate((points.min(2), points.max(2)), 1)


def _warps(rng: np.random.Generator, focus: np.ndarray, shape: tuple[int, int], zoom: float, args: Any) -> np.ndarray:
    """[B, 3, 3]: canvas -> output, with the canvas point `focus` [B, 2] near the middle. The terms are stock's."""
    n, (height, width) = len(focus), shape

    def spread(limit: float) -> np.ndarray:
        return rng.uniform(-limit, limit, n)

    low, high = args.scale if isinstance(args.scale, list | tuple) else (1 - args.scale, 1 + args.scale)
    scale, angle = np.maximum(rng.uniform(low, high, n), 0.01) * zoom, np.radians(spread(args.degrees))
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    swapped, upright = rng.random(n) < args.transpose, np.where(rng.random(n) < args.flipud, -1, 1)
    return (
        _matrices(n, m02=(0.5 + spread(args.translate)) * width, m12=(0.5 + spread(args.translate)) * height)
        @ _matrices(n, m00=~swapped, m01=swapped, m10=swapped * upright, m11=~swapped * upright)
        @ _matrices(n, m01=np.tan(np.radians(spread(args.shear))), m10=np.tan(np.radians(spread(args.shear))))
        @ _matrices(n, m00=cos, m01=sin, m10=-sin, m11=cos)
        @ _matrices(n, m20=spread(args.perspective), m21=spread(args.perspective))
        @ _matrices(n, m02=-focus[:, 0], m12=-focus[:, 1])
    )


def _window(x1: int, y1: int, x2: int, y2: int) -> Window:
    return slice(y1, y2), slice(x1, x2)


def _erasures(rng: np.random.Generator, count: int, shape: tuple[int, int], chance: float) -> list[tuple[int, Window]]:
    """Rectangles over 2-10% of a picture. Their boxes stay, as those of hidden fruit should."""
    found = []
    for index in np.flatnonzero(rng.random(count) < chance).tolist():
        stretch = 3 ** rng.uniform(-0.5, 0.5)
        size = np.sqrt(rng.uniform(0.02, 0.1)) * np.array([stretch, 1 / stretch]) * shape[::-1]
        corner = rng.random(2) * (shape[::-1] - size)
        found.append((index, _window(*np.concatenate((corner, corner + size)).round().astype(int).tolist())))
    return found


def plan(
    rng: np.random.Generator,
    store: PhotoStore,
    indices: np.ndarray,
    shape: tuple[int, int],
    args: Any,
    mixing: bool = True,
    zoom: float = 1.0,
) -> Plan:
    """Draw a batch from the photos at `indices`. `mixing=False` turns mosaic and mixup off."""
    n, side, (height, width) = len(indices), canvas_side(store.long_side), shape
    mosaic = rng.random(n) < args.mosaic * mixing
    photo = np.concatenate((indices[:, None], rng.integers(len(store), size=(n, 3))), 1)
    size = store.sizes[photo]  # [B, 4, 2]
    around = side // 2 - size * np.array([[1, 1], [0, 1], [1, 0], [0, 0]])
    origin = np.where(mosaic[:, None, None], around, (side - size) // 2)
    wander = rng.uniform(-0.5, 0.5, (n, 2)) * store.long_side
    warps = _warps(rng, np.where(mosaic[:, None], side / 2 + wander, origin[:, 0] + size[:, 0] / 2), shape, zoom, args)

    frame = np.tile([0.0, 0.0, width, height], (n, 1))
    seen = _hulls(np.linalg.inv(warps), frame).clip(0, side).astype(int) + [-MARGIN, -MARGIN, MARGIN, MARGIN]
    seen = seen.clip(0, side)
    part = np.concatenate((np.maximum(origin, seen[:, None, :2]), np.minimum(origin + size, seen[:, None, 2:])), 2)
    shown = (part[..., 2:] > part[..., :2]).all(2) & (mosaic[:, None] | (np.arange(4) == 0))
    tiles, laid, labels, owners = [], [np.empty((0, 4))], [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for b, k in np.argwhere(shown).tolist():
        source, corner = store.photos[photo[b, k]], np.tile(origin[b, k], 2)
        tiles.append((b, _window(*part[b, k].tolist()), int(photo[b, k]), _window(*(part[b, k] - corner).tolist())))
        laid.append(source.boxes * np.tile(size[b, k], 2) + corner)
        labels.append(source.classes)
        owners.append(np.full(len(source.classes), b))

    owner, classes = np.concatenate(owners), np.concatenate(labels)
    whole = _hulls(warps[owner], np.concatenate(laid))
    boxes = whole.clip(0, [width, height] * 2)
    sides, whole_sides = boxes[:, 2:] - boxes[:, :2], whole[:, 2:] - whole[:, :2]
    # A sliver that the frame cut off is dropped; a fruit that is merely thin never is.
    keep = (sides.prod(1) > LEAST_VISIBLE * whole_sides.prod(1)) & (sides >= np.minimum(whole_sides, 2)).all(1)
    owner, classes, boxes = owner[keep], classes[keep], boxes[keep]

    views = args.views
    mirrored = rng.random(views * n) < args.fliplr
    mirrors = _matrices(views * n, m00=1 - 2 * mirrored, m02=width * mirrored).reshape(views, n, 3, 3)
    boxes = np.stack([_hulls(mirror[owner], boxes) for mirror in mirrors])
    blended = np.flatnonzero(rng.random(n) < args.mixup * mixing * (n > 1))
    shares = rng.beta(32, 32, len(blended)).tolist()
    lent = np.isin((owner - 1) % n, blended)  # a blended sample also shows the next one
    owner, classes = np.concatenate((owner, (owner[lent] - 1) % n)), np.concatenate((classes, classes[lent]))
    image = owner + n * np.arange(views)[:, None]

    to_unit = _matrices(1, m00=2 / side, m11=2 / side, m02=-1, m12=-1)
    return Plan(
        shape=shape,
        windows=[_window(*corners) for corners in seen.tolist()],
        tiles=tiles,
        inverse=torch.from_numpy(to_unit @ np.linalg.inv(mirrors @ warps)).float(),
        projective=bool(args.perspective),
        colours=torch.from_numpy(colour_maps(rng, views * n, args)).float(),
        erased=_erasures(rng, views * n, shape, args.erasing),
        mixed=[
            (v * n + b, v * n + (b + 1) % n, share)
            for v in range(views)
            for b, share in zip(blended.tolist(), shares, strict=True)
        ],
        targets=Targets.padded(
            torch.from_numpy(image),
            torch.from_numpy(np.concatenate((boxes, boxes[:, lent]), 1)),
            torch.from_numpy(np.tile(classes, (views, 1))),
        ),
    )


def render(batch: Plan, pixels: list[Tensor], canvas: Tensor) -> Tensor:
    """[V * B, 3, H, W] in 0..1, channels last, from the tiles' `pixels`. `canvas` [B, side, side, 3] is scratch."""
    device, (height, width) = canvas.device, batch.shape
    for sample, window in zip(canvas, batch.windows, strict=True):
        sample[window].fill_(GREY)
    for (b, place, _, _), part in zip(batch.tiles, pixels, strict=True):
        canvas[b][place].copy_(part.to(device, non_blocking=True))

    x, y = (torch.arange(count, device=device) + 0.5 for count in (width, height))
    colours = batch.colours.to(device, non_blocking=True).unflatten(0, (-1, len(canvas)))
    images = canvas.new_empty(len(colours), len(canvas), height * width, 3)
    for inverse, colour, view in zip(batch.inverse.to(device, non_blocking=True), colours, images, strict=True):
        by_x, by_y, shift = inverse[:, None, :, :].unbind(3)  # each [B, 1, 3]
        across, down = by_x * x[:, None] + shift, by_y * y[:, None]
        # Laid out as whole rows, so that the one pass over all pixels is a vectorised sum.
        grid = (across[..., :2].reshape(-1, 1, 2 * width) + down[..., :2].repeat(1, 1, width)).view(
            -1, height, width, 2
        )
        if batch.projective:
            grid = grid / (across[:, None, :, 2:] + down[:, :, None, 2:]).clamp(min=1e-6)
        sampled = F.grid_sample(canvas.permute(0, 3, 1, 2), grid, padding_mode="border", align_corners=False)
        torch.baddbmm(colour[..., 3:].mT, sampled.flatten(2).mT, colour[..., :3].mT / 255, out=view)
    images = images.clamp_(0, 1).view(-1, height, width, 3)

    for index, blend in [(index, images[index].lerp(images[other], share)) for index, other, share in batch.mixed]:
        images[index] = blend
    for index, window in batch.erased:
        images[index][window].fill_(GREY / 255)
    return images.permute(0, 3, 1, 2)
