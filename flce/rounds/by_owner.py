"""One training's rounds, with the names of each owner as one client."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from flce.core.owners import Owners
from flce.data.federation import Samples, join_rows
from flce.rounds.history import History, Round


def by_owner(history: History, owners: Owners) -> History:
    """An owner sends the weighted mean of its names' updates, with the sum of their weights.

    A server that averages would have made the same models from those.
    """
    clients = tuple(sorted(owners.names))
    holds = owners.matrix(clients, history.clients)

    def read() -> Iterator[Round]:
        for round_ in history:
            weights = holds @ round_.weights
            updates = round_.updates.new_zeros(len(weights), len(round_.start))
            for client in np.flatnonzero(round_.present):
                owner = holds[:, client].argmax()
                updates[owner] += float(round_.weights[client] / weights[owner]) * round_.updates[client]
            yield replace(round_, updates=updates, weights=weights)

    def client_rows() -> list[Samples]:
        assert history.client_rows is not None
        rows = history.client_rows()
        return [join_rows(rows[client] for client in np.flatnonzero(own).tolist()) for own in holds]

    return history.with_changes(
        clients=clients,
        read=read,
        retrain=lambda coalitions: history.retrain(coalitions @ holds),
        client_rows=history.client_rows and client_rows,
    )
