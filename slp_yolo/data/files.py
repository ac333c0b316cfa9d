"""Read users' files within limits, and list their folders."""

import json
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from slp_yolo.data import limits
from slp_yolo.data.dataset import DataError, Problem


def read_bytes(path: Path, limit: int) -> bytes:
    """The content of a regular file of at most `limit` bytes."""
    try:
        if path.stat().st_size > limit:
            cause = f"the file is over the limit of {limit / 2**20:g} MiB"
            raise DataError(Problem(path, cause, "Check that it is the right file, or divide it"))
        if not path.is_file():
            raise OSError(0, "not a regular file")
        return path.read_bytes()
    except OSError as error:
        raise _unreadable(path, error) from error


def read_text(path: Path, limit: int) -> str:
    """The text of a file in any Unicode encoding, with or without a byte-order mark."""
    raw = read_bytes(path, limit)
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise DataError(Problem(path, "the text is not Unicode", "Save the file as UTF-8", f"line {line}")) from error


def read_lines(path: Path, limit: int) -> Iterator[tuple[int, str]]:
    """The numbered lines that hold something, stripped."""
    lines = enumerate(map(str.strip, read_text(path, limit).splitlines()), 1)
    return ((number, line) for number, line in lines if line)


def read_json(path: Path, limit: int) -> Any:
    """The value in a JSON file."""
    text = read_text(path, limit)
    remedy = "Export the labels again"
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise DataError(Problem(path, f"invalid JSON ({error.msg})", remedy, f"line {error.lineno}")) from error
    except (RecursionError, MemoryError, ValueError) as error:
        raise DataError(Problem(path, "the JSON is nested too deeply or too large to hold", remedy)) from error


def folded(name: str) -> str:
    """A name as compared: without letter case, stray spaces or macOS's decomposed accents."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, in name order, without hidden files and the litter of macOS archives and NAS drives."""
    try:
        with os.scandir(folder) as found:
            shown = [entry for entry in found if entry.name[0] != "." and entry.name not in ("__MACOSX", "@eaDir")]
    except OSError as error:
        raise _unreadable(folder, error) from error
    return sorted(shown, key=lambda entry: entry.name)


def subfolders(folder: Path) -> dict[str, Path]:
    """The folders in a folder, by folded name."""
    return {folded(entry.name): folder / entry.name for entry in entries(folder) if entry.is_dir()}


def walk(folder: Path, _above: tuple[str, ...] = ()) -> Iterator[Path]:
    """Every file below a folder, in a fixed order. Links are followed, but not round a loop."""
    real = os.path.realpath(folder)
    if real in _above:
        return
    if len(_above) > limits.FOLDER_DEPTH:
        raise DataError(Problem(folder, f"folders nest more than {limits.FOLDER_DEPTH} deep", "Flatten them"))
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(folder / entry.name, (*_above, real))
        else:
            yield folder / entry.name


def _unreadable(path: Path, error: OSError) -> DataError:
    return DataError(Problem(path, f"it cannot be read ({error.strerror})", "Check the path and its permissions"))
