"""A table, and its forms as CSV, Markdown and LaTeX. Text stays text in each."""

import csv
import html
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from slp_yolo.paths import replacing
from slp_yolo.text import as_csv_text


class Spread(NamedTuple):
    mean: Decimal | int | None
    deviation: Decimal | int | None


Cell = str | int | Decimal | Spread | None

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},  # after a row's end, [ and * would be read as options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def rounded(value: float | None, digits: int = 1) -> Decimal | None:
    return None if value is None else Decimal(f"{value:.{digits}f}") + 0  # the sum turns -0.0 into 0.0


def percent(share: float | None) -> Decimal | None:
    return None if share is None else rounded(100 * share)


def text(cell: Cell) -> str:
    """A cell as it is read, on one line."""
    if isinstance(cell, Spread):
        return text(cell.mean) + ("" if cell.deviation is None else f" ± {cell.deviation}")
    if isinstance(cell, int):
        return f"{cell:,}"
    return "n/a" if cell is None else " ".join(str(cell).split())


def _markdown(words: str) -> str:
    return re.sub(r"([\\`*_\[\]|~$])", r"\\\1", html.escape(words, quote=False))


def _latex(words: str) -> str:
    return words.translate(str.maketrans(_LATEX))


@dataclass(frozen=True)
class Table:
    """`name` is the stem of its files."""

    name: str
    title: str
    header: list[str]
    rows: list[list[Cell]]
    note: str = ""

    def _columns_with(self, kind: type) -> list[bool]:
        return [any(isinstance(row[i], kind) for row in self.rows) for i in range(len(self.header))]

    @property
    def worded(self) -> list[bool]:
        """The columns that hold text, which are aligned left."""
        return self._columns_with(str)

    def _grid(self, escape: Callable[[str], str]) -> list[list[str]]:
        grid = [list(map(escape, map(text, self.header))), *([escape(text(cell)) for cell in row] for row in self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*grid, strict=True)]
        pads = [str.ljust if worded else str.rjust for worded in self.worded]
        return [[pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)] for row in grid]

    def plain(self) -> str:
        return "\n".join([text(self.title), *("  ".join(row).rstrip() for row in self._grid(str)), self.note])

    def csv(self) -> str:
        """A mean and its deviation get a column each."""

        def field(cell: Cell) -> object:
            return as_csv_text(cell) if isinstance(cell, str) else "n/a" if cell is None else cell

        spread, buffer = self._columns_with(Spread), io.StringIO()
        header = [(name, f"{name} sd") if two else name for name, two in zip(self.header, spread, strict=True)]
        rows: list[Sequence[Any]] = [header, *self.rows]
        for row in rows:
            parts = (
                cell if isinstance(cell, tuple) else [cell] * (1 + two) for cell, two in zip(row, spread, strict=True)
            )
            csv.writer(buffer).writerow(field(cell) for part in parts for cell in part)
        return buffer.getvalue()

    def markdown(self) -> str:
        header, *rows = self._grid(_markdown)
        rule = ["-" * (len(name) - 1) + ("-" if left else ":") for name, left in zip(header, self.worded, strict=True)]
        lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        return f"**{_markdown(text(self.title))}**\n\n{lines}\n\n{_markdown(self.note)}".rstrip() + "\n"

    def latex(self) -> str:
        """Needs no package."""
        header, *rows = (" & ".join(row) + r" \\" for row in self._grid(_latex))
        columns = "".join("l" if worded else "r" for worded in self.worded)
        caption = _latex(text(f"{self.title}. {self.note}"))
        body = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        return "\n".join(
            [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}\smallskip", *body, r"\end{table}", ""]
        )

    def write(self, folder: Path) -> None:
        # Without the byte-order mark, Excel misreads names that are not ASCII.
        for suffix, content in (("csv", "\ufeff" + self.csv()), ("md", self.markdown()), ("tex", self.latex())):
            with replacing(folder / f"{self.name}.{suffix}") as temporary:
                temporary.write_bytes(content.encode(errors="backslashreplace"))
