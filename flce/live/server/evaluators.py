"""The evaluators of live clients. They are the pooled ones, with the costs of reaching the sites."""

from functools import cached_property

from flce.core.digests import digest
from flce.core.options import describe
from flce.evaluators.federated import AFFORDABLE_WORK, FederatedEvaluator
from flce.evaluators.stepwise.evaluator import StepEvaluator
from flce.live.server.client_group import LiveGroup, LiveSteps
from flce.live.server.costs import Workload, affordable_coalitions
from flce.live.server.federation import LiveFederation
from flce.live.server.questions import bytes_of
from flce.models.catalogue import is_built_in
from flce.scoring.test_sets.test_set import TestSet
from flce.training.settings import Training

SLOWER_THAN_BUILT_IN = 30
"""About how much longer a model takes that the compiled engine cannot train."""


class LiveEvaluator(FederatedEvaluator):
    def __init__(self, federation: LiveFederation, group: LiveGroup, test_set: TestSet | None) -> None:
        super().__init__(group, test_set)
        self._federation = federation
        training, n_bytes = group.job.training, 4 * group.payload.size
        work = group.sizes.sum() / 2 * training.rounds * training.local_epochs * group.job.n_trainable
        a_minute = AFFORDABLE_WORK / work / (1 if is_built_in(training) else SLOWER_THAN_BUILT_IN)
        self.workload = Workload(group.sites, training, n_bytes, n_bytes, a_minute, group.capacity)
        self.affordable = max(affordable_coalitions(self.workload), 4 * len(group.members))

    @cached_property
    def fingerprint(self) -> str:
        """It differs from that of the same rows pooled."""
        model = describe(self.job.training.model)
        copies = {held.models[model] for held in self._federation.holdings.values() if model in held.models}
        return digest("live", self.job.fingerprint(self.test_set and self.test_set.digest), [*copies])

    def seconds(self, n_coalitions: int) -> None:
        """Timing a round would cost an exchange."""


class LiveStepEvaluator(StepEvaluator):
    def __init__(self, group: LiveSteps, test_set: TestSet, training: Training) -> None:
        super().__init__(group, test_set, training)
        model, cost = group.model, group.model.cost(group.sizes)
        reply_bytes = bytes_of(model.shapes(1))
        self.capacity = min(self.capacity, group.sites.capacity(max(4 * cost.model_bytes, reply_bytes)))
        paced = Training(rounds=cost.steps, local_epochs=training.local_epochs if model.paced_by else 1)
        self.workload = Workload(
            group.sites, paced, cost.model_bytes, reply_bytes, self.models_a_minute, lambda: self.capacity
        )
        self.affordable = max(affordable_coalitions(self.workload), 4 * len(group.members))
