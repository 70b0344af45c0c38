"""The method `auto`. It chooses by counts, never by timings, so a command gives one result everywhere."""

import logging
from collections.abc import Mapping
from typing import Any

from flce.core.progress import describe_duration
from flce.estimators.method import Method
from flce.estimators.subsets import MOST_EXACT_CLIENTS
from flce.estimators.surrogate.posterior import MOST_ANCHORS
from flce.estimators.surrogate.shapley import MOST_SURROGATE_CLIENTS
from flce.sources.source import Source

MOST_PER_CLIENT = 4
"""With very many clients, the surrogate stops at so many coalitions for each."""
log = logging.getLogger("flce")


def choose_method(
    source: Source, budget: int | None, options: Mapping[str, Any]
) -> tuple[Method, int | None]:
    """Return the method that suits a source, and its budget. Say what was chosen."""
    if not source.has_game:
        log.info("Method: levelled-blend, from the %d recorded rounds.", source.history().n_rounds)
        return Method("levelled-blend", options), budget
    game = source.game()
    n = game.n_clients
    if n <= MOST_EXACT_CLIENTS and 2**n - 1 <= (budget or game.affordable):
        _announce(source, "shapley", 2**n - 1)
        Method("surrogate-shapley", options)  # The options are meant for it, and are checked all the same.
        return Method("shapley", {}), budget
    name = "surrogate-shapley" if n <= MOST_SURROGATE_CLIENTS else "structured-shapley"
    usual, most = source.default_budget(), max(MOST_ANCHORS, MOST_PER_CLIENT * n)
    if name == "surrogate-shapley" and not budget and most < usual and not game.most_batches:
        _announce(source, name, most, is_limit=True)
        return Method(name, options or {"precision": "auto"}), most
    _announce(source, name, budget or usual)
    return Method(name, options), budget


def _announce(source: Source, method: str, count: int, *, is_limit: bool = False) -> None:
    repeats = source.settings.repeats
    seconds = source.game().seconds(count * repeats)
    duration = "" if seconds is None else f", about {describe_duration(seconds)} unless cached"
    times = f" × {repeats} repeats" if repeats > 1 else ""
    limit, ending = ("up to ", " It stops sooner once it is precise.") if is_limit else ("", "")
    log.info("Method: %s, from %s%s coalitions%s%s.%s", method, limit, f"{count:,}", times, duration, ending)
