"""What the studies of volatility have in common: the reward shares of one training run."""

import logging
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from flce.audit.payouts import shares_of
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.shares import pot_shares
from flce.data.split.sampling import sample
from flce.estimators.reuse.combine import Combine, combine_rounds
from flce.pipelines.studies.cell import Cell, CellRows, run_method
from flce.pipelines.studies.statistics import mean
from flce.pipelines.studies.store import CellStore
from flce.training.strategies import STRATEGIES, build_strategy
from flce.valuing.runner import MethodRunner

VERSION = 2
DISTANCES = {"euclidean": 2, "largest": np.inf}
"""The two norms of a difference between shares, by name."""
log = logging.getLogger("flce")


def run_shares(
    cell: Cell, run: int, combine: Combine | None, test_rows: int | None, **changes: Any
) -> CellRows:
    """Return a row per client for the cell's run number `run`, under changed settings.

    Without `combine`, the shares are of the method's own contributions, and each has its `test_deviations`.
    Each run is stored on its own, so that whichever cell or study needs it again finds it.
    """
    options: dict[str, Any] = {"run": run, "test_rows": test_rows} | ({"combine": combine} if combine else {})
    settings = cell.settings.replace(**changes)
    # Defaults are spelt out, so that equal strategies have equal keys.
    if settings.strategy in STRATEGIES:
        spelt_out = {k: v for k, v in asdict(build_strategy(settings)).items() if k != "seed"}
    else:
        spelt_out = settings.strategy_options
    settings = settings.replace(strategy_options=spelt_out)
    single = replace(cell, design="shares", settings=settings, options=options)
    store = CellStore() if settings.cache else None
    rows = store.get(single.key) if store and cell.resume else None
    if rows is None:
        rows = _run(single, run, combine, test_rows)
        if store:
            store.put(single.key, rows)
    return rows


def _run(cell: Cell, run: int, combine: Combine | None, test_rows: int | None) -> CellRows:
    valuation = run_method(_open_run(cell, run, test_rows), in_detail=not combine)
    values, sizes = np.array([*valuation.contributions.values()]), cell.federation().sizes
    shares = reward_shares(values, valuation.record.by_round if combine else None, combine or "sum")
    facts = {"run": run, "training_seed": valuation.settings["seed"], "score": valuation.grand_utility}
    rows = [
        facts
        | {"client": client, "size_share": float(sizes[i] / sizes.sum())}
        | {"share": None if shares is None else float(shares[i])}
        for i, client in enumerate(valuation.contributions)
    ]
    if combine:
        return rows
    if (noise := valuation.record.test_noise) is None:  # Other test rows may leave no gain to share.
        log.warning("The test rows' noise is unknown for %s in run %d of (%s).", valuation.method, run, cell)
        return [row | {"test_deviations": None} for row in rows]
    deviations = share_deviations(values, noise.deviations[:-1]).tolist()
    return [row | {"test_deviations": own} for row, own in zip(rows, deviations, strict=True)]


def _open_run(cell: Cell, run: int, test_rows: int | None) -> MethodRunner:
    federation, settings = cell.federation(), cell.settings
    if federation.test is not None and test_rows is not None:
        kept = sample(np.arange(len(federation.test)), test_rows, settings.seed)
        federation = replace(federation, test=federation.test.take(kept), client_tests={})
    # Strategies share a run's seed, and the points of the grid do not: their noise is independent.
    data = sorted(samples.digest for samples in federation.clients.values())
    seed = int(digest(data, settings.seed, settings.local_epochs, run)[:8], 16)
    return MethodRunner(federation, settings.replace(seed=seed))


def share_deviations(values: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Turn the test rows' deviations (clients, blocks) of contributions into those of the reward shares.

    Each block's deviation, scaled up to the size of the whole noise, stands for one other test set. Slopes
    would not do: on a small test set they predict changes of more than the whole reward.
    """
    scale = np.sqrt(deviations.shape[1])
    shares = pot_shares(np.column_stack([values, values[:, None] + scale * deviations]).T).T
    return np.asarray((shares[:, 1:] - shares[:, :1]) / scale)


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


def by_run(table: pd.DataFrame) -> dict[tuple[str, int], np.ndarray]:
    """Return the rows of a `share_table` by (label, run)."""
    return dict(zip(table.index, table.to_numpy(), strict=True))


def by_dataset(table: pd.DataFrame, datasets: list[str]) -> list[tuple[str, pd.DataFrame]]:
    """Return each data set's rows, even if it has none, and for several data sets `all` together."""
    parts = [(dataset, table[table.dataset == dataset]) for dataset in datasets]
    return [*parts, ("all", table)] if len(parts) > 1 else parts


def score_runs(rows: pd.DataFrame, federation: list[str], *labels: str) -> pd.DataFrame:
    """Return, by data set and labels, the final models' mean score and how many runs had nothing to share."""
    runs = rows.drop_duplicates([*federation, *labels, "run"]).assign(unpaid=lambda run: run.share.isna())
    groups = runs.groupby(["dataset", *labels], sort=False)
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
