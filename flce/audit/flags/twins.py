"""Live clients that return other coalitions' models or misreport scores, found with twins of a model."""

import hashlib
from collections.abc import Iterator
from typing import cast

import numpy as np

from flce.audit.flags.flag import Flag, Screening, make_flag
from flce.core.digests import digest
from flce.core.paths import cache_dir
from flce.evaluators.cache import Cache
from flce.federated.site_judge import SiteJudge
from flce.federated.twins import TwinEvidence, measure_twins
from flce.valuing.sources import Source
from flce.valuing.training_sources import TrainingSource

VERSION = 1
"""Part of the cache key: raise it whenever a measure changes."""
LEAST_ERASED = 0.01
STANDARD_ERRORS = 5.0
"""Flag if the mean share erased is above `LEAST_ERASED`, and this many standard errors above 0."""
NEARLY_ALL_ERASED = 0.5
"""A round's share that no noise in training explains, unless another round's lies as far below 0."""
ROUNDING = 2e-3
"""Flag if a score of the twin differs by more than this, or by this share of a score beyond 1."""


def check_twins(source: Source) -> Screening:
    """Examine the clients of a live source. Each trains one more model a round."""
    training = cast(TrainingSource, source)
    cohort = training.evaluator.cohort
    if (evidence := _gather(training)) is None:
        note = (
            "Stolen models and false scores were not looked for: that takes a model with a hidden layer "
            "whose units can be put in another order."
        )
        return Screening(notes=[note])
    flags = [*_stolen(cohort.names, evidence), *_false_scores(cohort.names, cohort.job.metrics, evidence)]
    scored = " and score" if np.isfinite(evidence.model_scores).any() else ""
    note = (
        f"Each client was given twins to train{scored}: copies of a model with its hidden units in another "
        "order, which an honest client treats like the model itself."
    )
    return Screening(flags=flags, notes=[note])


def _gather(source: TrainingSource) -> TwinEvidence | None:
    evaluator = source.evaluator
    key = hashlib.sha256(digest("twins", VERSION, source.history().digest).encode()).digest()
    cache = Cache(cache_dir()) if source.settings.cache else None
    if cache and (table := cache.get([key]).get(key)) is not None:
        erased, scores = np.split(
            table.reshape(len(evaluator.members), -1), [evaluator.job.training.rounds], 1
        )
        return TwinEvidence(erased, *np.split(scores, 2, axis=1))
    judge = evaluator.judge if isinstance(evaluator.judge, SiteJudge) else None
    with evaluator.cohort.limit_threads():
        evidence = measure_twins(evaluator.coordinator, judge)
    if cache and evidence:
        cache.put({key: np.hstack(evidence).ravel()})
    return evidence


def _stolen(clients: tuple[str, ...], evidence: TwinEvidence) -> Iterator[Flag]:
    """Dropout and a site's own noise make a twin's update differ too, but in no particular direction."""
    for client, by_round in zip(clients, evidence.erased, strict=True):
        if len(shares := by_round[np.isfinite(by_round)]) < 3:
            continue
        mean, error = shares.mean(), shares.std(ddof=1) / np.sqrt(len(shares))
        is_steady = mean > max(LEAST_ERASED, STANDARD_ERRORS * error)
        if is_steady or (shares.max() > NEARLY_ALL_ERASED and shares.min() > -LEAST_ERASED):
            text = (
                "It was sent a model and a twin that computes the same with its hidden units in another "
                f"order. Its updates erased {mean:.0%} of the difference between them, on average over "
                f"{len(shares)} rounds, where training erases none. It seems to return another coalition’s "
                "model as its own work."
            )
            yield make_flag(client, "stolen model", text, erased=mean)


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
                "on whose model it takes one for."
            )
            yield make_flag(client, "false scores", text, model=model[widest], twin=twin[widest])
