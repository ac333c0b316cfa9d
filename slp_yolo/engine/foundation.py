"""A foundation backbone's features for each photo: computed once, reduced to their main directions, and cached."""

import hashlib
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from ultralytics.utils import TQDM

from slp_yolo.data import cache
from slp_yolo.data.dataset import Photo
from slp_yolo.data.photos import read_photo
from slp_yolo.losses.distillation import inside_boxes
from slp_yolo.targets import Targets

CELLS = 32  # along a photo's long side
DIMENSIONS = 64
SAMPLE = 100  # photos from which the main directions are found


def _backbone(name: str, device: torch.device, precision: torch.dtype) -> Callable[[Photo], Tensor]:
    """A function from a photo to its features [h, w, C]: a transformer's last map, or a CNN's at stride 16."""
    try:
        from transformers import AutoImageProcessor, AutoModel
    except ImportError:
        raise ImportError(f"distill_model={name} needs the `hub` extra: run `pip install transformers`.") from None
    try:
        model, processor = AutoModel.from_pretrained(name), AutoImageProcessor.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"distill_model={name} is neither a .pt file nor a vision model that the hub or a folder holds: {error}"
        ) from None
    model = model.to(device).eval()
    staged = hasattr(model.config, "depths")  # ConvNeXt has a patch size too, but maps instead of tokens
    patch = None if staged else getattr(model.config, "patch_size", None)
    mean, std = (torch.tensor(v, device=device).view(3, 1, 1) for v in (processor.image_mean, processor.image_std))

    @torch.no_grad()
    def features(photo: Photo) -> Tensor:
        cell = patch or 16
        pixels = torch.tensor(read_photo(photo.path, CELLS * cell), device=device).permute(2, 0, 1)[None] / 255
        h, w = (max(round(side / cell), 1) for side in pixels.shape[2:])
        x = (F.interpolate(pixels, (h * cell, w * cell), mode="bilinear") - mean) / std
        try:
            with torch.autocast(device.type, torch.bfloat16, precision == torch.bfloat16):
                return _last_map(model, x, bool(patch), (h, w)).float()
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"distill_model={name} is no ViT, DETR or convolutional backbone: {error}") from error

    return features


def _last_map(model: Any, x: Tensor, tokens: bool, grid: tuple[int, int]) -> Tensor:
    if tokens:  # class and register tokens come first
        return model(x, interpolate_pos_encoding=True).last_hidden_state[0, -grid[0] * grid[1] :].unflatten(0, grid)
    if hasattr(model, "backbone"):  # a DETR
        maps = [level for level, _ in model.backbone(x, torch.ones_like(x[:, 0]))]
    else:
        maps = model(x, output_hidden_states=True).hidden_states
    planar = [level[0] for level in reversed(maps) if level.ndim == 4]
    return min(planar, key=lambda level: abs(level.shape[1] - grid[0])).permute(1, 2, 0)


def main_directions(maps: Sequence[Tensor], photos: Sequence[Photo]) -> tuple[Tensor, Tensor]:
    """The mean [C] and a projection [C, DIMENSIONS]. Fruit weigh as much as all other cells, or leaves would rule."""
    fruit = []
    for x, photo in zip(maps, photos, strict=True):
        boxes = torch.from_numpy(photo.boxes * np.tile(x.shape[1::-1], 2))[None]
        none = torch.zeros(boxes.shape[:2])
        fruit.append(inside_boxes(Targets.padded(none, boxes, none), (1, *x.shape[:2]), 1).flatten())
    cells, inside = torch.cat([x.flatten(0, 1) for x in maps]), torch.cat(fruit).to(maps[0].device)
    weights = torch.where(inside, 1 / inside.sum(), 1 / (~inside).sum())
    directions = torch.linalg.eigh(torch.cov(cells.T, correction=0, aweights=weights)).eigenvectors.flip(1)
    return weights @ cells / weights.sum(), F.pad(directions, (0, DIMENSIONS))[:, :DIMENSIONS]


def photo_features(name: str, photos: Sequence[Photo], device: torch.device, precision: torch.dtype) -> list[Tensor]:
    """[h, w, DIMENSIONS] in float16 for each photo, in main memory."""
    chosen = list(range(0, len(photos), -(-len(photos) // SAMPLE)))
    files = sorted(Path(name).iterdir()) if Path(name).is_dir() else []
    basis = [cache.stamp(path) for path in files] + [
        (cache.stamp(photos[i].path), photos[i].boxes.tolist()) for i in chosen
    ]
    identity = hashlib.sha256(repr((CELLS, DIMENSIONS, basis)).encode()).hexdigest()
    keys = [f"{name}:{photo.path.absolute()}" for photo in photos]
    stamps = {key: identity + cache.stamp(photo.path) for key, photo in zip(keys, photos, strict=True)}
    known = cache.recall("features", stamps)
    if len(known) == len(stamps):
        return [torch.from_numpy(np.load(io.BytesIO(known[key]))) for key in keys]

    features = _backbone(name, device, precision)
    sample = {i: features(photos[i]) for i in TQDM(chosen, f"Sampling {name}", leave=False)}
    mean, projection = main_directions(list(sample.values()), [photos[i] for i in chosen])
    found = [
        (((sample.pop(i) if i in sample else features(photo)) - mean) @ projection).half().cpu()
        for i, photo in enumerate(TQDM(photos, f"Asking {name}", leave=False))
    ]
    cache.remember("features", ((key, stamps[key], _bytes(x)) for key, x in zip(keys, found, strict=True)))
    return found


def _bytes(x: Tensor) -> bytes:
    np.save(buffer := io.BytesIO(), x.numpy())
    return buffer.getvalue()
