"""Write a report: one HTML page that needs no other file, and its tables and charts beside it."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from slp_yolo.analysis.report import figures, pictures
from slp_yolo.analysis.report.measure import Findings
from slp_yolo.analysis.tables import Table, text


def write_page(findings: Findings, folder: Path) -> dict[str, Table]:
    """Fill an empty folder with `report.html`, `tables` and `charts`. Returns the tables by name."""
    entries, tables, charts = findings.entries, figures.tables(findings), figures.charts(findings)
    for name in ("tables", "charts"):
        (folder / name).mkdir()
    for table in tables.values():
        table.write(folder / "tables")
    images = {}
    for stem, (caption, svg) in charts.items():
        content = svg.encode(errors="backslashreplace")
        (folder / "charts" / f"{stem}.svg").write_bytes(content)
        images[stem] = caption, pictures.data_uri(content, "svg+xml")
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("page.html").render(
        findings=findings,
        tables=tables,
        charts=images,
        text=text,
        detections=pictures.side_by_side(entries),
        mistakes=[(entry.name, *pictures.mistakes(entry)) for entry in entries],
        heat_maps=pictures.heat_maps(entries),
        hidden=pictures.hidden_examples(entries[0]),
    )
    (folder / "report.html").write_text(page, encoding="utf-8", errors="backslashreplace")
    return tables
