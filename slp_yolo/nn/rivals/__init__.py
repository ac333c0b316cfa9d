"""The blocks that the papers compare theirs with. Importing the package registers all of them."""

from slp_yolo.nn.rivals.backbones import EfficientFormerBackbone, EfficientViTBackbone, TimmBackbone
from slp_yolo.nn.rivals.dbb import C2fDBB
from slp_yolo.nn.rivals.dysample import DySample
from slp_yolo.nn.rivals.faster import C2fFaster
from slp_yolo.nn.rivals.gates import CBAMGate, ECAGate, GAMGate, SEGate, SimAMGate, SquareLSAM
from slp_yolo.nn.rivals.odconv import C2fODConv

__all__ = [
    "C2fDBB",
    "C2fFaster",
    "C2fODConv",
    "CBAMGate",
    "DySample",
    "ECAGate",
    "EfficientFormerBackbone",
    "EfficientViTBackbone",
    "GAMGate",
    "SEGate",
    "SimAMGate",
    "SquareLSAM",
    "TimmBackbone",
]
