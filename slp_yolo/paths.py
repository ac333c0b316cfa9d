"""Where the packaged files and the caches are, and how a file is replaced safely."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

_PACKAGE = Path(__file__).parent
CFG = _PACKAGE / "cfg" if (_PACKAGE / "cfg").is_dir() else _PACKAGE.parent / "cfg"  # a wheel, or a checkout


def packaged(name: str | Path) -> Path | None:
    """The shipped YAML or checkpoint with this bare name, unless a local file has the name."""
    name = str(name)
    if Path(name).name != name or not name.endswith((".yaml", ".pt")) or os.path.exists(name):
        return None
    return next((folder / name for folder in sorted(CFG.iterdir()) if (folder / name).is_file()), None)


def cache_dir() -> Path:
    """The folder for everything that can be rebuilt: `SLP_YOLO_CACHE`, or `slp-yolo` in the user's cache folder."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("SLP_YOLO_CACHE") or Path(home) / "slp-yolo")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` on success, so that no reader sees half a file."""
    temporary = path.with_name(f".{path.name}.{uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
