"""`slp-yolo study`: train a study's variants over seeds, and write its tables."""

from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from slp_yolo.cli.output import plain_errors, say


class Split(str, Enum):
    """The splits that can be scored."""

    val = "val"
    test = "test"


ScoredSplit = Annotated[Split | None, typer.Option(help="The photos to score.", show_default="test, or else val")]


def _typed(settings: list[str]) -> dict[str, Any]:
    from ultralytics.cfg import merge_equals_args, parse_key_value_pair

    pairs = merge_equals_args(settings)
    if wrong := [pair for pair in pairs if not all(pair.partition("="))]:
        raise typer.BadParameter(f"{wrong[0]} is not of the form name=value, such as epochs=30")
    return dict(map(parse_key_value_pair, pairs))


def _tables(results: dict[str, Any], folder: Path) -> None:
    from slp_yolo.analysis.study.results import write_tables

    say(f"\n{write_tables(results, folder).plain()}\n\nTables and charts: {folder}")
    failed = [v["name"] for v in results["variants"] if v["failure"] or any("failure" in run for run in v["runs"])]
    if failed:
        say(f"Failed: {'; '.join(failed)}. The same command tries again, and keeps the finished runs.", err=True)
        raise typer.Exit(1)


def study(
    name: Annotated[
        str | None, typer.Argument(help="A shipped study, a study YAML, or a results.json. Leave it out for a list.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Argument(help="Training arguments, such as epochs=30 imgsz=320.")
    ] = None,
    data: Annotated[str | None, typer.Option(help="A dataset YAML, folder or archive, or a shipped name.")] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="Runs of each variant.", show_default="the study's, or 3")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(help="Train just this variant. Repeat it for more.")] = None,
    device: Annotated[str, typer.Option(help="Such as 0,1 or cpu,cpu: each takes one run at a time.")] = "",
    split: ScoredSplit = None,
    out: Annotated[Path, typer.Option(help="Studies that share this folder share their equal runs.")] = Path(
        "runs/study"
    ),
    estimate: Annotated[bool, typer.Option("--estimate", help="Only say how long it would take.")] = False,
) -> None:
    """Train a study's variants over seeds and compare them. Run it again to resume. Exits with 1 if a run fails."""
    from ultralytics.utils.files import increment_path

    from slp_yolo.analysis.study.conduct import Conductor, narrowed
    from slp_yolo.analysis.study.definition import read_study, shipped
    from slp_yolo.analysis.study.results import read_results

    with plain_errors():
        if name is None:
            for stem, file in shipped().items():
                found = read_study(str(file))
                say(f"{stem:<23}{len(found.variants)} variants  {found.title}")
        elif name.lower().endswith(".json"):
            _tables(read_results(Path(name)), increment_path(out / "tables", mkdir=True))
        elif data is None:
            raise typer.BadParameter("a study needs a dataset to train on", param_hint="--data")
        else:
            chosen, devices = narrowed(read_study(name), only or [], seeds), [d.strip() for d in device.split(",")]
            conductor = Conductor(chosen, data, _typed(settings or []), devices, split and split.value, out, say)
            conductor.estimate()
            if not estimate:
                conductor.train()
                _tables(*conductor.collect())
