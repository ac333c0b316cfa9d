"""Our defaults for training arguments, and the stock arguments that our engine refuses."""

import math
from typing import Any

from ultralytics.utils import DEFAULT_CFG_DICT

from slp_yolo.engine import arguments

# Any other stock argument is refused unless it has its default value, so a new one is never ignored by accident.
HONOURED = frozenset(
    """
    task mode model data cfg epochs time patience batch imgsz save save_period cache device workers project name
    exist_ok save_dir pretrained cls_remap optimizer verbose seed deterministic single_cls classes rect cos_lr
    close_mosaic resume amp fraction freeze multi_scale compile channels_last val split plots conf iou max_det nms
    agnostic_nms save_json save_txt save_conf lr0 lrf momentum weight_decay warmup_epochs warmup_momentum
    warmup_bias_lr nbs box cls cls_pw dfl hsv_h hsv_s hsv_v degrees translate scale shear perspective flipud fliplr
    bgr mosaic mixup erasing distill_model dis
    """.split()  # noqa: SIM905
)
WARMUP_STEPS = 150


def batches_per_update(nbs: float, batch: float) -> int:
    return max(round(nbs / batch), 1)


def refuse_unsupported(args: dict[str, Any]) -> None:
    """Raise for every argument that training would not honour."""
    arguments.check_values(args)
    refused = [
        f"{name}={value}"
        for name, value in args.items()
        if name not in HONOURED | arguments.NAMES and value != DEFAULT_CFG_DICT.get(name)
    ]
    if refused:
        raise ValueError(f"slp-yolo's trainer does not support {', '.join(refused)}. Leave out what you do not need.")
    if args["batch"] < 1 or args["batch"] % 1:
        raise ValueError(
            f"batch={args['batch']}: AutoBatch is not supported. Give a whole number of photos, such as 16."
        )
    if not args["distill_model"] and args["dis"] != DEFAULT_CFG_DICT["dis"]:
        raise ValueError(f"dis={args['dis']} would do nothing without a teacher: give distill_model=.")
    if args["cache"] not in {"auto", True, "ram", "disk", False}:
        raise ValueError(f"cache={args['cache']} is not valid: use auto, ram, disk or False.")


def with_recipe(given: dict[str, Any], model: dict[str, Any], photos: int) -> dict[str, Any]:
    """All arguments of a run: those given, else the model YAML's `train:` section, else the recipe, else stock's."""
    section = dict(model.get("train") or {})
    if unknown := section.keys() - HONOURED - arguments.NAMES:
        raise ValueError(f"The model YAML's `train:` section has unknown arguments: {', '.join(sorted(unknown))}.")
    optimizer = str(given.get("optimizer", section.get("optimizer", "auto"))).lower()
    adaptive = optimizer in {"auto", "muon", "adamw"}
    if optimizer != str(section.get("optimizer", "auto")).lower():  # the model's rate is meant for its optimizer
        section = {name: value for name, value in section.items() if name not in {"lr0", "weight_decay"}}
    chosen = section | {
        name: value for name, value in given.items() if value is not None or name not in arguments.NAMES
    }
    arguments.check_values(chosen)
    args = DEFAULT_CFG_DICT | arguments.defaults("train") | chosen

    def default(**values: Any) -> None:
        args.update({name: value for name, value in values.items() if name not in chosen})

    batch = max(int(args["batch"]), 1)
    steps = math.ceil(photos / batch)
    default(cache="auto", deterministic=False, nbs=batch, flipud=0.5, close_mosaic=round(args["epochs"] / 10))
    default(warmup_epochs=round(min(WARMUP_STEPS / steps, args["epochs"] / 5), 4), warmup_bias_lr=0.0)
    # The average looks back over a tenth of the run.
    updates = steps * args["epochs"] / batches_per_update(args["nbs"], batch)
    default(ema=round(min(max(1 - 10 / max(updates, 1), 0.5), 0.9999), 5))
    if adaptive:
        args["optimizer"] = "AdamW" if optimizer == "adamw" else "Muon"
        default(lr0=0.002 if optimizer == "adamw" else 0.01, momentum=0.9, weight_decay=0.05)
    default(pretrained_lr=0.2 if args["optimizer"] == "Muon" else 1.0)
    default(views=2 if args["icc"] else 1, erasing=0.0, contrast=0.0)
    if args["views"] == 2:
        default(hsv_s=0.4, contrast=0.4, erasing=0.5)
    elif args["icc"]:
        raise ValueError("views=1: ICC compares two views of each photo. Set icc=0 or leave views out.")
    if args["loss"] == "nanodet":
        default(box=2.0, cls=1.0, dfl=0.25)
    if args["rect"]:
        default(mosaic=0.0)
        if args["mosaic"]:
            raise ValueError(
                f"mosaic={args['mosaic']} cannot be combined with rect=True, whose batches have one photo's shape."
            )
    default(transpose=0.5 if args["flipud"] and args["fliplr"] and not args["rect"] else 0.0)
    return args
