"""Live clients that return other coalitions' models or misreport scores.

They are found with permuted models, which `flce.federated.permuted_models` explains and sends. Each client
trains one more model a round for it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from flce.audit.detectors.detector import Detector, Flag, FlagKind, means, suspect
from flce.core.features import Need

STOLEN_MODEL = FlagKind("stolen model", "seems to return other coalitions’ models as its own")
FALSE_SCORES = FlagKind("false scores", "may report false scores")

LEAST_ROUNDS = 3
LEAST_ERASED = 0.01
LEAST_ALIGNMENT = 0.6
"""Flag if in most rounds the share erased and the alignment are both beyond these, with either sign."""
FALSE_ALARMS = 1e-3
"""Also flag if the mean share is above `LEAST_ERASED`, and noise would give it only this often."""
ROUNDING = 2e-3
"""Flag if a score of the permuted model differs by more than this, or by this share of a score beyond 1."""


class Treatment(NamedTuple):
    """How each client treated a model and a permuted copy of it. What was not measured is NaN."""

    rounds: np.ndarray
    """The rounds in which it trained both. It is NaN if the model cannot be permuted."""
    erased: np.ndarray
    """The mean share of the difference between the two that its updates erased."""
    error: np.ndarray
    """The standard error of that mean."""
    size: np.ndarray
    """The mean of those shares without their signs."""
    aligned: np.ndarray
    """The rounds in which its two updates differed mostly along the difference between the models."""
    metric: np.ndarray
    """The position of the metric on which its reports about the two differed most."""
    model_score: np.ndarray
    permuted_score: np.ndarray


class PermutedModels(Detector[Treatment]):
    name = "stolen models and false scores"
    needs = (Need.SITES, Need.TRAINING, Need.ROUNDS)
    raises = (STOLEN_MODEL, FALSE_SCORES)
    cached_as = Treatment

    def measure(self) -> Treatment:
        from flce.federated.permuted_models import send_permuted_models  # It imports torch.

        evaluator, group = self.federated_evaluator, self.federated_evaluator.client_group
        with group.limit_threads():
            answers = send_permuted_models(
                evaluator.coordinator, evaluator.test_set, self.source.scheduler.alongside
            )
        if answers is None:
            return Treatment(*np.full((len(Treatment._fields), len(self.clients)), np.nan))
        erased, alignment, model, permuted = (
            each[[*map(group.names.index, self.clients)]] for each in answers
        )
        rounds = np.isfinite(erased).sum(axis=1)
        mean = means(np.nansum(erased, axis=1), rounds)
        variance = means(np.nansum((erased - mean[:, None]) ** 2, axis=1), rounds - 1)
        clients, widest = np.arange(len(model)), _gaps(model, permuted).argmax(axis=1)
        return Treatment(
            rounds=rounds,
            erased=mean,
            error=np.sqrt(means(variance, rounds)),
            size=means(np.nansum(np.abs(erased), axis=1), rounds),
            aligned=((np.abs(erased) > LEAST_ERASED) & (np.abs(alignment) > LEAST_ALIGNMENT)).sum(axis=1),
            metric=widest % len(evaluator.metrics),
            model_score=model[clients, widest],
            permuted_score=permuted[clients, widest],
        )

    def judge(self, found: Treatment) -> Iterator[Flag]:
        yield from self._stolen(found)
        yield from self._false_scores(found)

    def note(self, found: Treatment) -> Iterator[str]:
        if np.isnan(found.rounds).all():
            yield (
                "Stolen models and false scores were not looked for: that takes a model with a hidden layer "
                "whose units can be put in another order."
            )
            return
        scored = " and score" if np.isfinite(found.model_score).any() else ""
        limit = f" Only a client that trains in {LEAST_ROUNDS} rounds after the first can be caught stealing."
        yield (
            f"Each client was given permuted models to train{scored}: copies of a model with its hidden "
            "units in another order, which an honest client treats like the model itself."
        ) + (limit if (found.rounds < LEAST_ROUNDS).any() else "")

    def _stolen(self, found: Treatment) -> Iterator[Flag]:
        """Dropout and a site's own noise make the two updates differ too, but in no particular direction.

        A thief pulls both towards one model. If it takes the copy for the better one, the share is negative.
        """
        by_chance = stdtrit(found.rounds - 1, 1 - FALSE_ALARMS) * found.error
        is_steady = found.erased > np.fmax(LEAST_ERASED, by_chance)
        is_aligned = found.aligned > found.rounds / 2
        for i in np.flatnonzero((found.rounds >= LEAST_ROUNDS) & (is_steady | is_aligned)):
            text = (
                "It was sent a model and a permuted copy, which computes the same with its hidden units in "
                f"another order. Its updates moved one {found.size[i]:.0%} of the way to the other, on "
                f"average over {found.rounds[i]:,.0f} rounds, which training never does. It seems to return "
                "another coalition’s model as its own work."
            )
            yield suspect(self.clients[i], STOLEN_MODEL, text, erased=found.size[i])

    def _false_scores(self, found: Treatment) -> Iterator[Flag]:
        for i in np.flatnonzero(_gaps(found.model_score, found.permuted_score) > ROUNDING):
            metric = self.federated_evaluator.metrics[int(found.metric[i])]
            model, permuted = found.model_score[i], found.permuted_score[i]
            text = (
                "It scored a model that it had helped to train, and a permuted copy, which gives the same "
                f"outputs with its hidden units in another order. It reported {metric} {model:.4g} for the "
                f"model and {permuted:.4g} for the copy. Its reports depend on whose model it takes one for, "
                "so every client’s figures may be wrong. Value again with a --test file at the server."
            )
            yield suspect(self.clients[i], FALSE_SCORES, text, model=model, permuted=permuted)


def _gaps(model: np.ndarray, permuted: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.abs(model - permuted) / np.maximum(1, np.abs(model)))
