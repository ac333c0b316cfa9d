"""`slp-yolo ...`: the jobs that `yolo` has no mode for. Commands parse arguments and import their work lazily."""

import typer

from slp_yolo.cli import data

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(data.app, name="data")


@app.callback()
def main() -> None:
    """Pepper detection tools. Train, validate, predict and export with `yolo`."""
