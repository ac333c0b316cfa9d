"""`yolo val` for any detector, with what the analyses add to it: hidden fruit, and attention maps."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from ultralytics.utils.ops import xywh2xyxy

from slp_yolo.analysis.attention import Heat, Watcher, ecs_by_shape
from slp_yolo.analysis.occlusion import hide_fruit
from slp_yolo.engine.scores import Scores
from slp_yolo.engine.validator import Validator


def _placements(batch: dict[str, Any]) -> list[tuple[int, int, int, int]]:
    """Each photo's x1, y1, x2, y2 in its letterboxed picture."""
    placed = zip(batch["ratio_pad"], batch["ori_shape"], strict=True)
    return [(x, y, x + round(w * gain[1]), y + round(h * gain[0])) for (gain, (x, y)), (h, w) in placed]


class Scorer(Validator):
    """Set the three options, then call it with a model."""

    stretched = False  # RT-DETR takes photos stretched to a square, and gives boxes as shares of it
    hidden = 0.0  # the share of each box to cover
    watched = False  # whether to keep attention maps
    watcher: Watcher | None = None

    def _open(self, model: Any) -> Any:
        self.backend = super()._open(model)
        self.heats: dict[str, dict[str, Heat]] = defaultdict(dict)
        if self.watched and self.backend.format == "pt" and not self.stretched:
            self.watcher = Watcher(self.backend.model)
        return self.backend

    def preprocess(self, batch: dict[str, Any]) -> dict[str, Any]:
        if self.hidden:
            indices = self.dataloader.sampler[self.seen :]
            for index, image, (x1, y1, x2, y2) in zip(indices, batch["img"], _placements(batch), strict=False):
                hide_fruit(image[:, y1:y2, x1:x2], self.dataloader.dataset[index], self.hidden)
        return super().preprocess(batch)

    def _predict(self, backend: Any, batch: dict[str, Any]) -> Any:
        places = _placements(batch)
        if self.stretched:
            return self._predict_stretched(backend, batch["img"], places)
        raw = super()._predict(backend, batch)
        for kind, maps in self.watcher.maps.items() if self.watcher else ():
            stride = batch["img"].shape[3] / maps.shape[2]
            for path, values, place in zip(batch["im_file"], maps.cpu().numpy(), places, strict=True):
                self.heats[kind][path] = Heat.cut(values, np.array(place) / stride)
        return raw

    def _predict_stretched(self, backend: Any, images: Tensor, places: list[tuple[int, int, int, int]]) -> Tensor:
        squares = [
            F.interpolate(image[None, :, y1:y2, x1:x2], self.dataloader.shape, mode="bilinear")
            for image, (x1, y1, x2, y2) in zip(images, places, strict=True)
        ]
        raw = backend(torch.cat(squares))
        rows = (raw[0] if isinstance(raw, list | tuple) else raw).float()
        start, end = (corner.repeat(1, 1, 2) for corner in rows.new_tensor(places)[:, None].chunk(2, 2))
        return torch.cat((start + xywh2xyxy(rows[..., :4]) * (end - start), rows[..., 4:]), 2)

    def finalize_metrics(self) -> None:
        super().finalize_metrics()
        if self.watcher:
            self.watcher.close()

    @property
    def scores(self) -> Scores:
        return self.metrics.scores | ecs_by_shape(self.scenes, self.heats)
