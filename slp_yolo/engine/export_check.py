"""Compares an export with the PyTorch model on one picture."""

from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor
from ultralytics.nn.autobackend import AutoBackend
from ultralytics.utils import LOGGER
from ultralytics.utils.ops import xywh2xyxy

from slp_yolo.engine.runtime import hold_to_float32

RUNTIMES = {"onnx": "onnxruntime", "openvino": "openvino", "ncnn": "ncnn", "torchscript": "torch", "engine": "tensorrt"}
COMPARED = 20  # of the highest-scoring boxes


class Tolerance(NamedTuple):
    score: float
    box: float  # of each edge, as a share of the input's long side


TOLERANCES = {32: Tolerance(0.002, 0.0005), 16: Tolerance(0.03, 0.01), 8: Tolerance(0.2, 0.05)}


class ExportMismatchError(RuntimeError):
    """The exported file does not give the boxes that the PyTorch model gives."""


def differences(expected: Tensor, actual: Tensor, floor: float | None) -> Tensor:
    """[n, 2]: score and edge errors of one picture's best boxes.

    `expected` is raw, [4 + nc, A]. So is `actual` if `floor` is None. Otherwise it is a list of detections [n, 6] with
    scores above `floor`: which of two like boxes survives NMS may turn on rounding, so each is held against the
    nearest raw box, and the best score must be there.
    """
    boxes, scores = xywh2xyxy(expected[:4].T), expected[4:].T
    if floor is None:
        best = torch.maximum(scores, actual[4:].T).amax(1).topk(min(COMPARED, len(scores))).indices
        errors = (actual[4:].T - scores, xywh2xyxy(actual[:4].T) - boxes)
        return torch.stack([error[best].abs().amax(1) for error in errors], 1)
    found = actual[actual[:, 4] > floor][:COMPARED]
    edges = (found[:, None, :4] - boxes).abs().amax(2)
    confidence = (found[:, None, 4] - scores.T[found[:, 5].long()]).abs()
    nearest = (edges + 100 * confidence).argmin(1, keepdim=True)
    missing = (scores.max().clamp(min=floor) - actual[:, 4].max().clamp(min=floor)).abs()
    matched = torch.cat((confidence.gather(1, nearest), edges.gather(1, nearest)), 1)
    return matched if len(matched) and missing <= matched[:, 0].max() else torch.tensor([[missing, 0.0]])


def check_export(file: str, model: Any, picture: Tensor, args: Any, device: torch.device) -> None:
    """Raise if the export at `file` strays from `model` on `picture`, [1, 3, H, W] in 0..1."""
    runtime = RUNTIMES.get(args.format)
    if runtime is None or find_spec(runtime) is None:
        reason = f"{runtime} is not installed" if runtime else f"format={args.format} has no check"
        LOGGER.warning(f"The export was not checked against the PyTorch model: {reason}.")
        return
    bits = 8 if "8" in str(args.quantize) else 16 if args.quantize == 16 else 32
    if bits == 32 and (device.type != "cpu" or args.format == "ncnn"):
        bits = 16  # GPUs use TF32 and NCNN on Arm uses half precision, unasked
    backend = AutoBackend(file, device=device, fp16=args.quantize == 16 and device.type != "cpu", verbose=False)
    hold_to_float32(backend, file)
    head, batch = model.model[-1], picture.expand(args.batch, -1, -1, -1).contiguous()
    with torch.inference_mode():
        actual = backend(batch.to(backend.device))[-1].float().cpu()
        expected, raw = model.cpu()(picture)
        if head.end2end:  # its output is already a list of detections
            expected = head._inference(raw["one2one"])
            expected[:, :4] = torch.cat(
                ((expected[:, :2] + expected[:, 2:4]) / 2, expected[:, 2:4] - expected[:, :2]), 1
            )
    errors = differences(expected[0], actual, args.conf if args.nms else 0.0 if head.end2end else None)
    # INT8 moves a few ambiguous boxes a long way, so it is judged by the median box.
    score, edge = (errors.median(0).values if bits == 8 else errors.amax(0)).tolist()
    allowed = Tolerance(TOLERANCES[bits].score, TOLERANCES[bits].box * max(picture.shape[2:]))
    report = (
        f"scores differ by {score:.2g} (limit {allowed.score}) and edges by {edge:.2g} px (limit {allowed.box:.2g})"
    )
    if not (score <= allowed.score and edge <= allowed.box and actual.isfinite().all()):
        raise ExportMismatchError(f"{file} does not match the PyTorch model, so do not use it: {report}.")
    LOGGER.info(f"Checked against the PyTorch model: {report}.")
