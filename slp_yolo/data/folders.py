"""Make a folder so that it appears whole or not at all."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from slp_yolo.data.dataset import DataError, Problem


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder that becomes `folder` on success. A folder that holds anything is never replaced."""
    folder = folder.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DataError(Problem(folder, "it already exists", "Choose a new folder, or remove this one first"))
    temporary = folder.with_name(f".{folder.name}.{uuid4().hex[:8]}.tmp")
    temporary.mkdir(parents=True)
    try:
        yield temporary
        if folder.exists():
            folder.rmdir()
        temporary.rename(folder)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def built_once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """`folder`, made by `fill` unless it is there. Of several processes, one builds and the others wait."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if not folder.is_dir() or not any(folder.iterdir()):
            with new_folder(folder) as temporary:
                fill(temporary)
    return folder
