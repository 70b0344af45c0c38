"""Efficiency: what a valuation costs with nothing cached (Chen et al., section 6.4)."""

import time
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from flce.estimators.catalogue import find_method
from flce.pipelines.studies.cell import Cell, CellRows
from flce.pipelines.studies.panels import Findings, draw_intervals, draw_panels
from flce.pipelines.studies.statistics import geometric_mean, summarise, summarise_measures
from flce.pipelines.studies.study import Study

VERSION = 1
TIMED = True


def measure(cell: Cell) -> CellRows:
    """Time one valuation from encoded data, with the cache off.

    CPU time adds up all threads of the process, and unlike wall time it leaves out other programs' turns.
    Gradient reuse and the cosine utility are charged for the one training that they read.
    """
    # Only the first valuation of a process or a federation pays for imports, kernels and digests.
    cell.runner(cache=False, rounds=1, local_epochs=1, utility=None, utility_options={}).value("random")
    method, ends = cell.settings.method, []
    if method != "auto":
        function = find_method(method)

        @wraps(function)
        def timed(*arguments: Any, **options: Any) -> Any:
            """Stop the clocks here: a valuation goes on to train the grand coalition, for its report."""
            estimate = function(*arguments, **options)
            ends.append(_clocks())
            return estimate

        method = timed
    start = _clocks()
    valuation = cell.value(method=method, cache=False)
    cpu, wall = (ends[0] if ends else _clocks()) - start
    counts = {"coalitions": valuation.evaluations, "trained": valuation.trained}
    return [{"cpu_seconds": cpu, "wall_seconds": wall, **counts, "engine": valuation.engine}]


def _clocks() -> np.ndarray:
    return np.array([time.process_time(), time.perf_counter()])


def report(rows: pd.DataFrame, study: Study) -> Findings:
    by, variants = ["dataset", *study.vary, "variant"], list(rows.variant.unique())
    # The work of a GPU or a cluster does not show in this process's CPU time.
    local = rows.engine.dropna().eq("compiled").all() and not study.settings.get("scheduler")
    column = "cpu_seconds" if local else "wall_seconds"
    unit = "CPU seconds" if local else "wall seconds"
    tick = time.get_clock_info("process_time").resolution
    times = summarise(rows.assign(**{column: np.maximum(rows[column], tick)}), by, column, geometric_mean)
    measures = ["cpu_seconds", "wall_seconds", "coalitions", "trained"]

    def draw(axes: Axes, part: pd.DataFrame) -> None:
        axes.set_xscale("log")
        axes.set_xlim(times[column].min() / 2, times[column].max() * 2)
        draw_intervals(axes, part, column, variants)

    title = f"{study.name}: time with no cache (geometric mean of {study.seed_count}, 95% interval)"
    figures = draw_panels(times, list(study.vary), draw, "times", title=title, xlabel=unit, share_y=True)
    headline = times.set_index(by)[column].rename(f"{unit} with no cache (geometric mean)")
    return Findings(headline, {"times": times, "summary": summarise_measures(rows, by, measures)}, figures)
