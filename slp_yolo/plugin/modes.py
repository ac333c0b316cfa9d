"""Wrappers of `YOLO`'s methods: they hand a call to our engine when the model is ours or the caller asks for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

Stock = Callable[..., Any]


def _metadata(yolo: Any) -> dict[str, Any]:
    """An export's metadata. It is asked for at every frame, so the file is read once."""
    if "_slp_metadata" not in vars(yolo):
        from ultralytics.nn.backends.base import BaseBackend

        yolo._slp_metadata = BaseBackend.read_metadata(yolo.model)
    return yolo._slp_metadata


def stored_conf(yolo: Any) -> float | None:
    """The confidence at which the model's F0.5 was highest on val, if our trainer stored one."""
    exported = isinstance(yolo.model, str | Path)
    conf = _metadata(yolo).get("f05_conf") if exported else getattr(yolo.model, "f05_conf", None)
    return None if conf is None else float(conf)


def _with_stored_conf(yolo: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    if str(kwargs.get("conf")).lower() != "f0.5":
        return kwargs
    if (conf := stored_conf(yolo)) is None:
        raise ValueError(
            f"conf=f0.5: {yolo.model_name} holds no such confidence. slp-yolo's trainer stores one as soon as the "
            "model finds fruit on val. Give a number instead."
        )
    return kwargs | {"conf": conf}


def _is_ours(yolo: Any) -> bool:
    if isinstance(yolo.model, str | Path):
        return "slp_yolo" in _metadata(yolo)
    from slp_yolo.nn.registry import names_our_blocks

    return names_our_blocks(getattr(yolo.model, "yaml", None) or {})


def _uses_engine(yolo: Any, given: dict[str, Any], mode: str) -> bool:
    """Whether this call is ours. Refuses our arguments where they would have no effect."""
    from slp_yolo.engine.arguments import check_mode

    ours = _is_ours(yolo)
    asked = given.get("slp") or given.get("tile")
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


def _check_custom_trainer(trainer: type, given: dict[str, Any]) -> None:
    from slp_yolo.engine.arguments import NAMES

    ours = any(cls.__module__.startswith("slp_yolo.") for cls in getattr(trainer, "__mro__", ()))
    if not ours and (unused := sorted(NAMES & given.keys())):
        raise ValueError(f"{unused[0]}= needs a trainer derived from slp_yolo.engine.trainer.Trainer.")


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

        if kwargs.get("resume") is True:
            raise ValueError("resume=True continues the run whose last.pt is given as the model: pass model=last.pt.")
        trainer = Trainer
    elif trainer is None:
        kwargs.pop("slp", None)
    else:
        _check_custom_trainer(trainer, given)
    return stock(yolo, trainer, **kwargs)


def _val(stock: Stock, yolo: Any, validator: type | None = None, **kwargs: Any) -> Any:
    if validator is None and _uses_engine(yolo, kwargs, "val"):
        from slp_yolo.engine.validator import Validator

        validator = Validator
    return stock(yolo, validator, **_with_stored_conf(yolo, kwargs))


def _predict(
    stock: Stock, yolo: Any, source: Any = None, stream: bool = False, predictor: type | None = None, **kwargs: Any
) -> Any:
    if predictor is None and _uses_engine(yolo, kwargs, "predict"):
        from slp_yolo.engine.predictor import Predictor

        predictor = Predictor
    elif predictor is None and type(yolo.predictor).__module__.startswith("slp_yolo."):
        yolo.predictor = None  # left by an earlier call that opted in
    return stock(yolo, source, stream, predictor, **_with_stored_conf(yolo, kwargs))


def _export(stock: Stock, yolo: Any, **kwargs: Any) -> Any:
    if not isinstance(yolo.model, str | Path) and _uses_engine(yolo, kwargs, "export"):
        from slp_yolo.engine.exporter import Exporter

        trained = {"imgsz": yolo.model.args["imgsz"], "batch": 1, "device": None, "verbose": False}
        args = yolo.overrides | trained | _with_stored_conf(yolo, kwargs) | {"mode": "export"}
        return Exporter(overrides=args, _callbacks=yolo.callbacks)(yolo.model)
    return stock(yolo, **kwargs)


WRAPPERS: dict[str, Callable[..., Any]] = {
    "_smart_load": _smart_load,
    "train": _train,
    "val": _val,
    "predict": _predict,
    "export": _export,
}
