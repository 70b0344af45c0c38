"""The main job, from Python."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from flce.core.errors import InputError
from flce.core.game import FunctionGame, Game
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.data.federation import Federation
from flce.rounds.history import History
from flce.settings import Settings
from flce.valuing.value import value_repeats

if TYPE_CHECKING:
    from flce.clients.clients import Clients
    from flce.extensions.vertical.federation import VerticalFederation
    from flce.live.server.federation import LiveFederation

CoalitionFunction = Callable[[frozenset[Any]], float]


def estimate(
    source: "Federation | VerticalFederation | LiveFederation | Clients | Game | History | CoalitionFunction",
    *,
    clients: Iterable[Any] | None = None,
    **settings: Any,
) -> Valuation:
    """Return each client's contribution.

    `source` is a federation, pooled or live, sites' summaries, a recording, a game, or a function from a
    frozenset of the names in `clients` to that coalition's utility. The settings are the options of
    `flce estimate` for training, the game, the method and execution, with underscores for dashes.
    """
    return value_repeats(as_subject(source, clients), Settings.parse(settings), Progress())


def as_subject(source: Any, clients: Iterable[Any] | None) -> "Federation | Game | History":
    """Turn a function of coalitions into a game. Any other source stays as it is."""
    is_function = callable(source) and not isinstance(source, Game)
    if is_function != (clients is not None):
        raise InputError("Give `clients`, the list of their names, if and only if the source is a function.")
    return source if clients is None else FunctionGame(clients, source)
