"""What a valuation will ask of live clients, and how many coalitions they can afford."""

import logging
import math
from collections.abc import Callable
from typing import NamedTuple

from flce.core.errors import InputError
from flce.core.progress import describe_bytes
from flce.live.server.asking import SiteAsker
from flce.training.settings import Training

AFFORDABLE_BYTES = 2**30
"""What one client may be sent for one seed, over all rounds, before `auto` stops being exact."""
MOST_AFFORDABLE = 2**10
ALL_BYTES = 2**31
"""What a plan of several seeds or folds may send one client in all."""
MODELS_FOR_FLAGS = 3
MOST_LISTED = 20
log = logging.getLogger("flce")


class Workload(NamedTuple):
    """What one coalition's model asks of the sites."""

    sites: SiteAsker
    training: Training
    """Its rounds are the usual number of steps, if the model sets those itself."""
    model_bytes: int
    reply_bytes: int
    models_a_minute: float
    capacity: Callable[[], int]


def affordable_coalitions(load: Workload) -> int:
    """Go by counts, never by timings, so that a command gives one result on every machine."""
    by_bytes = 2 * AFFORDABLE_BYTES / (load.model_bytes * load.training.rounds)  # A client is in half.
    return int(min(by_bytes, load.models_a_minute, MOST_AFFORDABLE))


def bearable_games(load: Workload, n_coalitions: int) -> float:
    """Return for how many seeds and folds so many coalitions stay within every site's limits.

    It errs on the safe side: a sampler may favour a client, and the checks for flags add models.
    """
    training, n_clients = load.training, len(load.sites.members)
    is_exact = n_coalitions >= 2**n_clients - 1
    trained = n_coalitions * (0.5 if is_exact else 0.7) + MODELS_FOR_FLAGS
    games = [ALL_BYTES / (load.model_bytes * training.rounds * trained)]
    for limits in load.sites.federation.connection.limits.values():
        if limits.passes_left is not None:
            games.append(limits.passes_left / (trained * training.rounds * training.local_epochs))
        if limits.max_models is not None:
            games.append(limits.max_models / (trained + n_coalitions + n_clients + MODELS_FOR_FLAGS))
    return max(min(games), 1 if len(games) == 1 else 0)


def announce_costs(load: Workload, n_coalitions: int, n_turns: int, repeats: int, is_under_way: bool) -> int:
    """Say what each client will bear, and refuse now what a client would refuse later.

    `n_turns` counts how often the rounds are run. A valuation that `is_under_way` needs an unknown part of
    the work, so only the clients hold it to their limits. Returns the expected number of exchanges.
    """
    federation, training, model_bytes = load.sites.federation, load.training, load.model_bytes
    # A client is in about half of the coalitions. Flags add the model of each client alone and of all.
    runs = repeats * federation.n_folds
    models_a_member = runs * (math.ceil(n_coalitions / 2) + 1)
    scored_rounds = max(1, training.rounds - 1) if training.checkpoint == "best" else 1
    scored = runs * (n_coalitions * scored_rounds + training.rounds)
    exchanges = n_turns * (training.rounds + bool(federation.test_sites)) + 1
    log.info("Unless cached, this takes about %s more exchanges with the clients.", f"{exchanges:,}")
    for number, (name, held) in enumerate(federation.holdings.items()):
        own = [member for member in load.sites.members if federation.trainees[member.name].site == name]
        models, limits = models_a_member * len(own), federation.connection.limits[name]
        trainings = math.ceil(models * training.rounds * training.client_fraction)
        share = sum(member.n_rows for member in own) / len(own) / held.n_rows
        passes = math.ceil(trainings * training.local_epochs * share)
        if limits.passes_left is not None and passes > limits.passes_left and not is_under_way:
            raise InputError(
                f"This needs about {passes:,} passes over the rows of client {name!r}, which accepts "
                f"{limits.passes_left:,} more. Lower --budget, --repeats or --rounds, or have it join anew, "
                "under a plan and a --max-passes that allow more."
            )
        # One message may hold models to train, every coalition's to score, and those of the curve and flags.
        to_score = runs * (n_coalitions + 1) + len(federation.names) + 1
        at_once = math.ceil((models + to_score * bool(held.n_test_rows)) / n_turns)
        if limits.max_models is not None and at_once > limits.max_models and not is_under_way:
            raise InputError(
                f"This sends client {name!r} up to {at_once:,} models at a time, and it accepts "
                f"{limits.max_models:,}. Lower --budget or --repeats."
            )
        if number < MOST_LISTED:
            received = describe_bytes(model_bytes * (trainings + scored * bool(held.n_test_rows)))
            sent = describe_bytes(load.reply_bytes * trainings)
            log.info(
                "Client %r makes about %s passes over its %s rows, receives %s and sends %s of updates.",
                *(name, f"{passes:,}", f"{held.n_rows:,}", received, sent),
            )
    if (more := len(federation.holdings) - MOST_LISTED) > 0:
        log.info("The other %d clients bear the like.", more)
    return exchanges
