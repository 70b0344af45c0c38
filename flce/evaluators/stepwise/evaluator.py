"""The evaluator that fits a chunk of coalitions' stepwise models at once."""

import math
import time
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.options import resolve_options
from flce.data.schema import Schema
from flce.evaluators.evaluator import Advance, Chunk, Evaluator
from flce.evaluators.stepwise.group import StepGroup
from flce.models.stepwise.catalogue import build_step_model
from flce.models.stepwise.model import MalformedPart, Pace, StepModel
from flce.scoring.concordance import concordance
from flce.scoring.test_sets.at_sites import SiteTestSet
from flce.scoring.test_sets.test_set import TestSet
from flce.training.settings import Training
from flce.training.threads import torch_threads

NUMBERS_AT_ONCE = 2**25


def pace_of(training: Training) -> Pace:
    return Pace(training.seed, training.rounds, training.local_epochs)


def make_step_model(schema: Schema, training: Training) -> StepModel:
    return build_step_model(str(training.model), training.model_options, schema, pace_of(training))


class StepEvaluator(Evaluator):
    test_set: TestSet

    def __init__(self, group: StepGroup, test_set: TestSet, training: Training) -> None:
        self.group, self.test_set, self._training = group, test_set, training
        self.members, self.metrics = group.members, test_set.metrics
        self.models_a_minute = 60 / group.model.cost(group.sizes).seconds
        self.affordable = int(np.clip(self.models_a_minute, 2**8, 2**16))
        n_rows = max(group.sizes.max(), test_set.targets.n_rows)
        self.capacity = max(1, NUMBERS_AT_ONCE // group.model.numbers_a_model(n_rows))

    @cached_property
    def fingerprint(self) -> str:
        model, test_set, schema = self.group.model, self.test_set, self.test_set.schema
        options = resolve_options(model.name, type(model), self._training.model_options)
        fitting = model.name, model.library, options, [getattr(model.pace, name) for name in model.paced_by]
        targets = schema.task, schema.n_outputs, schema.target_mean, schema.target_scale
        scoring = test_set.digest, test_set.extra and test_set.extra.fingerprint
        return digest(type(self.group).__name__, fitting, targets, scoring)

    def evaluate(self, coalitions: np.ndarray, advance: Advance) -> Iterator[Chunk]:
        for rows in np.array_split(np.arange(len(coalitions)), math.ceil(len(coalitions) / self.capacity)):
            started = time.perf_counter()
            scores = self.entries(self.fit(coalitions[rows]))
            advance(rows, 1.0)
            yield Chunk(rows, scores, time.perf_counter() - started)

    def fit(self, coalitions: np.ndarray) -> np.ndarray:
        try:
            return self.group.model.fit(self.group, coalitions)
        except MalformedPart as error:
            position, problem = error.args
            raise InputError(
                f"Client {self.members[position].name!r} sent a malformed reply: {problem}."
            ) from None

    def entries(self, models: np.ndarray) -> np.ndarray:
        with torch_threads(1):
            if isinstance(self.test_set, SiteTestSet):
                return self.test_set.entries_from(
                    self.group.reports(models, self.test_set.form(in_detail=True))
                )
            return self.test_set.score(torch.from_numpy(self._outputs(models)))

    def concordance(self, models: np.ndarray) -> np.ndarray:
        """Return the share of pairs of test rows that each model puts in the right order."""
        test_set = self.test_set
        if not isinstance(test_set, SiteTestSet):
            return concordance(self._outputs(models), test_set.rows[0].targets, test_set.schema)
        if test_set.schema.task == "regression":
            return test_set.concordance_from(self.group.order_test_rows(models))
        return self.entries(models)[:, 0, self.metrics.index("auc")]

    def _outputs(self, models: np.ndarray) -> np.ndarray:
        return self.group.model.predict(models, self.test_set.rows[0].features)
