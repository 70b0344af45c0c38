"""What all figures share, and the figures of one valuation."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

_TABLEAU = [matplotlib.colors.to_hex(matplotlib.colormaps["tab20"](i)) for i in range(20)]
COLOURS = _TABLEAU[::2] + _TABLEAU[1::2]
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A client may be called $x$.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "grid.alpha": 0.3,
    "legend.frameon": False,
}


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class _StyledFigure(Figure):
    """Keeps its style when it is saved later, and shows in a notebook that has not imported pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _styled():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(image := BytesIO(), format="png")
        return image.getvalue()


@contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of so many inches. What is drawn inside the block has the project's style."""
    with _styled():
        drawing = _StyledFigure((width, height), dpi=120, layout="constrained")
        yield drawing
        for axis in (axis for axes in drawing.axes for axis in (axes.xaxis, axes.yaxis)):
            if isinstance(axis.get_major_formatter(), LogFormatter):  # Its labels are TeX, which is off.
                low, high = sorted(axis.get_view_interval())
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("{x:g}" if high < 10 * low else "")


def shorten(name: str) -> str:
    return name if len(name) <= 32 else f"{name[:31]}…"


def draw_contributions(frame: pd.DataFrame, title: str, utility: str) -> Figure:
    """Draw a bar for each row of a valuation's frame."""
    frame = frame.sort_values("contribution")
    positions = np.arange(len(frame))
    with figure(6.5, min(1.3 + 0.24 * len(frame), 30)) as drawing:
        axes = drawing.subplots()
        colours = np.where(frame.contribution < 0, COLOURS[3], COLOURS[0])
        axes.barh(positions, frame.contribution, color=colours)
        if "low" in frame:
            axes.hlines(positions, frame.low, frame.high, color="black", linewidth=1.2)
        if len(frame) <= 200:
            axes.set_yticks(positions, [shorten(client) for client in frame.index])
        axes.axvline(0, color="black", linewidth=0.8)
        axes.grid(axis="y", visible=False)
        axes.margins(y=0.4 / len(frame))
        intervals = ", with 95% intervals" if "low" in frame else ""
        axes.set(title=title, xlabel=f"Contribution to {utility}{intervals}")
    return drawing


def draw_learning_curve(scores: list[float], metric: str, is_negated: bool) -> Figure:
    with figure(6.5, 3.2) as drawing:
        axes = drawing.subplots()
        axes.plot(scores)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        label = f"−{metric}" if is_negated else metric
        axes.set(title="The model of all clients together", xlabel="Round", ylabel=f"Test {label}")
    return drawing
