"""`slp-yolo count` and `slp-yolo demo`."""

from pathlib import Path
from typing import Annotated

import typer

from slp_yolo.cli.output import say


def count(
    model: Annotated[str, typer.Argument(help="A checkpoint or an export.")],
    source: Annotated[Path, typer.Argument(help="A photo, a video, or a folder of them.")],
    out: Annotated[Path | None, typer.Option(help="A new or empty folder.", show_default="runs/count")] = None,
    conf: Annotated[
        float | None, typer.Option(min=0, max=1, help="Least confidence.", show_default="the model's best F0.5")
    ] = None,
    tile: Annotated[int | None, typer.Option(min=64, help="Cut each picture into tiles with this side.")] = None,
    imgsz: Annotated[int | None, typer.Option(min=32, help="Input size.", show_default="as trained")] = None,
    device: Annotated[str | None, typer.Option(help="As for `yolo`: cpu, 0, ...")] = None,
    tracker: Annotated[str | None, typer.Option(help="An Ultralytics tracker YAML.", show_default="BoT-SORT")] = None,
    annotate: Annotated[bool, typer.Option(help="Write copies with the boxes drawn in.")] = True,
) -> None:
    """Count fruit per class in each photo, or distinct fruit in each video. Exits with 1 if a file is unreadable."""
    from ultralytics.utils.files import increment_path

    from slp_yolo.field.count import Counting

    out = out or increment_path(Path("runs/count"))
    try:
        counting = Counting(model, conf, tracker, tile=tile, imgsz=imgsz, device=device)
        counted = counting.run(source, out, annotate)
    except (OSError, TypeError, ValueError) as error:  # Ultralytics raises TypeError for a file that is no model
        say(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
    totals = (f"{number} {name}" for name, number in counting.total(counted).items())
    say(f"{', '.join(totals)} in {len(counted)} file(s), above confidence {counting.conf:.3g}. Results are in {out}")
    for item in counted:
        if item.error:
            say(f"Unreadable: {item.file}: {item.error}.", err=True)
    raise typer.Exit(int(any(item.error for item in counted)))


def demo(
    out: Annotated[Path, typer.Option(help="The run's folder; a number is added if it exists.")] = Path("runs/demo"),
    epochs: Annotated[int, typer.Option(min=1)] = 12,
) -> None:
    """Train SLP-Net on synthetic scenes and save pictures of its predictions."""
    from slp_yolo.field.demo import run_demo

    ap50, pictures = run_demo(out, epochs)
    say(f"\nAP50 on synthetic scenes: {ap50:.2f}. Pictures of the predictions are in {pictures}")
