"""Blocks and heads. Importing the package registers all of them."""

from slp_yolo.nn import rivals
from slp_yolo.nn.carafe import CARAFE
from slp_yolo.nn.drb import C2fDRB
from slp_yolo.nn.edge import SlimDetect, UpSum
from slp_yolo.nn.ghost_pan import GhostPAN
from slp_yolo.nn.mobilenet import UIB, ReLUConv
from slp_yolo.nn.ms_lsam import MSLSAM
from slp_yolo.nn.nanodet import NanoDetect
from slp_yolo.nn.seam import SEAM, SEAMDetect
from slp_yolo.nn.shufflenet import ShuffleStage, ShuffleStem

__all__ = [
    "CARAFE",
    "MSLSAM",
    "SEAM",
    "UIB",
    "C2fDRB",
    "GhostPAN",
    "NanoDetect",
    "ReLUConv",
    "SEAMDetect",
    "ShuffleStage",
    "ShuffleStem",
    "SlimDetect",
    "UpSum",
    "rivals",
]
