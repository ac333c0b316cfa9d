"""The scores that both papers report, by name, and their lines in the terminal."""

from collections.abc import Sequence
from typing import Any

from slp_yolo.engine.coco import BUCKETS, Matches, Scene, match

Scores = dict[str, float | None]  # shares from 0 to 1; None where there is nothing to measure
BOUNDS = {
    "small": "under 32x32 px",
    "medium": "32x32 to 96x96 px",
    "large": "over 96x96 px",
    "G1": "ratio under 2.5",
    "G2": "ratio 2.5 to 5",
    "G3": "ratio 5 to 8",
    "G4": "ratio 8 and over",
}


def _with_f05(precision: float, recall: float) -> tuple[float, float, float]:
    return precision, recall, 1.25 * precision * recall / (0.25 * precision + recall) if precision else 0.0


def average_precisions(matches: Matches) -> Scores:
    overall = {"mAP": matches.ap(), "AP50": matches.ap(iou=0.5), "AP75": matches.ap(iou=0.75)}
    return overall | {f"AP_{bucket}": matches.ap(bucket) for bucket in BUCKETS[1:]}


def at_best_f1(box: Any) -> Scores:
    """From Ultralytics' means over classes, which it takes at the confidence with the best F1 on the scored photos."""
    return dict(zip(("P", "R", "F0.5"), _with_f05(float(box.mp), float(box.mr)), strict=True))


def at_confidence(scenes: Sequence[Scene], conf: float | None) -> Scores:
    """Over the detections of all classes that are above `conf`, at IoU 0.5."""
    names = ("P_tuned", "R_tuned", "F0.5_tuned")
    boxes = sum(len(scene.truth) for scene in scenes)
    if conf is None or not boxes:
        return dict.fromkeys((*names, "conf_tuned"))
    kept = [scene._replace(found=scene.found[scene.found[:, 4] > conf]) for scene in scenes]
    hits = sum(int((match(scene)[0, 0] >= 0).sum()) for scene in kept)
    values = _with_f05(hits / max(sum(len(scene.found) for scene in kept), 1), hits / boxes)
    return {**dict(zip(names, values, strict=True)), "conf_tuned": conf}


def summary(scores: Scores, boxes: dict[str, int]) -> str:
    def shown(*names: str) -> str:
        return "".join(f"{'n/a' if scores[name] is None else format(scores[name], '.3f'):>11}" for name in names)

    def header(*names: str) -> str:
        return f"\n{names[0]:>33}" + "".join(f"{name:>11}" for name in names[1:])

    tuned = "n/a" if scores["conf_tuned"] is None else f"{scores['conf_tuned']:.3f}"
    lines = [
        header("COCO protocol", "Boxes", "AP50-95", "AP50", "AP75"),
        f"{'all':>33}{boxes['all']:>11}{shown('mAP', 'AP50', 'AP75')}",
        *(f"{f'{name}, {bound}':>33}{boxes[name]:>11}{shown(f'AP_{name}')}" for name, bound in BOUNDS.items()),
        header("Confidence", "P", "R", "F0.5"),
        f"{'best F1 on these photos':>33}{shown('P', 'R', 'F0.5')}",
        f"{f'best F0.5 on val ({tuned})':>33}{shown('P_tuned', 'R_tuned', 'F0.5_tuned')}",
    ]
    return "\n".join(lines) + "\n"
