"""A report's pictures. Boxes are left to the page, which draws them over the photo."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch

from slp_yolo.analysis.attention import Heat
from slp_yolo.analysis.gradcam import GradCAM
from slp_yolo.analysis.mistakes import Outcome, outcomes, worst
from slp_yolo.analysis.occlusion import hide_fruit
from slp_yolo.analysis.report.measure import HIDDEN_SHARES, Entry
from slp_yolo.data.dataset import Photo
from slp_yolo.data.photos import read_photo

SIDE, CROP_SIDE = 480, 220
SHOWN_PHOTOS, HEATED_PHOTOS, SHOWN_MISTAKES = 6, 4, 6


@dataclass(frozen=True)
class Picture:
    """`view` is the part of the photo that it shows, as x, y, width and height in the photo's pixels."""

    caption: str
    uri: str
    view: tuple[float, float, float, float]
    boxes: Sequence[tuple[str, np.ndarray, str]] = ()  # kind, corners, words


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _jpeg(rgb: np.ndarray) -> str:
    return data_uri(cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes(), "jpeg")


def _whole(caption: str, photo: Photo, rgb: np.ndarray, boxes: Sequence[Any] = ()) -> Picture:
    return Picture(caption, _jpeg(rgb), (0, 0, photo.width, photo.height), boxes)


def _words(entry: Entry, outcome: Outcome) -> str:
    name = entry.scorer.data["names"][outcome.label] + ("" if outcome.kind == "miss" else f" {outcome.conf:.2f}")
    return f"{name}: {outcome.cause}" if outcome.cause else name


def _truth(entry: Entry, index: int) -> list[tuple[str, np.ndarray, str]]:
    scene, names = entry.scorer.scenes[index], entry.scorer.data["names"]
    return [("truth", box, names[kind]) for box, kind in zip(scene.truth, scene.photo.classes.tolist(), strict=True)]


def _evenly(entry: Entry, count: int) -> list[int]:
    """Photos with fruit from all through the split, so that no model's results have a say in which are shown."""
    labelled = [index for index, scene in enumerate(entry.scorer.scenes) if len(scene.truth)]
    return list(dict.fromkeys(labelled[(2 * i + 1) * len(labelled) // (2 * count)] for i in range(count)))


def side_by_side(entries: list[Entry]) -> list[list[Picture]]:
    """For each photo: its labels, then each model's detections."""
    rows = []
    for index in _evenly(entries[0], SHOWN_PHOTOS):
        photo = entries[0].scorer.scenes[index].photo
        rgb = read_photo(photo.path, SIDE)
        rows.append([_whole(photo.path.name, photo, rgb, _truth(entries[0], index))])
        for entry in entries:
            boxes = [(o.kind, o.box, _words(entry, o)) for o in outcomes(entry.scorer.scenes[index], entry.conf)]
            rows[-1].append(_whole(entry.name, photo, rgb, boxes))
    return rows


def _close_up(entry: Entry, outcome: Outcome) -> Picture:
    """A square around the mistake, with the boxes that explain it: the detections near a miss, or the labels."""
    photo, box = outcome.photo, outcome.box
    size = np.array([photo.width, photo.height])
    sides = np.minimum(max(1.4 * (box[2:] - box[:2]).max(), 48), size).astype(int)
    (x, y), (w, h) = ((box[:2] + box[2:] - sides) / 2).clip(0, size - sides).astype(int).tolist(), sides.tolist()
    scale = CROP_SIDE / max(w, h)
    shown = (max(round(w * scale), 1), max(round(h * scale), 1))
    rgb = cv2.resize(
        read_photo(photo.path)[y : y + h, x : x + w],
        shown,
        interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC,
    )
    index = next(i for i, scene in enumerate(entry.scorer.scenes) if scene.photo is photo)
    detections = [o for o in outcomes(entry.scorer.scenes[index], entry.conf) if o.kind != "miss"]
    around = (
        _truth(entry, index) if outcome.kind == "alarm" else [(o.kind, o.box, _words(entry, o)) for o in detections]
    )
    words = _words(entry, outcome)
    return Picture(f"{words} ({photo.path.name})", _jpeg(rgb), (x, y, w, h), [*around, (outcome.kind, box, words)])


def mistakes(entry: Entry) -> list[list[Picture]]:
    """The worst misses, and the worst false alarms."""
    results = [outcome for scene in entry.scorer.scenes for outcome in outcomes(scene, entry.conf)]
    return [[_close_up(entry, outcome) for outcome in group] for group in worst(results, SHOWN_MISTAKES)]


def _heated(rgb: np.ndarray, heat: Heat) -> np.ndarray:
    """The map in colour, from its lowest value to its highest, over the photo in grey."""
    (x1, y1, x2, y2), (h, w), values = heat.extent, rgb.shape[:2], heat.values
    x, y = np.meshgrid(x1 + (np.arange(w) + 0.5) * (x2 - x1) / w, y1 + (np.arange(h) + 0.5) * (y2 - y1) / h)
    scaled = (255 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.uint8)
    at = (x.astype(np.float32) - 0.5, y.astype(np.float32) - 0.5)
    colours = cv2.applyColorMap(
        cv2.remap(scaled, *at, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE), cv2.COLORMAP_INFERNO
    )
    return (0.6 * colours[..., ::-1] + 0.4 * rgb.mean(2, keepdims=True)).astype(np.uint8)


def _grad_cam(entry: Entry, cam: GradCAM, photo: Photo) -> dict[str, Heat]:
    scorer = entry.scorer
    rgb = read_photo(photo.path, max(scorer.dataloader.shape))
    h, w = rgb.shape[:2]
    if scorer.stretched:
        h, w = scorer.dataloader.shape
        rgb = cv2.resize(rgb, (w, h))
    padded = np.pad(rgb, ((0, -h % scorer.stride), (0, -w % scorer.stride), (0, 0)), constant_values=114)
    picture = torch.from_numpy(padded).to(scorer.device).permute(2, 0, 1)[None] / 255
    return {name: Heat.cut(values, np.array([0, 0, w, h])) for name, values in cam(picture).items()}


def heat_maps(entries: list[Entry]) -> list[list[Picture]]:
    """For each photo: its labels, then each model's attention gate, where that varies over the photo, and Grad-CAM."""
    cams = [None if e.detector.exported else GradCAM(e.scorer.backend.model, e.conf) for e in entries]
    rows = []
    for index in _evenly(entries[0], HEATED_PHOTOS) if any(cams) else ():
        photo = entries[0].scorer.scenes[index].photo
        rgb = read_photo(photo.path, SIDE)
        rows.append([_whole(photo.path.name, photo, rgb, _truth(entries[0], index))])
        for entry, cam in zip(entries, cams, strict=True):
            gate, watcher = entry.scorer.heats["gate"].get(str(photo.path)), entry.scorer.watcher
            if gate and watcher and np.ptp(gate.values) > 1e-4 * gate.values.max():
                caption = f"{entry.name}: {watcher.block} gate, {gate.values.min():.2f} to {gate.values.max():.2f}"
                rows[-1].append(_whole(caption, photo, _heated(rgb, gate)))
            for name, heat in _grad_cam(entry, cam, photo).items() if cam else ():
                caption = f"{entry.name}: {name}" + ("" if heat.values.any() else ", empty")
                rows[-1].append(_whole(caption, photo, _heated(rgb, heat)))
    return rows


def hidden_examples(entry: Entry) -> list[Picture]:
    photo, examples = entry.scorer.scenes[_evenly(entry, 1)[0]].photo, []
    for share in (0, *HIDDEN_SHARES):
        rgb = read_photo(photo.path, SIDE).copy()
        hide_fruit(torch.from_numpy(rgb).permute(2, 0, 1), photo, share)
        examples.append(_whole(f"{share:.0%} hidden", photo, rgb))
    return examples
