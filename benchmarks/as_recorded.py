"""A simulated training, reduced to what a server's recording of it would hold."""

from flce.rounds.history import History, history_of


def as_recorded(trained: History) -> History:
    """Keep the updates, the claimed weights and the test set, and nothing of rows or of local training."""
    return history_of(trained.clients, trained.server, list(trained), trained.scorer)
