"""From a subject and settings to its valuation: every seed, to the precision asked for, with its warnings."""

import logging
from collections import defaultdict
from dataclasses import replace

import numpy as np

from flce.clients.clients import RowClients
from flce.core.progress import Progress, quietly
from flce.core.shares import pot_shares
from flce.core.valuation import Valuation
from flce.settings import Settings
from flce.sources.portions import with_half_rows
from flce.training.execution import Execution
from flce.valuing.repeats import Repeats
from flce.valuing.shards import explain_shards
from flce.valuing.uncertainty.intervals import warn_of_missing_details
from flce.valuing.uncertainty.precision import FIRST_REPEATS, value_to_precision

log = logging.getLogger("flce")


def value_repeats(subject: object, settings: Settings, progress: Progress) -> Valuation:
    # With no cache, a larger budget must not train the earlier coalitions again.
    keep = not settings.cache if settings.precision else settings.repeats == 1
    repeats = Repeats(subject, settings, progress, keep=keep)
    done = defaultdict[int | None, list[Valuation]](list)
    source = repeats.first.source
    halves = {name: with_half_rows(source, name) for name in source.names if settings.half_rows}

    def value(count: int, budget: int | None) -> Valuation:
        runs, options = done[budget], settings.method_options
        runs += repeats.run(range(len(runs), count), settings.method, budget, options, settings.seed)
        return repeats.conclude(runs)

    if settings.precision:
        count = max(settings.repeats, FIRST_REPEATS if source.engine else 1)
        valuation = value_to_precision(value, settings.precision, count, settings.budget)
    else:
        valuation = value(settings.repeats, settings.budget)
    for name in sorted(settings.model_fields_set - valuation.settings.keys() - Execution.model_fields.keys()):
        log.warning("The setting %s had no effect on this valuation.", name)
    repeats.first.check_training(valuation)
    repeats.first.unload()
    if halves:
        chosen = {name: valuation.settings[name] for name in ("repeats", "budget")}
        same = source.settings.replace(**chosen, precision=None, half_rows=False)
        valuation = replace(valuation, half_rows=_value_halves(halves, same, progress))
        valuation = source.scheduler.with_costs(valuation)
    explain_shards(valuation, source.n_folds)
    warn_of_missing_details(valuation)
    return valuation


def _value_halves(
    halves: dict[str, RowClients], settings: Settings, progress: Progress
) -> dict[str, dict[str, float]]:
    """Return what each client would have earned with half of its rows, while the others keep all theirs."""
    found = {}
    for number, (client, subject) in enumerate(halves.items(), 1):
        log.info("Half of the rows of client %d of %d.", number, len(halves))
        with quietly():
            halved = value_repeats(subject, settings, progress)
        own, has_gain = halved.contributions, halved.grand_utility > halved.empty_utility
        shares = dict(zip(own, pot_shares(np.array([*own.values()]), has_gain).tolist(), strict=True))
        found[client] = {"contribution": own[client], "share": shares[client]}
    return found
