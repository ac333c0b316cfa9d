"""Unpack a zip or tar archive into the cache, and only there."""

import hashlib
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import IO

from slp_yolo.data import cache, limits
from slp_yolo.data.dataset import DataError, Problem
from slp_yolo.data.folders import built_once
from slp_yolo.paths import cache_dir

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def unpacked(archive: Path) -> Path:
    """The folder that holds the archive's files, unpacked on first use."""
    key = hashlib.sha256(os.fsencode(f"{archive}:{cache.stamp(archive)}")).hexdigest()[:16]
    return built_once(cache_dir() / "archives" / key, lambda folder: _unpack(archive, folder))


def _unpack(archive: Path, folder: Path) -> None:
    room = min(max(2**30, archive.stat().st_size * limits.ARCHIVE_EXPANSION), shutil.disk_usage(folder).free)
    try:
        with _members(archive, room) as members:
            for name, content in members:
                path = PureWindowsPath(name)  # which knows both separators, and drives
                if path.anchor or ".." in path.parts or len(path.parts) > limits.FOLDER_DEPTH:
                    raise ValueError(f"its member {name[:200]!r} points outside it or lies too deep")
                target = folder.joinpath(*path.parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with content, target.open("xb") as file:
                    shutil.copyfileobj(content, file)
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error) as error:
        remedy = "Get the archive again, or unpack it yourself and give the folder"
        raise DataError(Problem(archive, f"the archive was not unpacked: {error}", remedy)) from error


@contextmanager
def _members(archive: Path, room: int) -> Iterator[Iterator[tuple[str, IO[bytes]]]]:
    """The archive's regular files, once their stated sizes are known to fit."""

    def check(count: int, size: int) -> None:
        if count > limits.ARCHIVE_FILES or size > room:
            raise ValueError(f"it holds more than {limits.ARCHIVE_FILES} files or {room / 2**30:.1f} GiB")

    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            files = [info for info in zipped.infolist() if not info.filename.endswith(("/", "\\"))]
            check(len(files), sum(info.file_size for info in files))
            yield ((info.filename, zipped.open(info)) for info in files)
        return
    with tarfile.open(archive) as tar:
        size = 0
        for count, member in enumerate(islice(tar, limits.ARCHIVE_FILES + 1), 1):
            check(count, size := size + member.size)
            if not (member.isfile() or member.isdir()):
                raise ValueError(f"its member {member.name!r} is a link or a device")
        yield ((member.name, content) for member in tar if (content := tar.extractfile(member)))
