"""From a subject and settings to its valuation: every seed, to the precision asked for, with its warnings."""

import logging
from collections import defaultdict

from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.settings import Settings
from flce.sources.portions import with_half_rows
from flce.training.execution import Execution
from flce.valuing.half_rows import value_half_rows
from flce.valuing.repeats import Repeats
from flce.valuing.shards import explain_shards
from flce.valuing.uncertainty.intervals import warn_of_missing_details
from flce.valuing.uncertainty.precision import FIRST_REPEATS, value_to_precision


def value_repeats(subject: object, settings: Settings, progress: Progress) -> Valuation:
    # With no cache, a larger budget must not train the earlier coalitions again.
    keep = not settings.cache if settings.precision else settings.repeats == 1
    repeats, done = (
        Repeats(subject, settings, progress, keep=keep),
        defaultdict[int | None, list[Valuation]](list),
    )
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
        logging.getLogger("flce").warning("The setting %s had no effect on this valuation.", name)
    repeats.first.check_training(valuation)
    repeats.first.unload()
    if halves:
        chosen = {name: valuation.settings[name] for name in ("repeats", "budget")}
        same = source.settings.replace(**chosen, precision=None, half_rows=False)
        valuation = value_half_rows(valuation, halves, lambda half: value_repeats(half, same, progress))
        valuation = source.scheduler.with_costs(valuation)
    explain_shards(valuation)
    warn_of_missing_details(valuation)
    return valuation
