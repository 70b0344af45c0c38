"""What all figures share, and the figures of one valuation."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from flce.core.tasks import NEGATED
from flce.core.valuation import Valuation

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
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of so many inches in the project's style, and save it afterwards."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawing = Figure((width, height), dpi=120, layout="constrained")
        yield drawing
        for axis in (axis for axes in drawing.axes for axis in (axes.xaxis, axes.yaxis)):
            if isinstance(axis.get_major_formatter(), LogFormatter):  # Its labels are TeX, which is off.
                low, high = sorted(axis.get_view_interval())
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("{x:g}" if high < 10 * low else "")
        drawing.savefig(path)


def shorten(name: str) -> str:
    return name if len(name) <= 32 else f"{name[:31]}…"


def draw_contributions(valuation: Valuation, path: Path) -> None:
    frame = valuation.to_frame().sort_values("contribution")
    positions = np.arange(len(frame))
    with figure(path, 6.5, min(1.3 + 0.24 * len(frame), 30)) as drawing:
        axes = drawing.subplots()
        axes.barh(
            positions, frame.contribution, color=np.where(frame.contribution < 0, COLOURS[3], COLOURS[0])
        )
        if valuation.intervals:
            axes.hlines(positions, frame.low, frame.high, color="black", linewidth=1.2)
        if len(frame) <= 200:
            axes.set_yticks(positions, [shorten(client) for client in frame.index])
        axes.axvline(0, color="black", linewidth=0.8)
        axes.grid(axis="y", visible=False)
        axes.margins(y=0.4 / len(frame))
        intervals = ", with 95% intervals" if valuation.intervals else ""
        axes.set(title=f"{valuation.method} on {valuation.data['name']}")
        axes.set(xlabel=f"Contribution to {valuation.utility}{intervals}")


def draw_learning_curve(valuation: Valuation, path: Path) -> None:
    name = valuation.utility
    with figure(path, 6.5, 3.2) as drawing:
        axes = drawing.subplots()
        axes.plot(valuation.record.curve[name])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        label = f"−{name}" if name in NEGATED else name
        axes.set(title="The model of all clients together", xlabel="Round", ylabel=f"Test {label}")
