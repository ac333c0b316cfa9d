"""What validation, prediction and the export check share when they run a loaded model."""

from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor
from ultralytics.utils.nms import non_max_suppression


def hold_to_float32(backend: Any, path: Any) -> None:
    """Stop OpenVINO from computing in bfloat16 on processors that have it, which moves boxes by pixels."""
    if backend.format != "openvino":
        return
    inner = backend.backend
    if list(inner.ov_compiled_model.get_property("EXECUTION_DEVICES")) == ["CPU"]:
        config = inner.compile_model.keywords["config"] | {"INFERENCE_PRECISION_HINT": "f32"}
        inner.compile_model = partial(inner.compile_model, config=config)
        inner.ov_compiled_model = inner.compile_model(path if Path(path).is_file() else next(Path(path).glob("*.xml")))


def suppress(raw: Any, args: Any, end2end: bool, scoring: bool) -> list[Tensor]:
    """Each picture's detections after NMS. When `scoring`, a box may have several classes, as in COCO's protocol."""
    return non_max_suppression(
        raw,
        args.conf,
        args.iou,
        classes=None if scoring else args.classes,
        multi_label=scoring,
        agnostic=args.agnostic_nms or (scoring and args.single_cls),
        max_det=args.max_det,
        max_time_img=1e9,  # stock gives up on the rest of a batch when the machine is busy
        end2end=end2end,
    )
