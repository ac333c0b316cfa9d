"""The detection model that is built from a YAML with our blocks."""

from typing import Any

from torch import nn
from ultralytics.nn.tasks import DetectionModel

from slp_yolo.engine.transfer import transfer
from slp_yolo.nn import GhostPAN
from slp_yolo.nn.registry import STORED, stored, swap
from slp_yolo.nn.rivals import TimmBackbone
from slp_yolo.nn.units import LeakyConv, Mergeable

__all__ = ["STORED", "SLPModel"]


@stored
class SLPModel(DetectionModel):
    """A stock detection model that also merges our blocks in `fuse()` and matches layers by content in `load()`."""

    def __init__(self, cfg: Any = "slpnet.yaml", ch: int = 3, nc: int | None = None, verbose: bool = True) -> None:
        super().__init__(cfg, ch, nc, verbose)
        for module in self.modules():
            if isinstance(module, LeakyConv | TimmBackbone):
                module.restore_norm()
        if any(isinstance(layer, GhostPAN) and layer.extra for layer in self.model):
            # Ultralytics rounds input sizes up to the largest of these. The extra level needs no such rounding, as
            # nothing is upsampled from it. The head keeps the true strides.
            self.stride: Any = self.stride.clamp(max=32)

    def fuse(self, verbose: bool = True, imgsz: Any = 640) -> "SLPModel":
        swap(self, lambda module: module.merged() if isinstance(module, Mergeable) else module)
        return super().fuse(verbose, imgsz)

    def is_fused(self) -> bool:
        return super().is_fused() and not any(isinstance(module, Mergeable) for module in self.modules())

    def load(self, weights: dict[str, Any] | nn.Module, verbose: bool = True) -> None:
        source = (weights.get("ema") or weights["model"]) if isinstance(weights, dict) else weights
        transfer(source, self, verbose)
