"""A study's `results.json`, and the tables and charts that are made from it alone."""

import statistics
from collections import defaultdict
from itertools import combinations
from pathlib import Path
from typing import Any

from slp_yolo.analysis.charts import line_chart
from slp_yolo.analysis.columns import COLUMNS, heading
from slp_yolo.analysis.noise import Gap, gap_over_seeds
from slp_yolo.analysis.tables import Cell, Spread, Table, rounded
from slp_yolo.data import limits
from slp_yolo.data.dataset import DataError, Problem
from slp_yolo.data.files import read_json
from slp_yolo.paths import replacing

FORMAT = 1  # a later format must keep reading this one
Results = dict[str, Any]
NOTE = (
    "Mean ± standard deviation over seeds, in percent where a score is a share. A gap is within noise when its 95% "
    "interval over seeds (Welch's) includes zero; one seed gives no interval."
)


def read_results(file: Path) -> Results:
    results = read_json(file, limits.COCO_BYTES)
    if not isinstance(results, dict) or not isinstance(results.get("slp_yolo_study"), int):
        raise DataError(Problem(file, "these are not a study's results", "Give the results.json of a study"))
    if results["slp_yolo_study"] > FORMAT:
        raise DataError(Problem(file, "it was written by a newer slp-yolo", "Upgrade to read it"))
    return results


def _values(variant: dict[str, Any], column: str) -> list[float]:
    return [value for run in variant["runs"] if (value := run.get("scores", {}).get(column)) is not None]


def _summary(variant: dict[str, Any], name: str) -> Cell:
    values, column = _values(variant, name), COLUMNS[name]
    mean = statistics.fmean(values) if values else None
    if not column.by_seed:
        return column.shown(mean)
    return Spread(column.shown(mean), column.shown(statistics.stdev(values) if len(values) > 1 else None))


def _gap(variant: dict[str, Any], other: dict[str, Any], column: str) -> Gap | None:
    sides = _values(variant, column), _values(other, column)
    return gap_over_seeds(*sides) if all(sides) else None


def _main_table(results: Results, metric: str) -> Table:
    variants, columns = results["variants"], results["columns"]
    published = list(dict.fromkeys(name for variant in variants for name in variant["published"]))
    rows: list[list[Cell]] = []
    for variant in variants:
        gap, seeds = _gap(variant, variants[0], metric), sum("scores" in run for run in variant["runs"])
        compared: list[Cell] = [None, "n/a" if seeds else "failed"]
        if gap:
            compared = [None, "reference"] if variant is variants[0] else [COLUMNS[metric].shown(gap.size), gap.verdict]
        claims = [rounded(variant["published"].get(name), COLUMNS[name].digits) for name in published]
        scores = [_summary(variant, name) for name in columns]
        rows.append([variant["name"], variant["start"] or "n/a", seeds, *scores, *compared, *claims])
    header = ["Variant", "Start", "Seeds", *(heading(name, results["boxes"]) for name in columns)]
    header += [f"{COLUMNS[metric].heading} gap", "Verdict", *(f"Published {COLUMNS[n].heading}" for n in published)]
    return Table("table", results["title"], header, rows, f"{results['conditions']} {NOTE}")


def _gap_table(results: Results, scored: list[str]) -> Table:
    """Every pair on the first score, and each variant against the first on the others."""
    first, rows = results["variants"][0], []
    for name in scored:
        for other, variant in combinations(results["variants"], 2):
            if (name == scored[0] or other is first) and (gap := _gap(variant, other, name)):
                numbers = map(COLUMNS[name].shown, gap)
                rows.append([COLUMNS[name].heading, variant["name"], other["name"], *numbers, gap.verdict])
    note = "95% intervals over seeds, each on its own: of 20 gaps between equals, about one will read as real."
    return Table("gaps", "Gaps", ["Score", "Variant", "Against", "Gap", "From", "To", "Verdict"], rows, note)


def _run_table(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for variant in results["variants"]:
        for run in variant["runs"]:
            scores = [column.shown(run.get("scores", {}).get(name)) for name, column in COLUMNS.items()]
            rows.append([variant["name"], run["seed"], *scores, run["folder"], run.get("failure", "")])
    header = ["Variant", "Seed", *(heading(name, results["boxes"]) for name in COLUMNS), "Folder", "Failure"]
    return Table("runs", "Every run", header, rows)


def _mean_curve(variant: dict[str, Any], name: str) -> list[tuple[float, float]]:
    by_epoch = defaultdict(list)
    for epoch, value in (point for run in variant["runs"] for point in run.get("curves", {}).get(name, [])):
        by_epoch[epoch].append(value)
    return [(epoch, statistics.fmean(values)) for epoch, values in sorted(by_epoch.items())]


def write_tables(results: Results, folder: Path) -> Table:
    """Write every table and chart, and return the main table."""
    scored = [name for name in results["columns"] if COLUMNS[name].by_seed] or ["mAP"]
    tables = _main_table(results, scored[0]), _gap_table(results, scored), _run_table(results)
    for table in tables:
        table.write(folder)
    for stem, name in (("loss", "Training loss"), ("box-loss", "Box loss"), ("map", "mAP")):
        lines = {variant["name"]: _mean_curve(variant, name) for variant in results["variants"]}
        if any(lines.values()):
            with replacing(folder / f"{stem}.svg") as temporary:
                chart = line_chart(lines, "Epoch", "mAP on val (%)" if name == "mAP" else name)
                temporary.write_text(chart, encoding="utf-8")
    return tables[0]
