"""`slp-yolo report`: compare trained detectors on one page."""

from pathlib import Path
from typing import Annotated

import typer

from slp_yolo.cli.output import plain_errors, say
from slp_yolo.cli.study import ScoredSplit


def report(
    models: Annotated[list[Path], typer.Argument(help="Checkpoints or exports of any Ultralytics detector.")],
    data: Annotated[str, typer.Option(help="A dataset YAML, folder, COCO file or archive, or a shipped name.")],
    split: ScoredSplit = None,
    second: Annotated[str | None, typer.Option(help="Another dataset to score the models on.")] = None,
    imgsz: Annotated[int | None, typer.Option(min=32, help="Input size.", show_default="each model's own")] = None,
    device: Annotated[str, typer.Option(help="Such as cpu or 0.")] = "",
    threads: Annotated[int | None, typer.Option(min=1, help="CPU threads.", show_default="one a core")] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder.", show_default="runs/report")] = None,
) -> None:
    """Write one HTML page on trained detectors: scores with intervals, curves, mistakes and heat maps."""
    from ultralytics.utils.files import increment_path

    from slp_yolo.analysis.detector import Detector, checked_device
    from slp_yolo.analysis.report.measure import Exam, measure
    from slp_yolo.analysis.report.page import write_page
    from slp_yolo.data.write import output_folder

    with plain_errors():
        checked_device(device)
        detectors = [Detector(path, imgsz, device, threads) for path in models]
        exam, out = Exam.of(data, split and split.value, say), out or increment_path("runs/report")
        with output_folder(out, exam.dataset) as folder:
            findings = measure(detectors, exam, Exam.of(second, None, say) if second else None, say)
            tables = write_page(findings, folder)
        shown = (tables[name].plain() for name in ("accuracy", "gaps", "second") if name in tables)
        say("\n" + "\n\n".join([*shown, *findings.warnings, f"Report: {out / 'report.html'}"]))
