"""`slp-yolo data ...`: check, convert, split and augment datasets."""

from enum import Enum
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slp_yolo.cli.output import plain_errors, say

if TYPE_CHECKING:
    from slp_yolo.data.dataset import Dataset

app = typer.Typer(no_args_is_help=True, help="Check, convert, split and augment datasets. The source is never changed.")


class Format(str, Enum):
    """The label formats that can be written."""

    yolo = "yolo"
    voc = "voc"
    coco = "coco"
    labelme = "labelme"


Data = Annotated[str, typer.Argument(help="A dataset YAML, folder, COCO file or archive, or a shipped name.")]
Out = Annotated[Path, typer.Argument(help="A new or empty folder.")]
To = Annotated[Format, typer.Option(help="The label format to write.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]


def _read(data: str) -> "Dataset":
    from slp_yolo.data.load import load_dataset

    return load_dataset(data, report=lambda note: say(note, err=True))


def _done(dataset: "Dataset", written: Path, to: Format) -> None:
    from slp_yolo.data.check import count_text
    from slp_yolo.data.load import load_dataset
    from slp_yolo.data.write import left_behind

    for line in left_behind(dataset, to.value):
        say(line, err=True)
    # Read back, so that the counts are those of the files and not of our intent.
    say(f"{count_text(load_dataset(written, report=lambda _note: None))}\n\nWrote {written}")


@app.command()
def check(
    data: Data,
    out: Annotated[Path | None, typer.Option(help="A new folder for the report.", show_default="runs/check")] = None,
) -> None:
    """Report problems, leaks and statistics. Exits with 1 on a problem or a leak."""
    from slp_yolo.data.check import check_dataset, summary
    from slp_yolo.data.report import write_report

    with plain_errors():
        findings = check_dataset(data)
        say(summary(findings))
        numbered = (Path("runs", f"check-{number}" if number > 1 else "check") for number in count(1))
        page = write_report(findings, out or next(folder for folder in numbered if not folder.exists()))
        say(f"\nReport: {page} and {page.with_suffix('.json').name}")
    raise typer.Exit(0 if findings.ok else 1)


@app.command()
def convert(data: Data, out: Out, to: To = Format.yolo) -> None:
    """Copy a dataset with its labels in another format."""
    from slp_yolo.data.write import write_dataset

    with plain_errors():
        dataset = _read(data)
        _done(dataset, write_dataset(dataset, out, to.value), to)


@app.command()
def split(
    data: Data,
    out: Out,
    ratios: Annotated[str, typer.Option(help="train:val:test, or train:val.")] = "7:2:1",
    burst: Annotated[float, typer.Option(min=0, help="Photos this many seconds apart stay together; 0 for off.")] = 10,
    seed: Seed = 0,
    to: To = Format.yolo,
) -> None:
    """Copy a dataset into new splits, balanced by class, with the copies and bursts of a scene kept together."""
    from slp_yolo.data.split import split_dataset
    from slp_yolo.data.write import write_dataset

    try:
        shares = [float(part) for part in ratios.split(":")]
    except ValueError:
        raise typer.BadParameter("write numbers with colons between, such as 7:2:1", param_hint="--ratios") from None
    with plain_errors():
        dataset = split_dataset(_read(data), shares, seed, burst)
        _done(dataset, write_dataset(dataset, out, to.value), to)


@app.command()
def augment(
    data: Data,
    out: Out,
    copies: Annotated[int, typer.Option(min=1, max=100, help="Altered copies of each training photo.")] = 5,
    seed: Seed = 0,
    to: To = Format.yolo,
) -> None:
    """Copy a dataset, adding flipped, cropped, recoloured, noisy, blurred and sharpened copies of its train photos."""
    from slp_yolo.data.offline import augment_dataset

    with plain_errors():
        dataset = _read(data)
        _done(dataset, augment_dataset(dataset, out, copies, seed, to.value), to)
