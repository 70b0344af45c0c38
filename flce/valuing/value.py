"""From a subject and settings to its valuation: every seed, as planned or as given, with its warnings."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from flce.clients.clients import RowClients
from flce.core.progress import Progress, each_message_once, leaving_out, quietly
from flce.core.shares import pot_shares
from flce.core.valuation import Valuation
from flce.estimators.sampling.intervals import ONE_SAMPLE
from flce.settings import Settings
from flce.sources.portions import with_half_rows
from flce.sources.source import Source
from flce.training.execution import Execution
from flce.valuing.plan import make_plan
from flce.valuing.precision import value_to_precision
from flce.valuing.repeats import Repeats
from flce.valuing.shards import explain_shards
from flce.valuing.uncertainty.intervals import warn_of_missing_details

log = logging.getLogger("flce")


@each_message_once()
def value_repeats(
    subject: object, given: Settings, progress: Progress, also: Callable[[Source], None] | None = None
) -> Valuation:
    """`also` is run on each seed's source, alongside its valuation."""
    plan = make_plan(subject, given, progress)
    settings = plan.settings if plan else given
    repeats = Repeats(subject, settings, progress, keep=settings.repeats == 1)
    done = defaultdict[int | None, list[Valuation]](list)
    source = repeats.first.source
    halves = {name: with_half_rows(source, name) for name in source.names if settings.half_rows}

    def value(count: int, budget: int | None) -> Valuation:
        runs, options = done[budget], settings.method_options
        with leaving_out(*[ONE_SAMPLE] * (count > 1)):  # Each seed is another sample.
            runs += repeats.run(
                range(len(runs), count), settings.method, budget, options, settings.seed, also
            )
        return repeats.conclude(runs)

    valuation = value_to_precision(value, plan) if plan else value(settings.repeats, settings.budget)
    for name in sorted(given.model_fields_set - valuation.settings.keys() - Execution.model_fields.keys()):
        log.warning("The setting %s had no effect on this valuation.", name)
    repeats.first.check_training(valuation)
    repeats.first.unload()
    if halves:
        chosen = {name: valuation.settings[name] for name in ("repeats", "budget")}
        same = source.settings.replace(**chosen, precision="off", half_rows=False)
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
