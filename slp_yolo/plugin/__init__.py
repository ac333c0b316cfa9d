"""The only code that patches Ultralytics. Each wrapper defers to the stock callable unless a call concerns us.

This runs in the middle of Ultralytics' import, so the rest of the package is imported only inside the wrappers.
"""

import sys
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from slp_yolo import PICKLED_AS
from slp_yolo.paths import packaged
from slp_yolo.plugin import modes
from slp_yolo.plugin.modes import Stock


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function with one that calls `wrapper(stock, ...)`."""
    stock = getattr(owner, name)

    @wraps(stock)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    setattr(owner, name, wrapped)


def _stored_class(name: str) -> type:
    if not name.startswith("_"):
        from slp_yolo.engine.model import STORED

        if name in STORED:
            return STORED[name]
    raise AttributeError(f"This slp-yolo has no class {name}. If a checkpoint names it, upgrade slp-yolo.")


def _check_file(stock: Stock, file: Any, *args: Any, **kwargs: Any) -> Any:
    return stock(packaged(str(file)) or file, *args, **kwargs)


def _torch_safe_load(stock: Stock, weight: Any, *args: Any, **kwargs: Any) -> Any:
    shipped = packaged(str(weight))
    content, file = stock(shipped or weight, *args, **kwargs)
    return content, str(weight) if shipped else file  # exports go beside this name, so never into the package


def _check_dict_alignment(stock: Stock, base: dict, custom: dict, *args: Any, **kwargs: Any) -> None:
    from slp_yolo.engine.arguments import NAMES

    # A name typed with no value reaches here with "", and stays an error.
    ours = {name: None for name in NAMES if custom.get(name, "") != ""} if "imgsz" in base else {}
    stock({**ours, **base}, custom, *args, **kwargs)


def _parse_model(stock: Stock, d: dict, ch: int, verbose: bool = True) -> Any:
    from slp_yolo.nn.registry import names_our_blocks
    from slp_yolo.nn.table import build_layers

    return build_layers(stock, d, ch, verbose) if names_our_blocks(d) else stock(d, ch, verbose)


def patch(name: str) -> None:
    """Apply the wrappers for one Ultralytics module, which has just been imported."""
    module = sys.modules[name]
    if name == "ultralytics":
        classes = sys.modules[PICKLED_AS] = ModuleType(PICKLED_AS)
        vars(classes)["__getattr__"] = _stored_class
        _wrap(sys.modules["ultralytics.utils.checks"], "check_file", _check_file)
    elif name == "ultralytics.data.utils":  # it may hold the stock function under its own name
        _wrap(module, "check_file", _check_file)
    elif name == "ultralytics.cfg":
        _wrap(module, "check_dict_alignment", _check_dict_alignment)
    elif name == "ultralytics.nn.tasks":
        _wrap(module, "parse_model", _parse_model)
        _wrap(module, "torch_safe_load", _torch_safe_load)
    elif name == "ultralytics.engine.model":
        for method, wrapper in modes.WRAPPERS.items():
            _wrap(module.Model, method, wrapper)
