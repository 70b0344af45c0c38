"""From a subject and settings to its valuation: every seed, as planned or as given, with its warnings."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from flce.core.progress import Progress, each_message_once, leaving_out, quietly
from flce.core.valuation import Valuation
from flce.estimators.sampling.intervals import ONE_SAMPLE
from flce.settings import Settings
from flce.sources.source import Source
from flce.valuing.adviser import Adviser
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
    adviser = Adviser(source, settings)

    def beside(valued: Source) -> None:
        valued.scheduler.alongside([partial(task, valued) for task in (adviser.measure, also) if task])

    def value(count: int, budget: int | None) -> Valuation:
        runs, options = done[budget], settings.method_options
        with leaving_out(*[ONE_SAMPLE] * (count > 1)):  # Each seed is another sample.
            runs += repeats.run(
                range(len(runs), count), settings.method, budget, options, settings.seed, beside
            )
        return repeats.conclude(runs)

    valuation = value_to_precision(value, plan) if plan else value(settings.repeats, settings.budget)
    for name in given.unused(valuation.settings):
        log.warning("The setting %s had no effect on this valuation.", name)
    repeats.first.check_training(valuation)
    repeats.first.unload()
    valuation = adviser.advise(valuation)
    if settings.applicant:
        chosen = {name: valuation.settings[name] for name in ("repeats", "budget")}
        plain = {"applicant": None, "advice": False, "more_data": False, "precision": "off"}
        with quietly():
            before = value_repeats(
                subject, source.settings.replace(**chosen, **plain, absent=settings.applicant), progress
            )
        valuation = source.scheduler.with_costs(
            replace(valuation, applicant=adviser.admission(before, valuation))
        )
    explain_shards(valuation, source.n_folds)
    warn_of_missing_details(valuation)
    return valuation
