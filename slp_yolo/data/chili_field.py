"""Build the chili-field benchmark from the archive of its public source."""

import csv
import re
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from slp_yolo.data.dataset import DataError, Problem, some
from slp_yolo.data.facts import in_threads
from slp_yolo.data.folders import built_once
from slp_yolo.data.formats import yolo
from slp_yolo.data.photos import decode
from slp_yolo.paths import CFG

URL = "https://github.com/jayawardhnaRMA/final_assi_03/archive/395870f5ddbccfe19ff70bc2d488d5b9df8f2c5f.zip"
IDS = CFG / "datasets" / "chili-field.csv"
LONG_SIDE, QUALITY = 640, 70
_MERGED = (1, 0, 1)  # antraknosa is diseased, cabai_normal is healthy, lalat_buah is diseased
_PHOTO = re.compile(r"[^/]+/data/(?:train|valid|test)/images/[^/]+\.rf\.([0-9a-f]{10})[0-9a-f]*\.jpg")


def build(folder: Path, archive: Path | None = None) -> Path:
    """Write the photos that `IDS` lists, shrunk, with merged classes. Downloads the archive unless it is given."""

    def fill(into: Path) -> None:
        with TemporaryDirectory(dir=into) as scratch:
            source = archive or _download(Path(scratch))
            try:
                _convert(source, into, Path(scratch))
            except (zipfile.BadZipFile, KeyError) as error:
                raise DataError(Problem(source, f"the archive is incomplete ({error})", "Fetch it again")) from error

    return built_once(Path(folder), fill)


def _download(folder: Path) -> Path:
    from ultralytics.utils.downloads import safe_download

    return Path(safe_download(URL, file=folder / "source.zip", unzip=False))


def _convert(archive: Path, into: Path, scratch: Path) -> None:
    rows = list(csv.DictReader(IDS.read_text().splitlines()))
    with zipfile.ZipFile(archive) as zipped:
        members = {match[1]: name for name in zipped.namelist() if (match := _PHOTO.fullmatch(name))}
        if missing := [row["id"] for row in rows if row["id"] not in members]:
            raise DataError(Problem(archive, f"it lacks the photos {some(missing)}", f"Fetch it again from {URL}"))
        for row in rows:
            photo = members[row["id"]]
            (scratch / f"{row['id']}.jpg").write_bytes(zipped.read(photo))
            (scratch / f"{row['id']}.txt").write_bytes(zipped.read(photo.replace("/images/", "/labels/")[:-3] + "txt"))
    list(in_threads(lambda row: _write(scratch, row["id"], into, row["split"]), rows))


def _shrunk(width: int, height: int) -> tuple[int, int]:
    ratio = min(1, LONG_SIDE / max(width, height))
    return round(width * ratio), round(height * ratio)


def _write(scratch: Path, name: str, into: Path, split: str) -> None:
    labels = yolo.read(scratch / f"{name}.txt")
    if labels.problems:
        raise DataError(*labels.problems)
    rows = []
    for mark in labels.marks:
        x1, y1, x2, y2 = np.clip(mark.box, 0, 1)
        rows.append(f"{_MERGED[int(mark.kind)]} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n")
    for kind in ("images", "labels"):
        (into / kind / split).mkdir(parents=True, exist_ok=True)
    (into / "labels" / split / f"{name}.txt").write_text("".join(rows))
    pixels = decode(scratch / f"{name}.jpg", _shrunk).pixels
    Image.fromarray(pixels).save(into / "images" / split / f"{name}.jpg", quality=QUALITY)
