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
from slp_yolo.data.outlines import ellipse_boxes, hulls
from slp_yolo.data.patches import Fruit, Tile, Window, window
from slp_yolo.targets import Targets

GREY = 114
MARGIN = 2  # of grey around the canvas, which sampling repeats outwards
LEAST_VISIBLE = 0.1  # share of a box's area that must stay in the picture


@dataclass
class Plan:
    """B samples in V views; the batch has all first views, then all second views."""

    shape: tuple[int, int]  # height, width
    windows: list[Window]  # [B] what the views can see of each canvas
    side: int  # of a canvas
    photos: np.ndarray  # [B] the one that each sample is built around
    tiles: list[Tile]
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


def _warps(
    rng: np.random.Generator, focus: np.ndarray, turned: np.ndarray, shape: tuple[int, int], zoom: float, args: Any
) -> np.ndarray:
    """[B, 3, 3]: canvas -> output, with the canvas point `focus` [B, 2] near the middle. The terms are stock's."""
    n, (height, width) = len(focus), shape

    def spread(limit: float) -> np.ndarray:
        return rng.uniform(-limit, limit, n)

    low, high = args.scale if isinstance(args.scale, list | tuple) else (1 - args.scale, 1 + args.scale)
    scale, angle = np.maximum(rng.uniform(low, high, n), 0.01) * zoom, np.radians(spread(args.degrees))
    angle[turned] = rng.uniform(-np.pi, np.pi, turned.sum())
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


def _erasures(rng: np.random.Generator, count: int, shape: tuple[int, int], chance: float) -> list[tuple[int, Window]]:
    """Rectangles over 2-10% of a picture. Their boxes stay, as those of hidden fruit should."""
    found = []
    for index in np.flatnonzero(rng.random(count) < chance).tolist():
        stretch = 3 ** rng.uniform(-0.5, 0.5)
        size = np.sqrt(rng.uniform(0.02, 0.1)) * np.array([stretch, 1 / stretch]) * shape[::-1]
        corner = rng.random(2) * (shape[::-1] - size)
        found.append((index, window(np.concatenate((corner, corner + size)).round().astype(int))))
    return found


def _furnished(
    rng: np.random.Generator, fruit: Fruit, photos: list[Tile], room: np.ndarray, paste: float, occlude: float
) -> tuple[list[Tile], np.ndarray]:
    """The patches to lay over one canvas's `photos`, and the rows of all fruit on it."""
    tiles, groups = list(photos), [fruit.laid(tile) for tile in photos]
    none = np.empty((0, 6))
    for _ in range(rng.poisson(paste) if photos else 0):
        if found := fruit.pasted(rng, photos[0].sample, room, np.concatenate(groups)):
            tiles.append(found[0])
            groups.append(found[1])
    leaves = [
        fruit.occluder(rng, tile, row, room)
        for tile, rows in zip(tiles, groups, strict=True)
        for row in (rows[rng.random(len(rows)) < occlude] if occlude else none)
    ]
    return tiles[len(photos) :] + [leaf for leaf in leaves if leaf], np.concatenate([none, *groups])


def plan(
    rng: np.random.Generator,
    fruit: Fruit,
    indices: np.ndarray,
    shape: tuple[int, int],
    args: Any,
    mixing: bool = True,
    zoom: float = 1.0,
    paste: float = 0.0,
) -> Plan:
    """Draw a batch from the photos at `indices`. `mixing=False` turns off mosaic, mixup, turning and patches."""
    store = fruit.store
    n, side, (height, width) = len(indices), canvas_side(store.long_side), shape
    mosaic = rng.random(n) < args.mosaic * mixing
    photo = np.concatenate((indices[:, None], rng.integers(len(store), size=(n, 3))), 1)
    size = store.sizes[photo]  # [B, 4, 2]
    around = side // 2 - size * np.array([[1, 1], [0, 1], [1, 0], [0, 0]])
    origin = np.where(mosaic[:, None, None], around, (side - size) // 2)
    wander = rng.uniform(-0.5, 0.5, (n, 2)) * store.long_side
    focus = np.where(mosaic[:, None], side / 2 + wander, origin[:, 0] + size[:, 0] / 2)
    turned = rng.random(n) < args.turn if args.turn and mixing else np.zeros(n, bool)
    warps = _warps(rng, focus, turned, shape, zoom, args)

    frame = np.tile([0.0, 0.0, width, height], (n, 1))
    seen = hulls(np.linalg.inv(warps), frame).clip(0, side).astype(int) + [-MARGIN, -MARGIN, MARGIN, MARGIN]
    seen = seen.clip(0, side)
    part = np.concatenate((np.maximum(origin, seen[:, None, :2]), np.minimum(origin + size, seen[:, None, 2:])), 2)
    shown = (part[..., 2:] > part[..., :2]).all(2) & (mosaic[:, None] | (np.arange(4) == 0))
    tiles, laid = [], []
    for b in range(n):
        photos = [
            Tile(b, part[b, k], int(photo[b, k]), part[b, k] - np.tile(origin[b, k], 2))
            for k in np.flatnonzero(shown[b])
        ]
        added, rows = _furnished(rng, fruit, photos, seen[b], paste * mixing, args.occlude * mixing)
        tiles += photos + added
        laid.append(rows)

    owner, rows = np.repeat(np.arange(n), [len(rows) for rows in laid]), np.concatenate(laid)
    classes, whole = rows[:, 4].astype(np.int64), hulls(warps[owner], rows[:, :4])
    tight = turned[owner]
    whole[tight] = ellipse_boxes(warps[owner[tight]], rows[tight, :4], rows[tight, 5])
    boxes = whole.clip(0, [width, height] * 2)
    sides, whole_sides = boxes[:, 2:] - boxes[:, :2], whole[:, 2:] - whole[:, :2]
    # A sliver that the frame cut off is dropped; a fruit that is merely thin never is.
    keep = (sides.prod(1) > LEAST_VISIBLE * whole_sides.prod(1)) & (sides >= np.minimum(whole_sides, 2)).all(1)
    owner, classes, boxes = owner[keep], classes[keep], boxes[keep]

    views = args.views
    mirrored = rng.random(views * n) < args.fliplr
    mirrors = _matrices(views * n, m00=1 - 2 * mirrored, m02=width * mirrored).reshape(views, n, 3, 3)
    boxes = np.stack([hulls(mirror[owner], boxes) for mirror in mirrors])
    blended = np.flatnonzero(rng.random(n) < args.mixup * mixing * (n > 1))
    shares = rng.beta(32, 32, len(blended)).tolist()
    lent = np.isin((owner - 1) % n, blended)  # a blended sample also shows the next one
    owner, classes = np.concatenate((owner, (owner[lent] - 1) % n)), np.concatenate((classes, classes[lent]))
    image = owner + n * np.arange(views)[:, None]

    to_unit = _matrices(1, m00=2 / side, m11=2 / side, m02=-1, m12=-1)
    return Plan(
        shape=shape,
        windows=[window(corners) for corners in seen],
        side=side,
        photos=indices,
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
    for sample, seen in zip(canvas, batch.windows, strict=True):
        sample[seen].fill_(GREY)
    for tile, part in zip(batch.tiles, pixels, strict=True):
        place, part = canvas[tile.sample][window(tile.place)], part.to(device, non_blocking=True)
        if tile.opacity is None:
            place.copy_(part)
        else:
            place.lerp_(part.float(), torch.from_numpy(tile.opacity).to(device, non_blocking=True))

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
    for index, erased in batch.erased:
        images[index][erased].fill_(GREY / 255)
    return images.permute(0, 3, 1, 2)


def origins(batch: Plan, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """For each cell of this stride: the photo that it shows [V * B, h, w], or -1, and where in it [V * B, h, w, 2]."""
    x, y = np.meshgrid(*((np.arange(side // stride) + 0.5) * stride for side in batch.shape[::-1]))
    mapped = np.einsum("vbij,hwj->vbhwi", batch.inverse.numpy(), np.stack((x, y, np.ones_like(x)), 2))
    on_canvas = (mapped[..., :2] / np.maximum(mapped[..., 2:], 1e-6) + 1) * batch.side / 2
    photo, position = np.full(on_canvas.shape[:-1], -1), np.zeros_like(on_canvas)
    for tile in batch.tiles:
        at = on_canvas[:, tile.sample] - tile.place[:2]
        width, height = tile.place[2:] - tile.place[:2]
        shown = (at[..., 0] >= 0) & (at[..., 1] >= 0) & (at[..., 0] < width) & (at[..., 1] < height)
        if tile.opacity is not None:
            shown[shown] = tile.opacity[(*at[shown].astype(int).T[::-1], 0)] > 0.5
        photo[:, tile.sample][shown], position[:, tile.sample][shown] = tile.photo, at[shown] + tile.part[:2]
    return photo.reshape(-1, *x.shape), position.reshape(-1, *x.shape, 2)
