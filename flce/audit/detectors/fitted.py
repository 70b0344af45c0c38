"""Measuring clients for wrong labels when models are fitted in one piece, and so there are no updates."""

import hashlib

import numpy as np
from scipy.stats import kendalltau
from sklearn.metrics import roc_auc_score

from flce.core.digests import digest
from flce.core.paths import cache_dir
from flce.data.federation import Samples
from flce.evaluators.cache import Cache
from flce.evaluators.fitted.fitter import StackedRows, fit_coalitions
from flce.federated.pooled_group import MOST_ORDERED_ROWS
from flce.scoring.metrics.auc import auc_variance
from flce.sources.source import Source

VERSION = 1
"""Part of the cache key: raise it whenever a measure changes."""


def measure_solo_models(source: Source) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the clients, and the three rows of `measure_orders` for them.

    They are NaN in a multi-class task, where an honest client's model may lack whole classes.
    """
    evaluator = source.learners[0].evaluator
    parts, n = evaluator.parts, len(source.names)
    if source.clients.schema.task == "multiclass":
        return parts.names, np.full((3, n), np.nan)
    key = hashlib.sha256(
        digest("solo models", VERSION, evaluator.fingerprint, parts.digest).encode()
    ).digest()
    cache = Cache(cache_dir()) if source.settings.cache else None
    if cache is None or (table := cache.get([key]).get(key)) is None:
        table = _measure(source)
        if cache:
            cache.put({key: table.ravel()})
    return parts.names, table.reshape(3, n)


def _measure(source: Source) -> np.ndarray:
    parts, is_binary = source.learners[0].evaluator.parts, source.clients.schema.task == "binary"
    assert isinstance(parts, StackedRows)
    targets, singletons = (
        np.concatenate([rows.targets for rows in parts.tests]),
        np.eye(len(parts.names), dtype=bool),
    )
    alone, judged, error = table = np.full((3, len(singletons)), np.nan)
    for clients, fitted in source.learners[0].evaluator.spread(
        parts, source.learners[0].evaluator.fitter, singletons
    ):
        alone[clients] = [_concordance(outputs[:, 0], targets, is_binary) for outputs in fitted.outputs]
    if not is_binary:
        return table
    alone[[not np.ptp(rows.targets) for rows in parts.members.values()]] = np.nan
    samples = [_sample(rows) for rows in parts.members.values()]
    best = singletons[[np.nan_to_num(alone).argmax()]]
    (outputs,) = fit_coalitions(
        StackedRows(parts.members, samples), source.learners[0].evaluator.fitter, best
    ).outputs
    by_client = np.split(outputs[:, 0], np.cumsum([len(rows) for rows in samples])[:-1])
    for client, (own, rows) in enumerate(zip(by_client, samples, strict=True)):
        if np.ptp(rows.targets):
            judged[client] = _concordance(own, rows.targets, is_binary)
            error[client] = np.sqrt(
                auc_variance(np.bincount(rows.targets)) + auc_variance(np.bincount(targets)) / 4
            )
    return table


def _sample(rows: Samples) -> Samples:
    return rows.take(np.random.default_rng(0).permutation(len(rows))[:MOST_ORDERED_ROWS])


def _concordance(outputs: np.ndarray, targets: np.ndarray, is_binary: bool) -> float:
    return float(
        roc_auc_score(targets, outputs) if is_binary else (1 + kendalltau(outputs, targets).statistic) / 2
    )
