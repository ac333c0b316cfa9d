"""A variant's model: a base layer table with a few changes."""

import json
from typing import Any

from ultralytics.nn import tasks

from slp_yolo.analysis.study.definition import Variant
from slp_yolo.nn.registry import BLOCKS
from slp_yolo.nn.table import sources


def changed(base: dict[str, Any], variant: Variant) -> dict[str, Any]:
    """The variant's model YAML, as plain data that depends on no file name."""
    config = json.loads(json.dumps({key: value for key, value in base.items() if key not in ("yaml_file", "scale")}))
    if base.get("scales") and base.get("scale"):  # Ultralytics reads the scale from the name, or takes the first
        config["scales"] = {base["scale"]: config["scales"][base["scale"]]}
    for replacements in variant.replacements:
        _replace(config["backbone"] + config["head"], replacements)
    if variant.backbone is not None:
        _swap_backbone(config, variant.backbone, variant.outputs)
    for row in config["backbone"] + config["head"]:
        if row[2] not in BLOCKS and "." not in row[2] and not hasattr(tasks, row[2]):
            raise ValueError(f"There is no block called {row[2]}. Ours are {', '.join(sorted(BLOCKS))}.")
    return json.loads(json.dumps(config))


def _replace(rows: list[list[Any]], replacements: dict[str, Any]) -> None:
    """Keys are layer numbers or block names, and a number wins. All are matched before any row changes."""
    before = [row[2] for row in rows]
    for key in sorted(replacements, key=str.isdecimal):
        new = replacements[key]
        if not (chosen := [row for i, row in enumerate(rows) if key in (str(i), before[i])]):
            raise ValueError(f"`replace:` names {key}, but the model has no such block or layer.")
        if not isinstance(new, str) and not (isinstance(new, list) and list(map(type, new)) == [str, list]):
            raise ValueError(f"`replace:` takes a block's name or [name, [arguments]], not {new}.")
        for row in chosen:
            if isinstance(new, list):
                row[2:] = new
            else:  # widths carry over, but one attention's or upsampler's arguments mean nothing to another
                row[2:] = new, [] if new == "nn.Identity" or BLOCKS.get(new, (None, ""))[1] == "same" else row[3]


def _swap_backbone(config: dict[str, Any], rows: list[Any], outputs: list[int]) -> None:
    """The head reads `outputs` of the new rows where it read the old backbone, and its own layers are renumbered."""
    if not all(isinstance(row, list) and list(map(type, row[1:])) == [int, str, list] for row in rows):
        raise ValueError("Each row of `backbone:` is [from, repeats, block, [arguments]].")
    old, shift = len(config["backbone"]), len(rows) - len(config["backbone"])
    read = sorted({s for i, row in enumerate(config["head"], old) for s in sources(i, row[0]) if s < old})
    if len(outputs) != len(read) or not all(output in range(len(rows)) for output in outputs):
        raise ValueError(f"`outputs:` must be {len(read)} layers of the new backbone, fine to coarse, not {outputs}.")
    for i, row in enumerate(config["head"], old):
        moved = [outputs[read.index(s)] if s < old else s + shift for s in sources(i, row[0])]
        moved = [-1 if source == i + shift - 1 else source for source in moved]
        row[0] = moved[0] if isinstance(row[0], int) else moved
    config["backbone"] = rows
