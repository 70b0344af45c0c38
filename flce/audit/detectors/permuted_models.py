"""Live clients that return other coalitions' models or misreport scores, found with twins of a model."""

import hashlib
from collections.abc import Iterator

import numpy as np
from scipy.special import stdtrit

from flce.audit.detectors.flag import Flag, Screening, make_flag
from flce.core.digests import digest
from flce.core.paths import cache_dir
from flce.evaluators.cache import Cache
from flce.federated.permuted_models import TwinEvidence, measure_twins
from flce.scoring.test_sets.at_sites import SiteTestSet
from flce.sources.source import Source

VERSION = 2
"""Part of the cache key: raise it whenever a measure changes."""
LEAST_ROUNDS = 3
LEAST_ERASED = 0.01
LEAST_ALIGNMENT = 0.6
"""Flag if in most rounds the share erased and the alignment are both beyond these, with either sign."""
FALSE_ALARMS = 1e-3
"""Also flag if the mean share is above `LEAST_ERASED`, and noise would give it only this often."""
ROUNDING = 2e-3
"""Flag if a score of the twin differs by more than this, or by this share of a score beyond 1."""


def check_twins(source: Source) -> Screening:
    """Examine the clients of a live source. Each trains one more model a round."""
    client_group = source.learners[0].evaluator.client_group
    if (evidence := _gather(source)) is None:
        note = (
            "Stolen models and false scores were not looked for: that takes a model with a hidden layer "
            "whose units can be put in another order."
        )
        return Screening(notes=[note])
    flags = [
        *_stolen(client_group.names, evidence),
        *_false_scores(client_group.names, client_group.job.metrics, evidence),
    ]
    scored = " and score" if np.isfinite(evidence.model_scores).any() else ""
    note = (
        f"Each client was given twins to train{scored}: copies of a model with its hidden units in another "
        "order, which an honest client treats like the model itself."
    )
    if (np.isfinite(evidence.erased).sum(axis=1) < LEAST_ROUNDS).any():
        note += f" Only a client that trains in {LEAST_ROUNDS} rounds after the first can be caught stealing."
    return Screening(flags=flags, notes=[note])


def _gather(source: Source) -> TwinEvidence | None:
    evaluator = source.learners[0].evaluator
    key = hashlib.sha256(digest("twins", VERSION, source.history().digest).encode()).digest()
    cache = Cache(cache_dir()) if source.settings.cache else None
    if cache and (table := cache.get([key]).get(key)) is not None:
        rounds = evaluator.job.training.rounds
        erased, alignment, scores = np.split(
            table.reshape(len(evaluator.members), -1), [rounds, 2 * rounds], 1
        )
        return TwinEvidence(erased, alignment, *np.split(scores, 2, axis=1))
    test_set = evaluator.test_set if isinstance(evaluator.test_set, SiteTestSet) else None
    with evaluator.client_group.limit_threads():
        evidence = measure_twins(evaluator.coordinator, test_set)
    if cache and evidence:
        cache.put({key: np.hstack(evidence).ravel()})
    return evidence


def _stolen(clients: tuple[str, ...], evidence: TwinEvidence) -> Iterator[Flag]:
    """Dropout and a site's own noise make a twin's update differ too, but in no particular direction.

    A thief pulls both towards one model. If it takes the twin for the better one, the share is negative.
    """
    for client, erased, alignment in zip(clients, evidence.erased, evidence.alignment, strict=True):
        if (measured := np.isfinite(erased)).sum() < LEAST_ROUNDS:
            continue
        shares, sizes = erased[measured], np.abs(erased[measured])
        error = shares.std(ddof=1) / np.sqrt(len(shares))
        is_steady = shares.mean() > max(LEAST_ERASED, stdtrit(len(shares) - 1, 1 - FALSE_ALARMS) * error)
        is_aligned = (sizes > LEAST_ERASED) & (np.abs(alignment[measured]) > LEAST_ALIGNMENT)
        if is_steady or is_aligned.mean() > 0.5:
            text = (
                "It was sent a model and a twin that computes the same with its hidden units in another "
                f"order. Its updates moved one {sizes.mean():.0%} of the way to the other, on average over "
                f"{len(shares)} rounds, which training never does. It seems to return another coalition’s "
                "model as its own work."
            )
            yield make_flag(client, "stolen model", text, erased=sizes.mean())


def _false_scores(
    clients: tuple[str, ...], metrics: tuple[str, ...], evidence: TwinEvidence
) -> Iterator[Flag]:
    for client, model, twin in zip(clients, evidence.model_scores, evidence.twin_scores, strict=True):
        gaps = np.nan_to_num(np.abs(model - twin) / np.maximum(1, np.abs(model)))
        if gaps[widest := gaps.argmax()] > ROUNDING:
            text = (
                "It scored a model that it had helped to train, and a twin that gives the same outputs with "
                f"its hidden units in another order. It reported {metrics[widest % len(metrics)]} "
                f"{model[widest]:.4g} for the model and {twin[widest]:.4g} for the twin. Its reports depend "
                "on whose model it takes one for, so every client’s figures may be wrong. Value again with a "
                "--test file at the server."
            )
            yield make_flag(client, "false scores", text, model=model[widest], twin=twin[widest])
