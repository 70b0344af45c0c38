"""A vertical federation as clients to value. Every coalition is given the target."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from flce.clients.clients import PooledData
from flce.data.federation import Federation, Samples
from flce.evaluators.fitted.fitter import JoinedColumns
from flce.extensions.vertical.federation import VerticalFederation
from flce.joint.predictor import NotStorable


class VerticalClients(PooledData):
    kind = "vertical"

    def __init__(self, federation: VerticalFederation) -> None:
        super().__init__(federation.joined, federation.names)
        self._federation = federation

    def on(self, table: Federation) -> Self:
        return type(self)(replace(self._federation, joined=table))

    @property
    def data(self) -> VerticalFederation:
        return self._federation

    def without(self, names: Sequence[str]) -> Self:
        if self._federation.target_holder in names:
            raise NotStorable("The applicant holds the target, so the others have nothing to learn from.")
        return type(self)(self._federation.without(names))

    def describe(self) -> dict[str, Any]:
        federation, counts = self._federation, Counter(self._federation.owners)
        return {
            "name": federation.name,
            "digest": federation.digest,
            "task": federation.task,
            "rows": dict(federation.people),
            "columns": {name: counts[name] for name in self.names},
            "target_holder": federation.target_holder,
        }

    def profiles(self) -> None:
        """All clients have the same rows and labels."""

    def coalition_data(self, tests: Sequence[Samples]) -> JoinedColumns:
        (test,), by_client = tests, self._federation.by_client
        return JoinedColumns(by_client(self._federation.rows), by_client(test))
