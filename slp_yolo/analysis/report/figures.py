"""A report's tables and charts."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from ultralytics.utils.torch_utils import get_cpu_info, get_gpu_info

from slp_yolo.analysis.charts import line_chart
from slp_yolo.analysis.columns import COLUMNS, heading
from slp_yolo.analysis.mistakes import confusion, outcomes
from slp_yolo.analysis.noise import RESAMPLES, Gap, interval
from slp_yolo.analysis.report.measure import Entry, Findings
from slp_yolo.analysis.tables import Cell, Table, percent
from slp_yolo.data.classes import position
from slp_yolo.engine.coco import RECALLS, SHAPES, SIZES
from slp_yolo.engine.cpu import usable_cores
from slp_yolo.engine.scores import BOUNDS, Scores

CHARTED_CLASSES = 8
COCO = ("mAP", "AP50", "AP75", *(f"AP_{size}" for size in SIZES))


def _cells(scores: Scores, columns: Sequence[str]) -> list[Cell]:
    return [COLUMNS[name].shown(scores[name]) for name in columns]


def _table(entries: list[Entry], name: str, title: str, columns: Sequence[str], note: str) -> Table:
    header = ["Model", *(heading(column, entries[0].scorer.matches.boxes) for column in columns)]
    return Table(name, title, header, [[entry.name, *_cells(entry.scores, columns)] for entry in entries], note)


def _bounds(buckets: Sequence[str]) -> str:
    return "; ".join(f"{bucket}: {BOUNDS[bucket]}" for bucket in buckets) + ". n is the number of boxes."


def _accuracy(findings: Findings) -> Table:
    rows: list[list[Cell]] = [
        [e.name, percent(e.scores["mAP"]), *map(percent, interval(e.resampled)), *_cells(e.scores, COCO[1:3])]
        for e in findings.entries
    ]
    note = (
        f"COCO's protocol, in percent. From and To bound mAP's 95% interval over {RESAMPLES} resamples of the photos. "
        "It leaves out the luck of training, which slp-yolo study measures."
    )
    return Table("accuracy", f"Accuracy on {findings.exam}", ["Model", "mAP", "From", "To", "AP50", "AP75"], rows, note)


def _gaps(entries: list[Entry]) -> Table:
    rows: list[list[Cell]] = []
    for other, entry in combinations(entries, 2):
        gap = Gap((entry.scores["mAP"] or 0) - (other.scores["mAP"] or 0), *interval(entry.resampled - other.resampled))
        rows.append([entry.name, other.name, *map(percent, gap), gap.verdict])
    note = (
        "95% intervals, with both models scored on the same resamples. They compare two checkpoints, not two designs."
    )
    return Table("gaps", "Gaps in mAP", ["Model", "Against", "Gap", "From", "To", "Verdict"], rows, note)


def _cost(entries: list[Entry]) -> Table:
    columns, scorer = ("Parameters", "GFLOPs", "MB", "FPS"), entries[0].scorer
    rows: list[list[Cell]] = [[e.name, max(e.scorer.dataloader.shape), *_cells(e.scores, columns)] for e in entries]
    cpu = f"{get_cpu_info()}, threads: {scorer.args.threads or usable_cores()}"
    hardware = get_gpu_info(scorer.device.index or 0) if scorer.device.type == "cuda" else cpu
    note = f"Fused models on a square input. FPS is the network and NMS, one picture at a time ({hardware})."
    return Table("cost", "Size and speed", ["Model", "Input px", *columns], rows, note)


def _class_curves(entry: Entry, name: str) -> np.ndarray | None:
    """[T, 101] precision for the class with this name, wherever the model lists it."""
    index, matches = position(name, list(entry.scorer.data["names"].values())), entry.scorer.matches
    return matches.precision()[matches.classes.index(index)] if index in matches.classes else None


def _class_names(findings: Findings) -> list[str]:
    names = (entry.scorer.data["names"][kind] for entry in findings.entries for kind in entry.scorer.matches.classes)
    return list(dict.fromkeys(names))


def _classes(findings: Findings) -> Table:
    rows: list[list[Cell]] = [
        [name, entry.name, percent(curves.mean()), percent(curves[0].mean()), percent(curves[5].mean())]
        for name in _class_names(findings)
        for entry in findings.entries
        if (curves := _class_curves(entry, name)) is not None
    ]
    return Table("classes", "AP by class", ["Class", "Model", "AP50-95", "AP50", "AP75"], rows)


def _confusion(number: int, entry: Entry) -> Table:
    names = entry.scorer.data["names"]
    counts, labels = confusion(entry.scorer.scenes, names, entry.conf), [*names.values(), "(background)"]
    used = np.flatnonzero(counts.sum(0) + counts.sum(1)).tolist()
    last = len(names)
    rows: list[list[Cell]] = [[labels[i], *(None if i == j == last else int(counts[i, j]) for j in used)] for i in used]
    note = f"Rows are the labels and columns the detections, at IoU 0.5 and confidence {entry.conf:.3f}."
    return Table(f"confusion-{number}", f"Confusion: {entry.name}", ["Label", *(labels[j] for j in used)], rows, note)


def _causes(entries: list[Entry]) -> Table:
    counts = [
        Counter((o.kind, o.cause) for scene in entry.scorer.scenes for o in outcomes(scene, entry.conf))
        for entry in entries
    ]
    words = {"hit": "Found", "miss": "Missed: ", "alarm": "False alarm: "}
    keys = sorted({key for count in counts for key in count}, key=lambda key: (list(words).index(key[0]), key[1]))
    rows: list[list[Cell]] = [[words[key[0]] + key[1], *(count[key] for count in counts)] for key in keys]
    note = "A wrong class or a loose box (IoU 0.1 to 0.5) is usually both a miss and a false alarm."
    return Table("mistakes", "Mistakes by cause", ["Outcome", *(entry.name for entry in entries)], rows, note)


def _ecs(entries: list[Entry]) -> Table:
    columns = [f"{kind}_{shape}" for kind in ("ECS", "feature_ECS") for shape in SHAPES]
    note = (
        "The stride-8 map's mean along each box's outline, over its mean on the whole photo. ECS reads the attention "
        "gate, so a gate with one value a channel (SE, ECA, SEAM) scores exactly 1. Feature ECS reads the mean "
        "absolute feature instead, which a model with no attention has too."
    )
    return _table(entries, "ecs", "Edge concentration by aspect ratio", columns, note)


def _occlusion(entries: list[Entry]) -> Table:
    header = ["Model", *(f"{share:.0%} hidden" for share in entries[0].hidden)]
    note = (
        "An ellipse with this share of each box's area is filled with the photo's own background, for all models alike."
    )
    rows: list[list[Cell]] = [[entry.name, *map(percent, entry.hidden.values())] for entry in entries]
    return Table("occlusion", "mAP with part of each fruit hidden", header, rows, note)


def _second(findings: Findings) -> Table:
    scorers = [(entry.name, entry.second) for entry in findings.entries if entry.second]
    header = ["Model", *(heading(column, scorers[0][1].matches.boxes) for column in COCO)]
    rows: list[list[Cell]] = [[name, *_cells(scorer.scores, COCO)] for name, scorer in scorers]
    title = f"Accuracy on {findings.second}" + ", ignoring classes" * findings.agnostic
    note = "Its classes are not the models'. To score by class, add a class_map to its YAML." * findings.agnostic
    return Table("second", title, header, rows, note)


def tables(findings: Findings) -> dict[str, Table]:
    entries = findings.entries
    point = ("P", "R", "F0.5", "conf_tuned", "P_tuned", "R_tuned", "F0.5_tuned")
    point_note = (
        "At IoU 0.5. The first three are Ultralytics' means over classes, at the best F1 on these photos. The tuned "
        "ones count all fruit together, at the confidence with the best F0.5 on val, which the pictures use too."
    )
    found = [
        _accuracy(findings),
        *([_gaps(entries)] if len(entries) > 1 else []),
        _table(entries, "sizes", "AP by box size", COCO[3:], _bounds(list(SIZES))),
        _table(entries, "shapes", "AP by aspect ratio", [f"AP_{shape}" for shape in SHAPES], _bounds(list(SHAPES))),
        _table(entries, "precision-recall", "Precision and recall", point, point_note),
        _classes(findings),
        _cost(entries),
        *(_confusion(number, entry) for number, entry in enumerate(entries, 1)),
        _causes(entries),
        _ecs(entries),
        _occlusion(entries),
        *([_second(findings)] if findings.second else []),
    ]
    return {table.name: table for table in found}


def charts(findings: Findings) -> dict[str, tuple[str, str]]:
    """By file stem, each chart's caption and SVG."""
    entries, found = findings.entries, {}
    curves = {entry.name: entry.detector.curves() for entry in entries}
    for stem, name, caption in (
        ("epochs-train-loss", "Training loss", "Detection loss on train"),
        ("epochs-val-loss", "Validation loss", "Detection loss on val"),
        ("epochs-map", "mAP", "mAP on val, in percent"),
    ):
        if any((lines := {model: own[name] for model, own in curves.items()}).values()):
            found[stem] = caption, line_chart(lines, "Epoch", name)
    for number, name in enumerate(_class_names(findings)[:CHARTED_CLASSES], 1):
        precisions = {entry.name: _class_curves(entry, name) for entry in entries}
        lines = {m: [] if p is None else (100 * np.c_[RECALLS, p[0]]).tolist() for m, p in precisions.items()}
        found[f"pr-{number}"] = f"{name}, at IoU 0.5", line_chart(lines, "Recall (%)", "Precision (%)", True)
    lines = {entry.name: [(100 * share, 100 * (ap or 0)) for share, ap in entry.hidden.items()] for entry in entries}
    found["occlusion"] = "", line_chart(lines, "Share of each box hidden (%)", "mAP", True)
    return found
