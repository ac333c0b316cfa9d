"""How commands print, and how they report errors without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer


def say(text: object, err: bool = False) -> None:
    typer.echo(str(text).encode(errors="backslashreplace").decode(), err=err)  # file names need not be text


@contextmanager
def plain_errors() -> Iterator[None]:
    from slp_yolo.data.dataset import DataError

    try:
        yield
    except (DataError, OSError) as error:
        say(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
