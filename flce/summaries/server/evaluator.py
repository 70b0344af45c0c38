"""From coalitions of summaries to their linear models' scores."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from flce.core.clock import clock
from flce.core.digests import digest
from flce.core.member import Member
from flce.evaluators.evaluator import Advance, Chunk, Evaluator
from flce.summaries.server.clients import SummaryClients
from flce.summaries.server.ridge import FoldSums
from flce.summaries.server.sums import NOISE_DRAWS
from flce.summaries.server.test_set import SummedTestSet

NUMBERS_AT_ONCE = 2**20
SECONDS_A_MODEL, SECONDS_A_SUM = 3e-5, 1e-8
"""What a usual core takes to keep a model's scores, and for each sum that it fits and scores the model by."""


class SummedEvaluator(Evaluator):
    test_set: SummedTestSet
    is_closed_form = True
    divergence_remedy = "Raise --model-option penalty, or look for extreme sums in their files."

    def __init__(self, clients: SummaryClients, penalty: float) -> None:
        self.test_set, self._penalty, joint = SummedTestSet(clients), penalty, clients.joint
        self.metrics, training = self.test_set.metrics, self.test_set.sums.training
        self.members = [
            Member(name, max(1, round(rows)), summary.digest)
            for (name, summary), rows in zip(joint.summaries.items(), training[:, 0, 0].tolist(), strict=True)
        ]
        self._n_sums, n_fits = training[0].size, 1 + NOISE_DRAWS * bool(joint.epsilons)
        fitting = n_fits * self._n_sums * SECONDS_A_SUM * (1 + len(training) / 100)
        self.models_a_minute = 60 / (SECONDS_A_MODEL + fitting)
        self.affordable = max(2**8, int(self.models_a_minute / 600))

    @property
    def fingerprint(self) -> str:
        return digest("summaries", self.test_set.digest, self._penalty)

    def evaluate(self, coalitions: np.ndarray, advance: Advance) -> Iterator[Chunk]:
        step = max(1, NUMBERS_AT_ONCE // max(self._n_sums, len(self.members)))
        for rows in np.split(np.arange(len(coalitions)), range(step, len(coalitions), step)):
            started = clock.now()
            fit = partial(FoldSums.coefficients, coalitions=coalitions[rows], penalty=self._penalty)
            chunk = Chunk(rows, self.test_set.entries(fit), clock.now() - started)
            advance(rows, 1.0)
            yield chunk
