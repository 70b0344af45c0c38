"""What the volatility and FedRandom studies have in common: the reward shares of one training run."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from flce.audit.payouts import shares_of
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.paths import cache_dir
from flce.data import splits
from flce.estimators.reuse.combine import Combine, combine_rounds
from flce.pipelines.studies.cell import Cell, Rows, run_method
from flce.pipelines.studies.statistics import mean
from flce.pipelines.studies.store import CellStore
from flce.training.strategies import STRATEGIES, build_strategy
from flce.valuing.runner import MethodRunner

VERSION = 2
DISTANCES = {"euclidean": 2, "largest": np.inf}
"""The two norms of a difference between shares, by name."""


def run_shares(cell: Cell, run: int, combine: Combine, test_rows: int | None, **changes: Any) -> Rows:
    """Return a row per client for the cell's run number `run`, under changed settings.

    Each run is stored on its own, so whichever cell or study needs it again finds it.
    """
    settings = cell.settings.replace(**changes)
    # Defaults are spelt out, so that equal strategies have equal keys.
    if settings.strategy in STRATEGIES:
        spelt_out = {k: v for k, v in asdict(build_strategy(settings)).items() if k != "seed"}
    else:
        spelt_out = settings.strategy_options
    options = {"run": run, "combine": combine, "test_rows": test_rows}
    single = replace(
        cell, design="shares", settings=settings.replace(strategy_options=spelt_out), options=options
    )
    store = CellStore(cache_dir() / "studies") if settings.cache else None
    rows = store.get(single.key) if store and cell.resume else None
    if rows is None:
        rows = _run(single, run, combine, test_rows)
        if store:
            store.put(single.key, rows)
    return rows


def _run(cell: Cell, run: int, combine: Combine, test_rows: int | None) -> Rows:
    federation, settings = cell.federation(), cell.settings
    if federation.test is not None and test_rows is not None:
        kept = splits.sample(np.arange(len(federation.test)), test_rows, settings.seed)
        federation = replace(federation, test=federation.test.take(kept), client_tests={})
    # Strategies share a run's seed, and the points of the grid do not: their noise is independent.
    data = sorted(samples.digest for samples in federation.clients.values())
    seed = int(digest(data, settings.seed, settings.local_epochs, run)[:8], 16)
    valuation = run_method(MethodRunner(federation, settings.replace(seed=seed)))
    shares = reward_shares(np.array([*valuation.contributions.values()]), valuation.record.by_round, combine)
    sizes = federation.sizes / federation.sizes.sum()
    return [
        {"run": run, "training_seed": seed, "score": valuation.grand_utility, "client": client}
        | {"size_share": float(sizes[i]), "share": None if shares is None else float(shares[i])}
        for i, client in enumerate(valuation.contributions)
    ]


def reward_shares(values: np.ndarray, by_round: np.ndarray | None, combine: Combine) -> np.ndarray | None:
    """Share a reward in proportion to the positive contributions; None if nothing was gained."""
    if by_round is not None:
        try:
            values = combine_rounds(by_round, combine)
        except InputError:
            return None
    shares = np.array([*shares_of({str(i): value for i, value in enumerate(values)}).values.values()], float)
    return shares if shares.any() else None


def share_table(rows: pd.DataFrame, label: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return one federation's shares, with a row per (label, run) that has any, and its size shares."""
    sizes = rows.drop_duplicates("client").set_index("client").size_share
    shares = rows.set_index([label, "run", "client"]).share.astype(float).unstack(sort=False)
    return shares[sizes.index].dropna(), sizes.to_numpy()


def by_dataset(table: pd.DataFrame, datasets: list[str]) -> list[tuple[str, pd.DataFrame]]:
    """Return each data set's rows, even if it has none, and for several data sets `all` together."""
    parts = [(dataset, table[table.dataset == dataset]) for dataset in datasets]
    return [*parts, ("all", table)] if len(parts) > 1 else parts


def score_runs(rows: pd.DataFrame, federation: list[str], label: str) -> pd.DataFrame:
    """Return, by data set and label, the final models' mean score and how many runs had nothing to share."""
    runs = rows.drop_duplicates([*federation, label, "run"]).assign(unpaid=lambda run: run.share.isna())
    groups = runs.groupby(["dataset", label], sort=False)
    return groups.agg(
        runs=("score", "size"), score=("score", "mean"), nothing_gained=("unpaid", "sum")
    ).reset_index()


def distances(difference: np.ndarray) -> dict[str, float]:
    return {name: float(np.linalg.norm(difference, order)) for name, order in DISTANCES.items()}


def ratio_of_means(top: np.ndarray, bottom: np.ndarray) -> tuple[float, float, float]:
    """Return mean(top) / mean(bottom) of paired samples, and its 95% interval by the delta method."""
    if not bottom.any():
        return np.nan, np.nan, np.nan
    ratio = top.mean() / bottom.mean()
    centre, low, high = mean(ratio + (top - ratio * bottom) / bottom.mean())
    return centre, float(np.maximum(low, 0)), high
