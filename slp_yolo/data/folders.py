"""Make a folder so that it appears whole or not at all."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from slp_yolo.data.dataset import DataError, Problem
from slp_yolo.data.files import entries


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder that becomes `folder` on success. A folder that holds anything is refused."""
    folder = folder.resolve()
    if folder.exists() and (not folder.is_dir() or entries(folder)):
        raise DataError(Problem(folder, "it already exists", "Choose a new folder, or remove this one first"))
    # An empty folder that exists may be a mount point or a shell's working folder, so it is filled and not replaced.
    temporary = (folder if folder.exists() else folder.parent) / f".{folder.name}.{uuid4().hex[:8]}.tmp"
    temporary.mkdir(parents=True)
    try:
        yield temporary
        if temporary.parent == folder:
            for made in temporary.iterdir():
                made.rename(folder / made.name)
        else:
            temporary.rename(folder)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def built_once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """`folder`, made by `fill` unless it is there. Of several processes, one builds and the others wait."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if not folder.is_dir() or not entries(folder):
            with new_folder(folder) as temporary:
                fill(temporary)
    return folder
