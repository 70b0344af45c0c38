"""Planning a valuation's work: its folds, its first seeds and its coalitions.

The plan goes by counts and never by timings, so that a command gives one result on every machine.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from flce.core.errors import InputError
from flce.core.features import Need, offers
from flce.core.progress import Progress, describe_duration, quietly
from flce.core.valuation import Valuation
from flce.estimators.method import Method
from flce.estimators.sampling.shards import USUAL_PER_SHARD
from flce.estimators.subsets import MOST_EXACT_CLIENTS
from flce.estimators.surrogate.shapley import MOST_SURROGATE_CLIENTS
from flce.settings import Settings
from flce.sources.open import clients_of, kind_of, open_source
from flce.sources.shards import FEWEST_SHARDS
from flce.sources.source import Source
from flce.utilities.choice import needs_test
from flce.valuing.auto import choose_method
from flce.valuing.one_run import count_coalitions
from flce.valuing.runner import named_method

USUAL_POINTS = 2.0
FOLDS, FIRST_REPEATS = 5, 4
"""The usual start. Fewer seeds would say too little about their own spread."""
SMALLER_STARTS = ((FOLDS, 3), (FOLDS, 1), (None, 3), (None, 1))
"""The folds and seeds to fall back on, the best first. A live site deals into only one number of folds."""
SCARCE_ROWS, MOST_DEALT = 200_000, 5 * 10**7
"""With more rows, a tenth of them tests well enough. With more numbers, folds would take too much memory."""
MINUTES_TO_START = 5
"""The first seeds, without which nothing is known, may take this much work on a usual core."""
MINUTES_TO_REFINE = 1
"""Further seeds are added only while all work stays below this."""
USUAL_MOST_REPEATS, MOST_REPEATS = 64, 256
"""Without and with a precision that the user asked for. The latter has no other limit of work."""
ROOM_FOR_EXACT = 16
"""Every coalition is trained only if that leaves room for so many seeds."""
PER_CLIENT = (6, 3, 2)
"""Otherwise so many coalitions are sampled for each client: the first count that can be borne."""
MOST_SAMPLED = 2_048
MOST_POSITIONS = 12
"""If models are solved in closed form, each client is instead tried in so many positions, in each seed."""

log = logging.getLogger("flce")


@dataclass(frozen=True)
class Plan:
    settings: Settings
    """Those of the first pass. Its method is no longer `auto`."""
    most_repeats: int
    most_coalitions: float
    """The limit of work: coalitions times seeds, over all passes."""
    may_raise_budget: bool

    @property
    def points(self) -> float:
        """The precision to reach."""
        return self.settings.precision if isinstance(self.settings.precision, float) else USUAL_POINTS


def first_source(subject: object, settings: Settings, progress: Progress) -> Source:
    """Open a subject under its first seed, with its rows dealt into folds if a plan would have them so."""
    if settings.is_planned and offers(kind_of(subject), Need.TRAINING) and needs_test(settings):
        clients = clients_of(subject)
        reads_rounds = settings.method != "auto" and named_method(settings.method, {}).reads_rounds
        n_given, n_rows = len(clients.folds()), sum(clients.describe()["rows"].values())
        is_scarce = n_rows <= SCARCE_ROWS and clients.n_numbers <= MOST_DEALT
        if clients.can_deal and not reads_rounds and (n_given > 1 or is_scarce):
            with suppress(InputError):  # There may be too few groups. Any other mistake shows again below.
                n_folds = n_given if n_given > 1 else FOLDS
                return open_source(subject, settings.replace(dealt_folds=n_folds), progress)
    return open_source(subject, settings, progress)


def as_valued(settings: Settings, valuation: Valuation) -> Settings:
    """Return the settings with the seeds and the dealt folds that a valuation ended with."""
    ended = {name: valuation.settings.get(name) for name in ("repeats", "dealt_folds")}
    return settings.replace(**{name: value for name, value in ended.items() if value})


def make_plan(subject: object, settings: Settings, progress: Progress) -> Plan | None:
    """Plan all that the settings leave open, and say so. Return None if there is nothing to plan."""
    is_asked = settings.precision is not None
    if not settings.is_planned or not (is_asked or offers(kind_of(subject), Need.TRAINING)):
        return None
    source = first_source(subject, settings, progress)
    plan = Plan(settings, MOST_REPEATS, math.inf, not settings.budget) if is_asked else None
    plan = _plan_training(source, settings) if source.engine else plan
    source.unload()
    return plan


def _plan_training(source: Source, given: Settings) -> Plan:
    learner, is_asked = source.learners[0], given.precision is not None
    a_minute = learner.evaluator.models_a_minute

    def most_models(count: int, minutes: float) -> float:
        return min(minutes * a_minute, count * source.scheduler.most_games(count, learner.scores))

    def is_cheap(n_folds: int | None, repeats: int, _: Settings, count: int) -> bool:
        return (n_folds or source.n_given_folds) * repeats * count <= most_models(count, MINUTES_TO_START)

    starts = [(*start, *method) for start, method in product(_starts(source, given), _methods(source, given))]
    cheap = [start for start in starts if is_cheap(*start)]
    n_folds, repeats, with_method, count = cheap[0] if cheap else starts[-1]
    if not cheap and (usual := _usual_method(source, given))[1] <= most_models(usual[1], math.inf):
        with_method, count = usual  # Every start is costly, and no site's limit forbids the usual method.
    settings = with_method.replace(dealt_folds=n_folds, repeats=repeats)
    folds, is_fixed = n_folds or source.n_given_folds, "repeats" in given.model_fields_set and not is_asked
    most_coalitions = most_models(count, math.inf if is_asked else MINUTES_TO_REFINE) / folds
    most_repeats = repeats if is_fixed else max(repeats, MOST_REPEATS if is_asked else USUAL_MOST_REPEATS)
    plan = Plan(settings, most_repeats, most_coalitions, not given.budget)
    _announce(plan, source, count)
    return plan


def _starts(source: Source, given: Settings) -> Iterator[tuple[int | None, int]]:
    """Yield the counts of dealt folds and of seeds to begin with, the best first."""
    dealt = source.settings.dealt_folds
    for n_folds, repeats in ((FOLDS, FIRST_REPEATS), *SMALLER_STARTS):
        if "repeats" in given.model_fields_set:
            repeats = given.repeats if given.precision is None else max(given.repeats, repeats)
        yield (n_folds if dealt and source.n_given_folds == 1 else dealt), repeats


def _methods(source: Source, given: Settings) -> list[tuple[Settings, int]]:
    """Return the settings of each method to choose from, the best first, with its count of coalitions."""
    n, evaluator = len(source.names), source.learners[0].evaluator
    if given.method == "auto" and not given.budget and not given.method_options and evaluator.is_closed_form:
        budget = 1 + (n + 1) * MOST_POSITIONS
        if 2**n - 1 <= max(evaluator.affordable, 2 * budget):
            return [(given.replace(method="shapley"), 2**n - 1)]
        return [(given.replace(method="structured-shapley", budget=budget), budget)]
    if given.method != "auto" or given.budget or n > MOST_SURROGATE_CLIENTS:
        return [_usual_method(source, given)]
    Method("surrogate-shapley", given.method_options)  # They are checked even if it is not chosen.
    budgets = [min(each * n, max(MOST_SAMPLED, 2 * n)) for each in PER_CLIENT]
    sampled = [(given.replace(method="surrogate-shapley", budget=b), b) for b in budgets if b < 2**n - 1]
    exact = given.replace(method="shapley", method_options={}), 2**n - 1
    room = MINUTES_TO_REFINE * evaluator.models_a_minute / source.n_folds / ROOM_FOR_EXACT
    return [exact, *sampled] if n <= MOST_EXACT_CLIENTS and 2**n - 1 <= max(room, 2 * budgets[0]) else sampled


def _usual_method(source: Source, given: Settings) -> tuple[Settings, int]:
    """Return the method as it is without a plan, and about how many coalitions it trains."""
    if given.method == "auto":
        with quietly():
            method, budget = choose_method(source, given.budget, given.method_options)
        given = given.replace(method=method.name, method_options=method.options, budget=budget)
    method = named_method(given.method, given.method_options)
    if method.traits.cuts_shards:
        return given, given.budget or FEWEST_SHARDS * USUAL_PER_SHARD[1]
    return given, count_coalitions(method, len(source.names), given.budget or source.default_budget())


def _announce(plan: Plan, source: Source, count: int) -> None:
    settings, folds = plan.settings, plan.settings.dealt_folds or source.n_given_folds
    n_models = count * folds * settings.repeats
    seconds = source.learners[0].evaluator.seconds(n_models)
    tested = f", on {folds} folds" + (" that are dealt afresh" if settings.dealt_folds else "")
    most = min(plan.most_repeats, plan.most_coalitions / count)
    log.info(
        "Plan: %s with %s coalitions%s, for %s: %s models%s.%s",
        named_method(settings.method, {}).name,
        f"{count:,}",
        tested if folds > 1 else "",
        "one seed" if settings.repeats == 1 else f"each of {settings.repeats} seeds",
        f"{n_models:,}",
        "" if seconds is None else f", about {describe_duration(seconds)} unless cached",
        f" If the shares need it, up to {math.floor(most) * count * folds:,} models follow in all."
        if most >= settings.repeats + 1
        else "",
    )
