"""The main job, from Python."""

import logging
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from flce.cluster.concurrency import spread
from flce.core.errors import InputError
from flce.core.game import FunctionGame, Game
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.data.federation import Federation
from flce.training.execution import Execution
from flce.valuing.repeats import average
from flce.valuing.runner import MethodRunner
from flce.valuing.settings import Settings

if TYPE_CHECKING:
    from flce.training.history import History


def estimate(
    source: "Federation | Game | History | Callable[[frozenset[Any]], float]",
    *,
    clients: Iterable[Any] | None = None,
    **settings: Any,
) -> Valuation:
    """Return each client's contribution.

    `source` is a federation, a recording, a game, or a function from a frozenset of the names in `clients`
    to that coalition's utility. The settings are the flags of `flce estimate` for training, the game, the
    method and execution, with underscores for dashes.
    """
    is_function = callable(source) and not isinstance(source, Game)
    if is_function != (clients is not None):
        raise InputError("Give `clients`, the list of their names, if and only if the source is a function.")
    subject: Any = source if clients is None else FunctionGame(clients, source)  # type: ignore[arg-type]
    return run(subject, Settings.parse(settings), Progress())


def run(source: "Federation | Game | History", settings: Settings, progress: Progress) -> Valuation:
    """Value a source once for each repeat. The data stays as it is, and the seed counts up."""

    first = MethodRunner(source, settings.for_repeat(0), progress)

    def value(repeat: int) -> Valuation:
        runner = MethodRunner(source, settings.for_repeat(repeat), progress) if repeat else first
        valuation = runner.value(settings.method, budget=settings.budget, options=settings.method_options)
        return runner.with_curve(valuation)

    # Only training is sent to a cluster: a user's own game is not made for several threads.
    scheduler = settings.scheduler if isinstance(source, Federation) else None
    runs = dict(spread(value, range(settings.repeats), scheduler))
    for name in sorted(settings.model_fields_set - runs[0].settings.keys() - Execution.model_fields.keys()):
        logging.getLogger("flce").warning("The setting %s had no effect on this valuation.", name)
    valuation = average([runs[repeat] for repeat in sorted(runs)])
    first.check_training(valuation)
    return valuation
