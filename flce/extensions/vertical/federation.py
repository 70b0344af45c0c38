"""A vertical federation: its clients hold different columns of the same people."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from flce.core.digests import digest
from flce.core.tasks import AnyTask
from flce.data.federation import Federation, Samples
from flce.data.schema import Column


@dataclass(frozen=True, eq=False)
class VerticalFederation:
    """One table of all clients' columns, and who holds which."""

    joined: Federation
    """Its only client holds every column. It has the test set, and any other folds."""
    owners: tuple[str, ...]
    """The client that holds each column which became features, in the order of the features."""
    people: Mapping[str, int]
    """For each client, how many of the people with a target it holds."""
    target_holder: str

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.people)

    @property
    def name(self) -> str:
        return self.joined.name

    @property
    def task(self) -> AnyTask:
        return self.joined.task

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.joined.columns

    @property
    def defaults(self) -> Mapping[str, Any]:
        return self.joined.defaults

    @property
    def rows(self) -> Samples:
        """The training rows, with all clients' features."""
        (rows,) = self.joined.clients.values()
        return rows

    @cached_property
    def digest(self) -> str:
        """A fingerprint of all the data, whatever the order of the clients."""
        return digest("vertical", self.joined.digest, self.owners, self.target_holder, dict(self.people))

    def by_client(self, rows: Samples) -> dict[str, Samples]:
        """Give each client its own features of the training or test rows. All share the targets."""
        widths = [column.width for column in self.columns if column.width]
        holders = np.repeat(np.array(self.owners, dtype=object), widths)
        return {
            name: replace(rows, features=np.ascontiguousarray(rows.features[:, holders == name]))
            for name in self.names
        }

    @property
    def summary(self) -> str:
        test = "no test set" if self.joined.test is None else f"{len(self.joined.test):,} test rows"
        sizes = f"{len(self.people)} clients, {len(self.owners):,} columns, {len(self.rows):,} rows"
        return f"{self.name}: {self.task}, {sizes}, {test}"

    def __repr__(self) -> str:
        return f"<Federation {self.summary}>"
