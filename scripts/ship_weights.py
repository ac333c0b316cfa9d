"""Copies a finished run's checkpoint into the package, without the paths of the machine that trained it."""

import argparse
from pathlib import Path
from typing import Any

import torch
from ultralytics.nn.tasks import torch_safe_load

from slp_yolo.paths import CFG

NAME = "slpnet-edge-chili.pt"
PORTABLE = {"model": "slpnet-edge.yaml", "data": "chili-field.yaml", "project": None, "name": None, "resume": False}


def portable(content: dict[str, Any]) -> dict[str, Any]:
    if "resume" in content["slp_yolo"]:
        raise SystemExit("This run has not finished.")
    args = {name: value for name, value in content["train_args"].items() if name != "save_dir"} | PORTABLE
    model = content["model"]
    model.args, model.yaml["yaml_file"] = args, PORTABLE["model"]
    vars(model).pop("pt_path", None)
    return content | {"train_args": args}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    (CFG / "weights").mkdir(exist_ok=True)
    torch.save(portable(torch_safe_load(parser.parse_args().checkpoint)[0]), CFG / "weights" / NAME)
