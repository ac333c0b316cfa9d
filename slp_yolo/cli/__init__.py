"""`slp-yolo ...`: the jobs that `yolo` has no mode for. Commands parse arguments and import their work lazily."""

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Pepper detection tools. Train, validate, predict and export with `yolo`."""
