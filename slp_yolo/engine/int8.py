"""INT8 for ONNX Runtime."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

# The head's output convolutions and its decoding, as Ultralytics names them for TensorRT, and attention gates
FLOAT = re.compile(r"/(cv[23]\.\d+\.2|dfl|mlp|gate|across|down|\w+_mean)/")


class _Batches(CalibrationDataReader):
    def __init__(self, batches: Iterator[np.ndarray]) -> None:
        self.batches = batches

    def get_next(self) -> dict[str, np.ndarray] | None:
        batch = next(self.batches, None)
        return None if batch is None else {"images": batch}


def quantize_onnx(file: Path, batches: Iterator[np.ndarray]) -> None:
    """Quantise a model in place. Each channel has its own scale: stock's one a weight suits no depthwise layer."""
    nodes = onnx.load(file).graph.node
    quantize_static(
        file,
        file,
        _Batches(batches),
        per_channel=True,
        activation_type=QuantType.QUInt8,
        nodes_to_exclude=[node.name for node in nodes if node.op_type != "Conv" or FLOAT.search(node.name)],
    )
