"""Wrappers of `YOLO`'s methods: they hand a call to our engine when the model is ours or the caller asks for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

Stock = Callable[..., Any]


def _is_ours(yolo: Any) -> bool:
    if isinstance(yolo.model, str | Path):  # an export
        from ultralytics.nn.backends.base import BaseBackend

        if "_slp_export" not in vars(yolo):  # asked for every frame, so the file is read once
            yolo._slp_export = "slp_yolo" in BaseBackend.read_metadata(yolo.model)
        return yolo._slp_export
    from slp_yolo.nn.registry import names_our_blocks

    return names_our_blocks(getattr(yolo.model, "yaml", None) or {})


def _uses_engine(yolo: Any, given: dict[str, Any], mode: str) -> bool:
    """Whether this call is ours. Refuses our arguments where they would have no effect."""
    from slp_yolo.engine.arguments import check_mode

    ours = _is_ours(yolo)
    asked = given.get("slp") or (mode != "train" and (given.get("tile") or given.get("conf") == "f0.5"))
    check_mode(given, mode, bool(ours or asked))
    if ours and given.get("slp") is False:
        raise ValueError("slp=False: this model has slp-yolo's blocks, so it always uses slp-yolo's engine.")
    if asked and (yolo.task != "detect" or type(yolo).__name__ in {"RTDETR", "YOLOWorld", "YOLOE", "NAS"}):
        raise ValueError(f"slp-yolo's engine takes YOLO detection models only, not {yolo.model_name}.")
    return bool(ours or asked) and yolo.task == "detect"


def _smart_load(stock: Stock, yolo: Any, key: str) -> Any:
    if key == "model" and yolo.task == "detect":
        from ultralytics.nn.tasks import yaml_model_load

        from slp_yolo.nn.registry import names_our_blocks

        if yolo.cfg and names_our_blocks(yaml_model_load(yolo.cfg)):
            from slp_yolo.engine.model import SLPModel

            return SLPModel
    return stock(yolo, key)


def _train(stock: Stock, yolo: Any, trainer: type | None = None, **kwargs: Any) -> Any:
    from ultralytics.utils import YAML, checks

    given = {**(YAML.load(checks.check_yaml(kwargs["cfg"])) if kwargs.get("cfg") else {}), **kwargs}
    resume = given.get("resume")
    checkpoint = yolo.ckpt if resume is True else None
    if isinstance(resume, str | Path) and Path(resume).is_file():
        from ultralytics.nn.tasks import torch_safe_load

        checkpoint = torch_safe_load(resume)[0]
    if checkpoint and checkpoint.get("train_args", {}).get("slp"):
        given["slp"] = True
        # Stock would start a new run, on its own sample data, from a checkpoint that it cannot resume.
        kwargs["resume"] = yolo.ckpt_path if resume is True else resume
    if trainer is None and _uses_engine(yolo, given, "train"):
        from slp_yolo.engine.trainer import Trainer

        if resume is True and "resume" in kwargs and kwargs["resume"] is True:
            raise ValueError("resume=True continues the run whose last.pt is given as the model: pass model=last.pt.")
        trainer = Trainer
    return stock(yolo, trainer, **kwargs)


def _val(stock: Stock, yolo: Any, validator: type | None = None, **kwargs: Any) -> Any:
    if validator is None and _uses_engine(yolo, kwargs, "val"):
        from slp_yolo.engine.validator import Validator

        validator = Validator
    return stock(yolo, validator, **kwargs)


WRAPPERS: dict[str, Callable[..., Any]] = {"_smart_load": _smart_load, "train": _train, "val": _val}
