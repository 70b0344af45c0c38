"""Robustness: how an attack changes the attacker's own contribution (Chen et al., sections 2.2 and 6.3)."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from flce.audit.payouts import shares_of
from flce.data.attacks.catalogue import names_of
from flce.pipelines.studies.cell import Cell, CellRows
from flce.pipelines.studies.panels import Findings, colour, draw_intervals, draw_lines, draw_panels
from flce.pipelines.studies.statistics import finite_mean, median, summarise, summarise_measures
from flce.pipelines.studies.study import Study

VERSION = 1
SWEEPS = {"attackers": "Attackers", "attack_ratio": "Attack ratio"}
LIMIT = 2.0
"""Relative changes are drawn up to this size. They are unbounded where the honest contribution is small."""
ROUNDING = 1e-9


def measure(cell: Cell, *, shares: bool = False) -> CellRows:
    """Return the first attacker's contribution while all are honest, and under the attack.

    An attacker that takes part under several names gets their sum. With `shares`, its share of a pot stands
    in for its contribution: it can also gain by lowering the others'.
    """
    honest, attacked = _honest_figures(replace(cell, data=cell.honest), shares), _figures(cell, shares)
    client = next(iter(cell.data.attacker or attacked))
    total = sum(attacked[name] for name in names_of(client, honest, attacked))
    return [{"client": client, "honest": honest[client], "attacked": total}]


def _figures(cell: Cell, shares: bool) -> dict[str, float]:
    valuation = cell.value()
    if not shares:
        return valuation.contributions
    return {client: float(share) for client, share in shares_of(valuation).values.items()}


_honest_figures = lru_cache(maxsize=64)(_figures)
"""Every attack on a federation is set against the same valuation."""


def relative_change(honest: np.ndarray, attacked: np.ndarray) -> np.ndarray:
    """Return (attacked − honest) / |honest|: infinite for a change from 0, and 0 where nothing changed."""
    change, size = _rounded(attacked - honest), np.abs(_rounded(honest))
    with np.errstate(divide="ignore"):
        return change / np.where(change == 0, 1, size)


def _rounded(values: np.ndarray) -> np.ndarray:
    """Treat a solver's rounding error as the zero that it stands for."""
    return np.where(np.abs(values) < ROUNDING, 0, values)


def report(rows: pd.DataFrame, study: Study) -> Findings:
    by, variants = ["dataset", *study.vary, "variant"], list(rows.variant.unique())
    relative = relative_change(rows.honest.to_numpy(), rows.attacked.to_numpy())
    scores = rows.assign(change=rows.attacked - rows.honest, relative_change=relative, gained=relative > 0)
    means = finite_mean(scores, by, "relative_change")
    medians = summarise(scores, by, "relative_change", median).merge(means, how="left")

    ends = ["relative_change", "low", "high"]
    drawn = medians.assign(**{name: medians[name].clip(-LIMIT, LIMIT) for name in ends})
    sweep = next((name for name in SWEEPS if len(study.vary.get(name, ())) > 1), None)
    conditions = [name for name in study.vary if name != sweep]

    def draw_sweep(axes: Axes, part: pd.DataFrame) -> None:
        draw_lines(axes, part, str(sweep), "relative_change", variants, bars=True)
        axes.axhline(0, color="black", linewidth=0.6, zorder=1)

    def draw_seeds(axes: Axes, part: pd.DataFrame) -> None:
        for variant, seeds in scores.merge(part[by]).groupby("variant"):
            heights = variants.index(variant) + np.linspace(-0.25, 0.25, len(seeds) + 2)[1:-1]
            changes = seeds.relative_change.clip(-LIMIT, LIMIT)
            axes.plot(changes, heights, ".", color=colour(variant, variants), markersize=3, alpha=0.45)
        draw_intervals(axes, part, "relative_change", variants, zero=True)

    label, figure = "Relative change", "share" if study.options.get("shares") else "contribution"
    figures = draw_panels(
        drawn,
        conditions,
        draw_sweep if sweep else draw_seeds,
        "changes",
        title=f"{study.name}: change in the attacker's {figure} "
        f"(median of {study.seed_count}, 95% interval, cut at ±{LIMIT:g})",
        xlabel=SWEEPS[sweep] if sweep else label,
        ylabel=label if sweep else "",
        share_y=not sweep,
    )
    headline = medians.set_index(by).relative_change
    headline = headline.rename(f"median relative change of the attacker's {figure} (lower is better)")
    summary = summarise_measures(scores, by, ["honest", "change", "gained"])
    return Findings(headline, {"scores": scores, "medians": medians, "summary": summary}, figures)
