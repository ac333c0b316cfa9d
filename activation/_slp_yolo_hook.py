"""Imported by `slp_yolo.pth` at interpreter start: activates slp-yolo once Ultralytics has been imported.

It lives outside the package and imports nothing new, so that programs which never use Ultralytics pay nothing.
"""

import sys


class _Finder:
    """Finds Ultralytics as Python would, and appends the activation to its import."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "ultralytics":
            return None
        others = (finder.find_spec(name, None) for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec = next((found for found in others if found is not None), None)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def exec_module(module: "type(sys)") -> None:  # type: ignore[valid-type]
                load(module)
                __import__("slp_yolo")

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
