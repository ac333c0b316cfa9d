"""`slp-yolo ...`: the jobs that `yolo` has no mode for. Commands parse arguments and import their work lazily."""

import sys

import typer

from slp_yolo.cli import data, field, report, study

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(field.demo)
app.command()(field.count)
app.command()(report.report)
app.command()(study.study)
app.add_typer(data.app, name="data")


@app.callback()
def main() -> None:
    """Pepper detection tools. Train, validate, predict and export with `yolo`."""
    del sys.argv[1:]  # already parsed; Ultralytics would take a folder named "predict" for its own command line
