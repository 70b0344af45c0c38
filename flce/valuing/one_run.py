"""One run of one method on a source's game or on its rounds, as a valuation."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from flce.core.clock import clock
from flce.core.errors import InputError
from flce.core.features import Need, require
from flce.core.game import Game, empty_and_grand
from flce.core.options import describe
from flce.core.valuation import Record, Valuation
from flce.estimators.estimate import Estimate
from flce.estimators.method import Method
from flce.estimators.subsets import MOST_EXACT_CLIENTS
from flce.games.mapped import MappedGame
from flce.games.metered import MeteredGame
from flce.sources.source import Source
from flce.valuing.by_site import value_by_site
from flce.valuing.uncertainty.parts import game_response, rounds_response, with_breakdown


def run_once(source: Source, method: Method, budget: int | None, seed: int, *, in_detail: bool) -> Valuation:
    """`seed` drives the method's sampling. `in_detail` adds the parts, and the test rows' noise."""
    trained_before = source.trained_by_history
    valuation = (_on_rounds if method.reads_rounds else _on_game)(source, method, budget, seed, in_detail)
    if seed != source.settings.seed:
        valuation.settings["sampling_seed"] = seed
    trained = valuation.trained + source.trained_by_history - trained_before
    return replace(valuation, trained=min(trained, valuation.evaluations))


def count_coalitions(method: Method, n_clients: int, budget: int | None) -> int:
    """Return about how many a method asks for. One that neither samples nor enumerates needs one a client."""
    if method.samples and budget:
        return int(min(budget, 2**n_clients - 1))
    return int(
        2**n_clients - 1 if method.traits.enumerates and n_clients <= MOST_EXACT_CLIENTS else n_clients + 1
    )


def _on_game(source: Source, method: Method, budget: int | None, seed: int, in_detail: bool) -> Valuation:
    built_before, started = source.building_seconds, clock.now()
    game = source.game()
    if method.samples:
        budget = budget or source.default_budget()
    n = game.n_clients
    planned = min(budget, 2**n - 1) if method.samples and budget else None
    is_adaptive = planned is not None and planned < 2**n - 1 and not method.traits.linear
    source.announce(count_coalitions(method, n, budget), (game.most_batches or 1) if is_adaptive else 1)
    game.begin(planned)
    # Methods see the clients in order of name, so that their draws do not depend on the order given.
    by_name = MappedGame(game, sorted(game.clients))
    metered = MeteredGame(by_name, budget)
    estimate = method(metered, budget=budget, seed=seed)
    seconds, evaluations = clock.now() - started, metered.evaluations
    asked = len(metered.seen()[0])

    # The empty and the grand coalition are always reported, and do not count against the budget.
    metered.budget = None
    empty, grand = metered(empty_and_grand(n))
    coalitions, utilities = metered.seen()
    details = by_name.details(coalitions)
    by_site = value_by_site(method, by_name, coalitions, details, budget, seed)
    trained = details.get("trained", np.zeros(asked, dtype=bool))[:asked]
    cached_seconds = details.get("seconds", np.zeros(asked))[:asked][~trained].sum()
    valuation = Valuation(
        **_shared_fields(source, method, estimate, by_name.clients, budget),
        grand_utility=float(grand),
        empty_utility=float(empty),
        evaluations=evaluations,
        trained=int(trained.sum()),
        seconds=seconds,
        cold_seconds=seconds + built_before + float(cached_seconds),
        by_site={
            site: dict(zip(game.clients, values[by_name.columns].tolist(), strict=True))
            for site, values in by_site.items()
        }
        or None,
        record=Record(
            coalitions[:, by_name.columns],
            {"repeat": np.zeros(len(utilities), int), "utility": utilities, **details},
        ),
    )
    if game.most_batches:
        valuation.settings["most_batches"] = game.most_batches
    if not (in_detail and game.breakdown.n_blocks):
        return valuation
    entries, sizes = by_name.entries(coalitions), coalitions.sum(axis=1)

    def run_again(altered: Game) -> Estimate:
        return method(MeteredGame(altered, budget), budget=budget, seed=seed)

    response = game_response(method, estimate, by_name, coalitions, entries, game.breakdown, run_again)
    gain = entries[sizes == n][0] - entries[sizes == 0][0]
    return with_breakdown(valuation, method, game.breakdown, response[by_name.columns], gain)


def _on_rounds(source: Source, method: Method, budget: int | None, seed: int, in_detail: bool) -> Valuation:
    require(source.kind, "row methods" if method.traits.reads_rows else "round methods")
    utility, started = source.utility, clock.now()
    if not (source.offers(Need.TRAINING) or source.history().metrics):
        raise InputError(source.history().scorer.why_unscored)
    if utility.reads != "test":
        raise InputError(
            f"{method.name} scores rebuilt models on a test set, so it cannot use the utility "
            f"{utility.name}. Use a test metric such as accuracy, or a method such as shapley."
        )
    if source.n_folds > 1:
        raise InputError(
            f"{method.name} values the rounds of one training, and --folds trains several. "
            "Leave out --folds, or use a method such as shapley."
        )
    history = source.history()
    source.announce(1, 1)
    run = partial(method, budget=budget, seed=seed)
    in_detail = in_detail and history.scorer.breakdown.n_blocks > 0
    estimate = run(history, metric=history.metrics.index(utility.name), in_detail=in_detail)
    seconds, reuse = clock.now() - started, estimate.reuse
    assert reuse is not None
    record, order = reuse.record, [history.clients.index(name) for name in source.names]
    by_round = None if record.by_round is None else record.by_round[:, order]
    valuation = Valuation(
        **_shared_fields(source, method, estimate, history.clients, budget, unused={"empty", "checkpoint"}),
        grand_utility=record.curve[utility.name][-1],
        empty_utility=record.curve[utility.name][0],
        evaluations=int(reuse.evaluations),
        trained=0,
        seconds=seconds,
        cold_seconds=seconds,
        record=replace(record, coalitions=record.coalitions[:, order], by_round=by_round),
    )
    if reuse.score_log is None:
        return valuation
    response = rounds_response(method, estimate, history.scorer.breakdown, run)[order]
    gain = reuse.score_log.globals[-1] - reuse.score_log.globals[0]
    return with_breakdown(valuation, method, history.scorer.breakdown, response, gain)


def _shared_fields(
    source: Source,
    method: Method,
    estimate: Estimate,
    order: tuple[str, ...],
    budget: int | None,
    unused: Collection[str] = (),
) -> dict[str, Any]:
    """`order` is that of the clients in the estimate."""
    position = {name: order.index(name) for name in source.names}
    intervals = estimate.intervals
    diagnostics = {**(source.recording.diagnostics if source.recording else {}), **estimate.diagnostics}
    if source.why_utility:
        diagnostics["default_utility"] = source.why_utility
    settings = source.settings.model_dump(mode="json", include=source.applies - {*unused})
    settings |= {"method": method.name, "method_options": method.options, "budget": budget, "repeats": 1}
    settings |= method.origin()
    if "utility" in settings:
        settings |= {"utility": source.utility.name, "utility_options": source.utility.options}
        if callable(source.settings.utility):  # Its name alone could pass for a built-in's.
            settings["utility_source"] = describe(source.settings.utility)
    return {
        "kind": source.kind,
        "method": method.name,
        "contributions": {name: float(estimate.values[i]) for name, i in position.items()},
        "intervals": None
        if intervals is None
        else {name: tuple(intervals[i].tolist()) for name, i in position.items()},
        "utility": source.utility.name,
        "engine": source.engine,
        "diagnostics": {k: v.item() if isinstance(v, np.generic) else v for k, v in diagnostics.items()},
        "settings": settings,
        "data": source.describe(),
        "test_set": source.test_set(),
    }
