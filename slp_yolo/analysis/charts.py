"""Line charts as SVG."""

import io
import warnings
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # safe for colour blindness
_DASHES = ("-", "--", ":", "-.")
_STYLE: dict = {"svg.fonttype": "none", "svg.hashsalt": "slp-yolo", "text.parse_math": False, "font.size": 11}


def line_chart(lines: Mapping[str, Sequence[Sequence[float]]], x: str, y: str, from_zero: bool = False) -> str:
    """One line of (x, y) points for each name. A name keeps its colour between charts, even where it has no points."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw the text
        figure = Figure((4.6, 3.1))
        axes, drawn = figure.subplots(), {}
        for i, (name, points) in enumerate(lines.items()):
            if len(points):
                style: dict = {
                    "color": _COLOURS[i % len(_COLOURS)],
                    "linestyle": _DASHES[i // len(_COLOURS) % len(_DASHES)],
                }
                (drawn[name],) = axes.plot(*zip(*points, strict=True), marker="." if len(points) < 15 else "", **style)
        axes.set(xlabel=x, ylabel=y, ylim=(0 if from_zero else None, None))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        legend = axes.legend(
            drawn.values(), ["name"] * len(drawn), loc="upper left", bbox_to_anchor=(0, -0.2), frameon=False
        )
        for label, name in zip(legend.get_texts(), drawn, strict=True):  # matplotlib drops a label that starts with _
            label.set_text(name)
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
