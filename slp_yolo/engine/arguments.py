"""The arguments that slp-yolo adds to `yolo`: the one source of their defaults, checks and descriptions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

Kind = tuple[str, Callable[[Any], bool]]


def _number(low: float, high: float = math.inf) -> Callable[[Any], bool]:
    return lambda value: type(value) in (int, float) and math.isfinite(value) and low <= value <= high


def _whole(low: int, high: float = math.inf) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and low <= value <= high


SWITCH: Kind = ("True or False", lambda value: isinstance(value, bool))
WEIGHT: Kind = ("a number from 0 up", _number(0))
SHARE: Kind = ("a number from 0 to 1", _number(0, 1))
STRIDES: Kind = (
    "a list of strides, such as [16,32]",
    lambda value: isinstance(value, list | tuple) and bool(value) and all(map(_whole(1), value)),
)


def _one_of(*choices: str) -> Kind:
    return " or ".join(choices), lambda value: value in choices


def _argument(default: Any, kind: Kind, text: str, modes: tuple[str, ...] = ("train",)) -> Any:
    return field(default=default, metadata={"kind": kind, "text": text, "modes": modes})


@dataclass(frozen=True)
class Arguments:
    """A default of None is chosen by the recipe, from the data, the device and the other arguments."""

    slp: bool = _argument(
        True, SWITCH, "Use our engine for a stock detection model.", ("train", "val", "predict", "export")
    )
    icc: float = _argument(0.0, WEIGHT, "Weight of ICC. `slpnet.yaml` sets 0.35.")
    tr: float = _argument(0.0, WEIGHT, "Weight of TR-Loss. `slpnet.yaml` sets 0.1.")
    icc_strides: tuple[int, ...] = _argument((16, 32), STRIDES, "The levels that ICC reads.")
    icc_kind: str = _argument(
        "icc", _one_of("icc", "simclr", "supcon", "byol", "moco"), "ICC itself, or a rival that takes its weight."
    )
    tr_kind: str = _argument(
        "tr", _one_of("tr", "mse", "l1", "ssim", "perceptual"), "TR-Loss itself, or a rival that takes its weight."
    )
    iou_loss: str | None = _argument(
        None,
        _one_of("ciou", "diou", "giou", "eiou", "siou"),
        "The box loss: CIoU with `loss=stock`, GIoU with `loss=nanodet`.",
    )
    views: int | None = _argument(None, ("1 or 2", _whole(1, 2)), "Views of each photo in a batch: 2 with ICC, else 1.")
    loss: str = _argument(
        "stock",
        _one_of("stock", "nanodet"),
        "Ultralytics' assigner with CIoU, BCE and DFL, or NanoDet's soft-label assigner with GIoU, QFL and DFL.",
    )
    reach: bool | None = _argument(
        None,
        SWITCH,
        "With `loss=stock`, assign a box only to anchors whose bins can span it: on for heads with under 16 bins.",
    )
    aux: bool = _argument(False, SWITCH, "Train with NanoDet-Plus's auxiliary branch. Needs a GhostPAN.")
    transpose: float | None = _argument(
        None, SHARE, "Probability of swapping a picture's axes: 0.5, or 0 with `rect` or with either flip off."
    )
    turn: float = _argument(0.0, SHARE, "Probability of turning a picture by any angle, with boxes that stay tight.")
    paste: float = _argument(
        0.0,
        ("a number from 0 to 100", _number(0, 100)),
        "Mean number of fruit pasted into a picture at first. It falls to 0 as the run goes on.",
    )
    occlude: float = _argument(0.0, SHARE, "Probability of laying a leaf-shaped piece of background across a fruit.")
    contrast: float | None = _argument(None, SHARE, "Range of the contrast jitter: 0.4 with two views, else 0.")
    ema: float | None = _argument(
        None,
        ("a number from 0 to 0.99999", _number(0, 0.99999)),
        "Decay of the weight average: set by the run's length.",
    )
    pretrained_lr: float | None = _argument(
        None, SHARE, "Share of `lr0` for parameters that start from pretrained weights: 0.2 with Muon, else 1."
    )
    box_prior: float = _argument(
        0.5, WEIGHT, "How steeply a new head's box logits fall, so that its boxes start small. 0 keeps the head's own."
    )
    clip: float = _argument(10.0, ("a number above 0", _number(1e-12)), "Largest norm of the gradient.")
    graph: bool = _argument(False, SWITCH, "Replay the network as a CUDA graph.", ("train", "predict"))
    threads: int | None = _argument(
        None, ("a whole number from 1 up", _whole(1)), "CPU threads: one a core, up to 16.", ("train", "val", "predict")
    )
    tile: int = _argument(
        0,
        ("0, or a side of at least 64 pixels", lambda value: _whole(0, 0)(value) or _whole(64)(value)),
        "Cut each photo into overlapping tiles with this side, in its own pixels.",
        ("val", "predict"),
    )


FIELDS = {item.name: item for item in fields(Arguments)}
NAMES = frozenset(FIELDS)


def defaults(mode: str) -> dict[str, Any]:
    """As plain YAML values."""
    found = {name: item.default for name, item in FIELDS.items() if mode in item.metadata["modes"]}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in found.items()}


def check_values(given: dict[str, Any]) -> None:
    for name in NAMES & given.keys():
        expected, accepts = FIELDS[name].metadata["kind"]
        if not accepts(given[name]) and not (given[name] is None and FIELDS[name].default is None):
            raise ValueError(f"{name}={given[name]!r} is not valid: {name} must be {expected}.")


def check_mode(given: dict[str, Any], mode: str, engine: bool) -> None:
    """Refuse our arguments where they would do nothing: in another mode, or on a stock model that has not opted in."""
    check_values(given)
    for name in sorted(NAMES & given.keys()):
        modes = FIELDS[name].metadata["modes"]
        if mode not in modes:
            raise ValueError(f"{name}= is an argument of {' and '.join(modes)}, not of {mode}.")
        if not engine and name not in {"slp", "tile"}:
            raise ValueError(f"{name}= belongs to slp-yolo's engine: add slp=True to use it with this stock model.")
