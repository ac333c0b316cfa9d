"""Prediction on every core, with tiles for large photos and graph replay on a GPU."""

from functools import partial
from typing import Any

from torch import Tensor
from ultralytics.engine.results import Results
from ultralytics.models.yolo.detect import DetectionPredictor
from ultralytics.utils import LOGGER

from slp_yolo.engine.cpu import using_threads
from slp_yolo.engine.graphs import Replay
from slp_yolo.engine.runtime import hold_to_float32, suppress
from slp_yolo.engine.tiles import detect_tiled


class Predictor(DetectionPredictor):
    """Our arguments are read with defaults, because stock rebuilds `args` from each call's own arguments."""

    model: Any

    def setup_model(self, model: Any, verbose: bool = True) -> None:
        super().setup_model(model, verbose)
        hold_to_float32(self.model, model or self.args.model)
        self._replay = Replay(lambda images: self.model(images)[:1], enabled=True)
        self._anchors: dict[Any, tuple[Any, Tensor, Tensor]] = {}

    def inference(self, im: Tensor, *args: Any, **kwargs: Any) -> Any:
        extras = [name for name in ("augment", "embed", "visualize") if getattr(self.args, name)]
        with using_threads(getattr(self.args, "threads", None)):
            if tile := getattr(self.args, "tile", 0):
                if extras or self.source_type.tensor or getattr(self, "_hook", None):
                    raise ValueError(
                        "tile= cannot be combined with augment, embed, visualize, ReID or a tensor source."
                    )
                nms = partial(suppress, args=self.args, end2end=self.model.end2end, scoring=False)
                return [detect_tiled(bgr[..., ::-1], tile, self.model, self.imgsz, nms) for bgr in self.batch[1]]
            if getattr(self.args, "graph", False) and self._replay.enabled:
                if (
                    im.is_cuda
                    and self.model.format == "pt"
                    and not (extras or self.args.compile or hasattr(self, "_hook"))
                ):
                    return self._replayed(im)
                LOGGER.warning("graph=True needs a plain prediction by a .pt model on a CUDA device, so this is eager.")
                self._replay.enabled = False
            return super().inference(im, *args, **kwargs)

    def _replayed(self, images: Tensor) -> Tensor:
        # The head keeps anchors for its last shape only. Each graph needs its own to stay alive, and in place.
        head = self.model.model.model[-1]
        if images.shape in self._anchors:
            head.shape, head.anchors, head.strides = self._anchors[images.shape]
        (decoded,) = self._replay(images)
        self._anchors[images.shape] = (head.shape, head.anchors, head.strides)
        return decoded

    def postprocess(self, preds: Any, img: Tensor, orig_imgs: Any, **kwargs: Any) -> list[Results]:
        if not getattr(self.args, "tile", 0):
            return super().postprocess(preds, img, orig_imgs, **kwargs)
        frames = zip(orig_imgs, self.batch[0], preds, strict=True)
        return [Results(photo, path, self.model.names, boxes=rows) for photo, path, rows in frames]
