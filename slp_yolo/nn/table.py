"""Builds a model YAML's layer table when it names our blocks, leaving stock rows to the stock parser."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from torch import nn
from ultralytics.utils import LOGGER
from ultralytics.utils.ops import make_divisible

from slp_yolo.nn.registry import BLOCKS

Parser = Callable[..., tuple[nn.Sequential, list[int]]]


def sources(index: int, origin: int | list[int]) -> list[int]:
    """The layers that layer `index` reads, as absolute indices; -1 is the picture."""
    return [i if i >= 0 else index + i for i in ([origin] if isinstance(origin, int) else origin)]


def _scaling(config: dict[str, Any]) -> tuple[float, float, float]:
    """Depth multiple, width multiple and largest width."""
    if scales := config.get("scales"):
        return scales[config.get("scale") or next(iter(scales))]
    return config.get("depth_multiple", 1.0), config.get("width_multiple", 1.0), float("inf")


def build_layers(
    parse_stock: Parser, config: dict[str, Any], channels: int, verbose: bool
) -> tuple[nn.Sequential, list[int]]:
    """The layers, and the indices of those whose output a later layer reads.

    The stock parser tracks channels only for its own classes. So it gets a weightless stand-in for each of our rows,
    and a BatchNorm after the table for each layer, whose size tells that layer's width.
    """
    rows = config["backbone"] + config["head"]
    depth, width, widest = _scaling(config)
    widths: dict[int, float] = {}
    stand_ins = []
    # A backbone in the first row is built at once, for only it knows the widths of its maps.
    backbone = None
    if rows[0][2] in BLOCKS and hasattr(BLOCKS[rows[0][2]][0], "map_widths"):
        backbone = _build(rows[0][2], channels, channels, 1, rows[0][3], config)
    for i, (origin, n, name, args) in enumerate(deepcopy(rows)):
        first = sources(i, origin)[0]
        if name not in BLOCKS:
            if name == "Index" and first in widths:
                args[0] = widths[first]  # stock does not scale an Index row's width
            elif name == "Index" and first == 0 and backbone is not None:
                args[0] = _map_width(backbone, i, args)
            stand_ins.append([origin, n, name, args])
        elif BLOCKS[name][1] in {"width", "repeat"}:
            if not args:
                raise ValueError(f"Layer {i}: {name} needs its number of output channels as the first argument.")
            # Unscaled widths stay as written: rounding would turn ShuffleNet's 116 into 120.
            widths[i] = min(args[0], widest) if width == 1 else make_divisible(min(args[0], widest) * width, 8)
            stand_ins.append([-1, 1, "Index", [widths[i]]])
        else:
            stand_ins.append([first, 1, "nn.Identity", []] if i else [-1, 1, "nn.Identity", []])
    probes = [[i, 1, "nn.BatchNorm2d", []] for i in range(len(rows))]
    parsed, _ = parse_stock({**config, "backbone": stand_ins, "head": probes}, channels, verbose=False)
    layers: list[Any] = list(parsed)[: len(rows)]
    outputs: list[Any] = [probe.num_features for probe in list(parsed)[len(rows) :]] + [channels]

    if verbose:
        LOGGER.info(f"\n{'':>3}{'from':>20}{'n':>3}{'params':>10}  {'module':<20}arguments")
    for i, (origin, n, name, args) in enumerate(rows):
        n = max(round(n * depth), 1) if n > 1 else n
        if name in BLOCKS:
            inputs = [outputs[source] for source in sources(i, origin)]
            c1 = inputs[0] if isinstance(origin, int) else inputs
            layer: Any = backbone if i == 0 and backbone is not None else _build(name, c1, outputs[i], n, args, config)
            layer.i, layer.f, layer.type, layer.np = i, origin, name, sum(p.numel() for p in layer.parameters())
            layers[i] = layer
        if verbose:
            LOGGER.info(f"{i:>3}{origin!s:>20}{n:>3}{layers[i].np:>10}  {name:<20}{args}")
    return nn.Sequential(*layers), sorted({s for i, row in enumerate(rows) for s in sources(i, row[0]) if s >= 0})


def _map_width(backbone: Any, layer: int, args: list[Any]) -> int:
    widths, index = backbone.map_widths(), args[1] if len(args) > 1 else 0
    if not -len(widths) <= index < len(widths):
        raise ValueError(
            f"Layer {layer}: {backbone.name} has {len(widths)} maps, of widths {widths}, and no map {index}."
        )
    return widths[index]


def _build(name: str, c1: int | list[int], c2: int, n: int, args: list[Any], config: dict[str, Any]) -> nn.Module:
    cls, rule = BLOCKS[name]
    args = [config["nc"] if arg == "nc" else arg for arg in args]
    if rule == "head":
        if config.get("end2end"):
            raise ValueError(f"{name} has no one-to-one branch: remove `end2end` from the model YAML.")
        return cls(c1, *args, **({"reg_max": config["reg_max"]} if "reg_max" in config else {}))
    if rule == "repeat":
        return cls(c1, c2, n, *args[1:])
    copies = [cls(c1, *args) if rule == "same" else cls(c2 if k else c1, c2, *args[1:]) for k in range(n)]
    return copies[0] if n == 1 else nn.Sequential(*copies)
