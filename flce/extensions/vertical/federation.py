"""A vertical federation: its clients hold different columns of the same people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from flce.core.digests import digest
from flce.core.tasks import AnyTask
from flce.data.federation import Federation, Samples
from flce.data.schema import Column
from flce.extensions.vertical.user_frame import columns_without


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

    def without(self, names: Sequence[str]) -> "VerticalFederation":
        """Return the first fold without some clients' columns."""
        joined, stays = self.joined, [owner not in names for owner in self.owners]
        assert joined.intake and joined.intake.encoding and joined.originals, (
            "Its tables were the users' own."
        )
        encoding, originals = joined.intake.encoding, joined.originals
        is_kept = np.repeat(stays, [column.width for column, _ in encoding.used])
        used, features = zip(*compress(encoding.used, stays), strict=True)
        columns = (encoding.columns[0], *used)
        narrowed = {"columns": columns, "features": features, "width": int(is_kept.sum())}

        def narrow(rows: Samples) -> Samples:
            return replace(rows, features=np.ascontiguousarray(rows.features[:, is_kept]))

        joined = replace(
            joined,
            clients={name: narrow(rows) for name, rows in joined.clients.items()},
            test=joined.test and narrow(joined.test),
            other_folds=(),
            columns=columns,
            intake=joined.intake.model_copy(update={"encoding": encoding.model_copy(update=narrowed)}),
            originals=replace(
                originals, columns=originals.columns and columns_without(originals.columns, names)
            ),
        )
        people = {name: count for name, count in self.people.items() if name not in names}
        return VerticalFederation(joined, tuple(compress(self.owners, stays)), people, self.target_holder)

    @property
    def summary(self) -> str:
        test = "no test set" if self.joined.test is None else f"{len(self.joined.test):,} test rows"
        sizes = f"{len(self.people)} clients, {len(self.owners):,} columns, {len(self.rows):,} rows"
        return f"{self.name}: {self.task}, {sizes}, {test}"

    def __repr__(self) -> str:
        return f"<Federation {self.summary}>"
