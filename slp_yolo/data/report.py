"""Write a dataset check as JSON and as one HTML page that needs no other file."""

import base64
import io
import json
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from slp_yolo.data.check import Findings, as_json, count_table, histograms
from slp_yolo.data.dataset import Dataset, Photo
from slp_yolo.data.facts import in_threads
from slp_yolo.data.folders import new_folder
from slp_yolo.data.photos import read_photo

SHEET_PHOTOS = 18  # for each split
PAIRS_PICTURED = 500  # of each kind; the rest are listed by name
_PICTURE_SIDE = 320


def write_report(findings: Findings, out: Path) -> Path:
    """Write `report.html` and `report.json` in a new folder, and return the page."""
    with new_folder(out) as folder:
        (folder / "report.json").write_text(json.dumps(as_json(findings), indent=1))
        (folder / "report.html").write_text(_page(findings), encoding="utf-8", errors="backslashreplace")
    return out / "report.html"


def _page(findings: Findings) -> str:
    sheet = _contact_sheet(findings.dataset)
    pairs = findings.leaks[:PAIRS_PICTURED] + findings.twins[:PAIRS_PICTURED]
    shown = [photo for photos in (*sheet.values(), *(pair.photos for pair in pairs)) for photo in photos]
    paths = list(dict.fromkeys(photo.path for photo in shown))
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("report.html").render(
        findings=findings,
        dataset=findings.dataset,
        table=count_table(findings.dataset),
        histograms=histograms(findings.dataset),
        sheet=sheet,
        pictured=PAIRS_PICTURED,
        pictures=dict(zip(paths, in_threads(_picture, paths), strict=True)),
    )


def _contact_sheet(dataset: Dataset) -> dict[str, list[Photo]]:
    """For each split, one photo of each class and then photos from all through the split."""
    sheet = {}
    for split, photos in dataset.splits.items():
        of_class = {int(kind): index for index, photo in enumerate(photos) for kind in photo.classes}
        spread = np.random.default_rng(0).permutation(len(photos))[:SHEET_PHOTOS].tolist()
        sheet[split] = [
            photos[index] for index in sorted(list(dict.fromkeys([*of_class.values(), *spread]))[:SHEET_PHOTOS])
        ]
    return sheet


def _picture(path: Path) -> str:
    buffer = io.BytesIO()
    Image.fromarray(read_photo(path, _PICTURE_SIDE)).save(buffer, "JPEG", quality=70)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
