"""Imported by `slp_yolo.pth` when Python starts: has slp-yolo patch some Ultralytics modules as each is imported.

It lives outside the package and imports nothing new, so that programs which never use Ultralytics pay nothing.
"""

import sys

WATCHED = (
    "ultralytics",
    "ultralytics.cfg",
    "ultralytics.data.utils",
    "ultralytics.engine.model",
    "ultralytics.nn.tasks",
)


class _Finder:
    """Finds a watched module as Python would, and appends the patch to its import."""

    def find_spec(self, name: str, path: "list[str] | None" = None, target: object = None) -> object:
        if name not in WATCHED:
            return None
        found = (finder.find_spec(name, path) for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec = next(filter(None, found), None)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def exec_module(module: object) -> None:
                load(module)  # type: ignore[arg-type]
                from slp_yolo.plugin import patch

                patch(name)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


EARLY = [name for name in WATCHED if name in sys.modules]  # only where the .pth file was skipped
sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
