"""Export with our rewrites, our reader for INT8 calibration, and a check of the result."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from ultralytics.engine import exporter
from ultralytics.utils import LOGGER

from slp_yolo.data.batches import ValBatches, select
from slp_yolo.data.load import load_dataset
from slp_yolo.data.scenes import draw_scene
from slp_yolo.data.store import PhotoStore
from slp_yolo.engine.export_check import check_export
from slp_yolo.nn.deploy import rewrite_for_export

FORMAT = 1  # of our metadata
CALIBRATION_PHOTOS = 300


class Exporter(exporter.Exporter):
    """Marks its files with `slp_yolo` in their metadata, by which `YOLO()` later gives them our validator."""

    file: Path

    def __init__(self, overrides: dict[str, Any], _callbacks: Any = None) -> None:
        if "8" not in str(overrides.get("quantize")) and not overrides.get("int8"):
            overrides = overrides | {"data": None}
        super().__init__(overrides=overrides, _callbacks=_callbacks)
        # Calibrating on val, as stock does, would flatter the export's score on it.
        self.split = overrides.get("split") or "train"
        self.calibration: ValBatches | None = None

    def __call__(self, model: Any) -> str:
        if "8" in str(self.args.quantize) and not self.args.data:
            raise ValueError("An INT8 export is calibrated on your photos: give data=.")
        reference = deepcopy(model).float().eval()
        reference.end2end = self.args.nms is False and self.args.format.lower() != "ncnn"
        rewritten = deepcopy(reference).fuse(verbose=False)
        rewrite_for_export(rewritten, ncnn=self.args.format.lower() == "ncnn")
        file = super().__call__(rewritten)
        reference.end2end = self.metadata["end2end"]
        check_export(str(file), reference, self._picture(), self.args, self.device)
        return file

    def run_callbacks(self, event: str) -> None:
        if event == "on_export_start":  # the one moment between stock making the metadata and writing it
            self.metadata["slp_yolo"] = FORMAT
            if conf := getattr(self.model, "f05_conf", None):
                self.metadata["f05_conf"] = conf
        super().run_callbacks(event)

    def _picture(self) -> Tensor:
        """The calibration photo with the most fruit if there are any, since INT8 knows only their range of values."""
        if self.calibration is None:
            scene = cv2.resize(draw_scene(np.random.default_rng(0), 320)[0], self.imgsz[::-1])
            return torch.from_numpy(scene).permute(2, 0, 1)[None] / 255
        fullest = max(self.calibration.store.photos, key=lambda photo: len(photo.classes))
        store = PhotoStore([fullest], max(self.imgsz), cache=False)
        return next(iter(ValBatches(store, 1, tuple(self.imgsz))))["img"] / 255

    def get_int8_calibration_dataloader(self, prefix: str = "") -> ValBatches:
        args = deepcopy(self.args)
        args.fraction = args.fraction if isinstance(args.fraction, list) else [args.fraction] * 3
        photos = select(load_dataset(args.data, [self.split]).split(self.split), args, self.split)
        if self.args.fraction == 1:
            photos = photos[:: -(-len(photos) // CALIBRATION_PHOTOS)]
        LOGGER.info(f"{prefix} calibrating on {len(photos)} {self.split} photos of {args.data}")
        photos += [photos[i % len(photos)] for i in range(-len(photos) % args.batch)]  # runtimes want whole batches
        store = PhotoStore(photos, max(self.imgsz), args.cache, args.workers)
        self.calibration = ValBatches(store, args.batch, tuple(self.imgsz))
        return self.calibration

    def export_onnx(self) -> str:
        if self.args.format != "onnx" or self.args.quantize != 8:
            return super().export_onnx()
        from slp_yolo.engine.int8 import quantize_onnx

        # Stock would write the float model over any earlier export of that name, and then delete it.
        file, self.args.quantize = self.file, None
        self.file = file.with_stem(f"{file.stem}_int8")
        try:
            written = Path(super().export_onnx())
            try:
                quantize_onnx(written, map(self._transform_fn, self.get_int8_calibration_dataloader("ONNX:")))
            except BaseException:
                written.unlink()
                raise
        finally:
            self.file, self.args.quantize = file, 8
        return str(written)
