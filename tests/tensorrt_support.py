"""What TensorRT's ONNX parser accepts, for the operators that our exports use.

The facts are from `docs/operators.md` of onnx/onnx-tensorrt for TensorRT 10.15. An operator that is not listed here
fails the test until it has been looked up there.
"""

import onnx
from onnx import TensorProto as T

OPSETS = range(9, 25)
MOST_AXES = 8  # nvinfer1::Dims::MAX_DIMS
FLOATS = {T.FLOAT, T.FLOAT16}
NUMBERS = FLOATS | {T.INT32, T.INT64}
ANY = NUMBERS | {T.BOOL}
GROUPS = [
    (FLOATS, "BatchNormalization Conv Erf Exp Gelu GlobalAveragePool LeakyRelu MatMul MaxPool NonMaxSuppression"),
    (FLOATS, "Resize Sigmoid Softmax"),
    (NUMBERS, "Add ArgMax Clip Div Equal Greater Max Mul Pad Range ReduceMax ReduceMean Relu ScatterND Sub"),
    (ANY, "Cast Concat Constant ConstantOfShape Expand Flatten Gather GatherND Reshape Shape Slice Split Squeeze"),
    (ANY, "Transpose Unsqueeze Where"),
    (ANY, "NonZero"),  # the table lists floats only; Ultralytics' own NMS graph gives it booleans
]
TYPES = {name: types for types, names in GROUPS for name in names.split()}
CONSTANT_AXES = {"ReduceMax", "ReduceMean", "Squeeze", "Unsqueeze"}
RESIZE = {
    "coordinate_transformation_mode": {b"half_pixel", b"pytorch_half_pixel", b"asymmetric", b"align_corners"},
    "mode": {b"nearest", b"linear"},
    "antialias": {0},
    "keep_aspect_ratio_policy": {b"stretch"},
}


def objections(model):
    """Every way in which a model breaks the table."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    tensors = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
    constants = {tensor.name for tensor in graph.initializer}
    found = [f"opset {o.domain} {o.version}" for o in model.opset_import if o.domain or o.version not in OPSETS]
    found += [f"{name} has too many axes" for name, tensor in tensors.items() if len(tensor.shape.dim) > MOST_AXES]
    for node in graph.node:
        kind, attributes = node.op_type, {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        data = tensors.get(node.input[kind == "Where"]) if node.input else None
        broken = {
            "operator": kind not in TYPES,
            "type": data is not None and data.elem_type not in TYPES.get(kind, ANY),
            "axes": kind in CONSTANT_AXES and not constants.issuperset(node.input[1:]),
            "weights": kind == "Conv" and not constants.issuperset(node.input[1:]),
            "pooling": kind == "MaxPool"
            and (
                len(node.output) > 1
                or len(attributes["kernel_shape"]) != 2
                or max(attributes.get("dilations", [1])) > 1
            ),
            "resizing": kind == "Resize" and any(attributes[k] not in RESIZE[k] for k in attributes.keys() & RESIZE),
        }
        found += [f"{node.name} ({kind}): {rule}" for rule, fails in broken.items() if fails]
    return found
