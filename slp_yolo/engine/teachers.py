"""What `distill_model=` names. A teacher gives `lessons`: maps that cover a batch's pictures, one for each level."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from ultralytics.nn.tasks import load_checkpoint

from slp_yolo.data.augment import Plan, origins
from slp_yolo.data.store import PhotoStore
from slp_yolo.engine.foundation import DIMENSIONS, photo_features
from slp_yolo.engine.objective import autocast
from slp_yolo.losses.distillation import PROBE, Level, resized
from slp_yolo.nn.registry import in_place_of


class Detector:
    """Sees every augmented batch. It teaches the maps that its head reads, so its classes and head do not matter."""

    detects = True

    def __init__(self, path: str, device: torch.device, precision: torch.dtype) -> None:
        model = load_checkpoint(path)[0].fuse(verbose=False).requires_grad_(False)
        head = model.model[-1]
        if not isinstance(head.f, list):
            raise ValueError(f"distill_model={path} is no detector: its last layer reads one map, not a list of them.")
        model.model[-1] = in_place_of(head, torch.nn.Identity())  # which hands back the list
        self.model, self.precision = model.to(device, memory_format=torch.channels_last), precision
        maps = self._maps(torch.zeros(1, 3, PROBE, PROBE, device=device))
        self.levels: list[Level] = [(x.shape[1], PROBE / x.shape[2]) for x in maps]

    @torch.no_grad()
    def _maps(self, images: Tensor) -> list[Tensor]:
        step = int(self.model.stride.max())
        images = resized(images, [-(-side // step) * step for side in images.shape[2:]])  # its levels may be coarser
        with autocast(images.device, self.precision):
            return self.model._predict_once(images)  # the plain pass through the layers, for an RT-DETR too

    def lessons(self, images: Tensor, plan: Plan) -> list[Tensor]:
        """Each channel is standardised over the batch, so that no few loud ones set the direction."""
        return [F.batch_norm(x.float(), None, None, training=True) for x in self._maps(images)]


class Foundation:
    """Looks at each photo once. Its features are then moved about as the pixels are, which costs next to nothing."""

    detects = False
    stride = 8

    def __init__(self, name: str, store: PhotoStore, device: torch.device, precision: torch.dtype) -> None:
        maps = photo_features(name, store.photos, device, precision)
        self.levels: list[Level] = [(DIMENSIONS, self.stride)]
        self.grids = np.array([x.shape[1::-1] for x in maps])  # columns, rows
        self.cells_per_pixel = self.grids / store.sizes
        self.starts = 1 + np.cumsum(self.grids.prod(1)) - self.grids.prod(1)
        self.table = torch.cat([maps[0].new_zeros(1, DIMENSIONS), *(x.flatten(0, 1) for x in maps)])

    def lessons(self, images: Tensor, plan: Plan) -> list[Tensor]:
        photo, position = origins(plan, self.stride)
        column, row = np.moveaxis((position * self.cells_per_pixel[photo]).astype(int), -1, 0)
        columns, rows = np.moveaxis(self.grids[photo], -1, 0)
        index = self.starts[photo] + np.minimum(row, rows - 1) * columns + np.minimum(column, columns - 1)
        found = F.embedding(torch.from_numpy(np.where(photo < 0, 0, index)), self.table)
        return [found.to(images.device).float().permute(0, 3, 1, 2)]


def load_teacher(name: Any, store: PhotoStore, device: torch.device, precision: torch.dtype) -> Any:
    """A `.pt` file is a detector. Anything else is a model of the Hugging Face hub, or a folder that holds one."""
    if not name:
        return None
    if Path(name).suffix.lower() == ".pt":
        return Detector(str(name), device, precision)
    return Foundation(str(name), store, device, precision)
