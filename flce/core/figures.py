"""What all figures share, and the figures of one valuation."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font
from matplotlib.text import Text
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


class _StyledFigure(Figure):
    """Keeps its style when it is saved later, and shows in a notebook that has not imported pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(STYLE):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(image := BytesIO(), format="png")
        return image.getvalue()


@contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of so many inches. What is drawn inside the block has the project's style."""
    with matplotlib.rc_context(STYLE):
        drawing = _StyledFigure((width, height), dpi=120, layout="constrained")
        yield drawing
        for text in (text for text in drawing.findobj(Text) if not text.get_text().isascii()):
            text.set_text(_legible(text.get_text()))
            fonts = dict.fromkeys(filter(None, map(_font_with, text.get_text())))
            text.set_fontfamily([*text.get_fontfamily(), *fonts])
        for axis in (axis for axes in drawing.axes for axis in (axes.xaxis, axes.yaxis)):
            if isinstance(axis.get_major_formatter(), LogFormatter):  # Its labels are TeX, which is off.
                low, high = sorted(axis.get_view_interval())
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("{x:g}" if high < 10 * low else "")


@cache
def _font_with(letter: str) -> str | None:
    """Name an installed font that has a letter. The Last Resort font has all, as boxes."""
    for font in sorted(fontManager.ttflist, key=lambda font: (font.style, font.weight) != ("normal", 400)):
        with suppress(OSError, RuntimeError):  # Matplotlib's list may hold fonts that have since gone.
            if "Last Resort" not in font.name and get_font(font.fname).get_char_index(ord(letter)):
                return font.name
    return None


def _legible(text: str) -> str:
    """Spell in Latin letters what no installed font can draw."""
    if all(letter.isascii() or _font_with(letter) for letter in text):
        return text
    from anyascii import anyascii

    return str(anyascii(text))


def shorten(name: str) -> str:
    name = _legible(name)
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


def draw_learning_curve(rounds: list[int], scores: list[float], metric: str, is_negated: bool) -> Figure:
    with figure(6.5, 3.2) as drawing:
        axes = drawing.subplots()
        axes.plot(rounds, scores)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        label = f"−{metric}" if is_negated else metric
        axes.set(title="The model of all clients together", xlabel="Round", ylabel=f"Test {label}")
    return drawing
