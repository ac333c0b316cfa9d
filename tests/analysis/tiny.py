"""A detector and a dataset that are small enough to train in seconds."""

from pathlib import Path

import yaml
from typer.testing import CliRunner

from slp_yolo.cli import app
from slp_yolo.data.scenes import write_scenes

NAMES = ["<b>&_%", "=1+1"]
MODEL = """
nc: 2
backbone:
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [32, 3, 2]]
head:
  - [-1, 1, MSLSAM, [[3]]]
  - [[3], 1, NanoDetect, [nc]]
"""


def write_tiny(folder: Path, train=8):
    """`tiny.yaml` and `data/data.yaml`, which it returns."""
    data = write_scenes(folder / "data", train=train, val=6, size=96)
    data.write_text(yaml.safe_dump({"train": "images/train", "val": "images/val", "names": NAMES}))
    (folder / "tiny.yaml").write_text(MODEL)
    return data


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.output
