"""A key-value table under the cache folder, shared safely between processes."""

import os
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path

from slp_yolo.paths import cache_dir


def stamp(path: Path) -> str:
    """What changes when a file does. The change time catches a copy that keeps its source's modification time."""
    status = os.stat(path)
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def recall(table: str, stamps: Mapping[str, str]) -> dict[str, bytes]:
    """The stored values whose key still has this stamp. A cache that cannot be read is an empty one."""
    with suppress(OSError, sqlite3.Error), closing(_connect(table)) as database:
        query = "SELECT value FROM entries WHERE key = ? AND stamp = ?"
        rows = ((key, database.execute(query, (os.fsencode(key), mark)).fetchone()) for key, mark in stamps.items())
        return {key: row[0] for key, row in rows if row}
    return {}


def remember(table: str, entries: Iterable[tuple[str, str, bytes]]) -> None:
    """Store (key, stamp, value) entries. A cache that cannot be written only costs time later."""
    with suppress(OSError, sqlite3.Error), closing(_connect(table)) as database, database:
        rows = ((os.fsencode(key), mark, value) for key, mark, value in entries)
        database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)


def _connect(table: str) -> sqlite3.Connection:
    cache_dir().mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(cache_dir() / f"{table}.sqlite", timeout=10)
    database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, stamp TEXT, value BLOB)")
    database.execute("BEGIN")  # one lock for all the statements that follow
    return database
