"""Wrong labels, judged by the models that clients train alone.

Concordance is the share of pairs of rows that a model puts in the right order; a guess gets 0.5. Label skew
shifts a model's outputs, which ruins its accuracy but leaves its concordance as it is.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from flce.audit.detectors.detector import HARMFUL, Detector, Flag, count_parameters, suspect
from flce.clients.clients import Clients
from flce.core.features import Need
from flce.scoring.metrics.auc import auc_variance
from flce.sources.source import Source

LEARNABLE_CONCORDANCE = 0.55
"""Wrong labels are looked for only if the best client's model reaches this concordance on the test rows."""

# Wrong regression targets. Flag if concordance < CONCORDANCE_FLOOR + SHARE_OF_BEST · (best − 0.5).
CONCORDANCE_FLOOR = 0.48
SHARE_OF_BEST = 0.1

STANDARD_ERRORS = 1.5
"""Wrong binary labels. Flag if the best model's AUC on the client's rows is this many standard errors below
(0.5 + best) / 2. The bar is above 0.5, since flipping the labels of nearly one class gives an AUC of 0.5."""
NO_RANKING = "Wrong labels were not looked for: there is no ranking of test cases to judge them by."


class Concordances(NamedTuple):
    """Each array has a number per client, which is NaN where it was not measured."""

    alone: np.ndarray
    """The test concordance of a model trained on its data alone."""
    judged: np.ndarray
    """For binary data, the best such model's AUC on this client's own rows."""
    error: np.ndarray
    """The standard error of `judged` − (0.5 + best) / 2."""

    @property
    def best(self) -> float:
        return float(self.alone[np.isfinite(self.alone)].max(initial=0))

    @property
    def is_binary(self) -> bool:
        return bool(np.isfinite(self.judged).any())

    @property
    def is_judged(self) -> np.ndarray:
        measured = np.isfinite(self.judged if self.is_binary else self.alone)
        return np.asarray(measured & (self.best >= LEARNABLE_CONCORDANCE))


def trains_alone(source: Source) -> bool:
    """Say whether a model of one client's rows can judge its labels.

    In a multi-class task it cannot, since an honest client may lack whole classes.
    """
    clients = source.clients
    return clients is not None and clients.has_test and clients.schema.task in ("binary", "regression")


class WrongLabels(Detector[Concordances]):
    name = "labels"
    needs = (Need.TRAINING, Need.OWN_ROWS)
    raises = (HARMFUL,)
    cached_as = Concordances

    def applies(self) -> bool:
        """Otherwise the direction of the updates judges the labels."""
        return trains_alone(self.source) or not self.source.offers(Need.ROUNDS)

    @cached_property
    def _has_extreme_targets(self) -> bool:
        """Whether a few far values set the scale of the target. No model can then learn the others."""
        return cast(Clients, self.source.clients).has_extreme_targets

    @property
    def _judges_by_joint_model(self) -> bool:
        """Sites that hold no test rows are never sent a model of another's rows alone."""
        return self.source.offers(Need.SITES) and not self.source.learners[0].evaluator.scored_on.rows_by_site

    def measure(self) -> Concordances:
        learner, unmeasured = self.source.learners[0], np.full(len(self.clients), np.nan)
        if self._has_extreme_targets or not trains_alone(self.source):
            return Concordances(unmeasured, unmeasured, unmeasured)
        if self.source.offers(Need.ROUNDS):
            count_parameters(self.source.history())  # All the models are held at once.
        models = learner.train_alone()
        if learner.clients.schema.task == "regression":
            return Concordances(models.on_test_rows, unmeasured, unmeasured)
        members = sorted(learner.evaluator.members, key=lambda member: member.name)
        alone = np.where([member.has_one_label for member in members], np.nan, models.on_test_rows)
        judge = None if self._judges_by_joint_model else int(np.nan_to_num(alone).argmax())
        judged, variance = models.on_training_rows(judge).T
        return Concordances(
            alone, judged, np.sqrt(variance + auc_variance(learner.evaluator.scored_on.targets.sums) / 4)
        )

    def judge(self, found: Concordances) -> Iterator[Flag]:
        if found.is_judged.any():
            yield from (self._wrong_classes if found.is_binary else self._wrong_numbers)(found, found.best)

    def _wrong_classes(self, found: Concordances, best: float) -> Iterator[Flag]:
        """A client that merely differs from the best one is not flagged if its own model does well."""
        halfway = (0.5 + best) / 2
        is_low = found.judged + STANDARD_ERRORS * found.error < halfway
        for i in np.flatnonzero(is_low & (found.alone < halfway)):
            judged, alone = found.judged[i], found.alone[i]
            text = (
                f"The best client’s model puts {best:.0%} of pairs of test cases in the right order, but "
                f"{'the joint model ' * self._judges_by_joint_model}only {judged:.0%} of this client’s own. "
                f"Its own model gets {alone:.0%} on the test cases, and guessing 50%. Its labels may be "
                "wrong."
            )
            yield suspect(self.clients[i], HARMFUL, text, judged=judged, alone=alone, best=best)

    def _wrong_numbers(self, found: Concordances, best: float) -> Iterator[Flag]:
        for i in np.flatnonzero(found.alone < CONCORDANCE_FLOOR + SHARE_OF_BEST * (best - 0.5)):
            text = (
                f"A model trained on its data alone puts only {found.alone[i]:.0%} of pairs of test cases "
                f"in the right order. Guessing gets 50%, and the best client {best:.0%}. "
                "Its labels may be wrong."
            )
            yield suspect(self.clients[i], HARMFUL, text, alone=found.alone[i], best=best)

    def note(self, found: Concordances) -> Iterator[str]:
        if trains_alone(self.source) and not self.source.offers(Need.ROUNDS):
            yield "This model has no network’s updates to examine."
        if self._has_extreme_targets:
            yield (
                "Wrong labels were not looked for: a few extreme values of the target drown out the others. "
                "Correct them, or name them with --missing."
            )
        elif found.is_judged.any():
            yield "A model of each client’s data alone was tested for wrong labels."
            if skipped := self.where(~found.is_judged):
                yield f"That test needs some variety of labels, so it left out: {', '.join(skipped)}."
        else:
            yield NO_RANKING

    def examined(self, found: Concordances) -> list[str]:
        """A client that sends updates is cleared only by a look at them."""
        return [] if self.source.offers(Need.ROUNDS) else self.where(found.is_judged)
