"""Runs methods on one source, and turns what they return into valuations."""

import gc
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from flce.core.errors import InputError
from flce.core.game import Game
from flce.core.options import describe
from flce.core.progress import Progress, describe_duration
from flce.core.shard_ownership import ShardOwnership
from flce.core.valuation import Record, Valuation
from flce.estimators.estimate import Estimate
from flce.estimators.method import Method
from flce.estimators.sampling.shards import USUAL_PER_SHARD
from flce.estimators.subsets import MOST_EXACT_CLIENTS
from flce.estimators.surrogate.posterior import MOST_ANCHORS
from flce.estimators.surrogate.shapley import MOST_SURROGATE_CLIENTS
from flce.games.metered import MeteredGame
from flce.games.sorted import SortedGame
from flce.sources.settings import Settings
from flce.training.execution import Execution
from flce.valuing.by_site import value_by_site
from flce.valuing.failed_training import warn_of_failed_training
from flce.valuing.half_rows import value_half_rows
from flce.valuing.owned_source import open_by_owner
from flce.valuing.shards import add_up_shards, explain_shards, shard_epochs
from flce.valuing.uncertainty.intervals import conclude, warn_of_missing_details
from flce.valuing.uncertainty.parts import (
    FROM_OLD_CACHE,
    READS_UPDATES,
    UNDEFINED_METRIC,
    game_response,
    rounds_response,
    with_breakdown,
)
from flce.valuing.uncertainty.precision import FIRST_REPEATS, value_to_precision

MOST_PER_CLIENT = 4
"""With very many clients, `auto` stops at so many coalitions for each."""
log = logging.getLogger("flce")


class MethodRunner:
    """Methods that run on one runner share its game: no coalition is trained twice, even with no cache."""

    def __init__(
        self, subject: object, settings: Settings, progress: Progress | None = None, *, is_cut: bool = False
    ) -> None:
        """The subject is a federation, a recording or a game. If it `is_cut`, its clients are shards."""
        self._progress, self._is_cut = progress or Progress(), is_cut
        self._cuts: dict[tuple[int | None, bool], tuple[MethodRunner, ShardOwnership]] = {}
        self.source = open_by_owner(subject, settings, self._progress)
        self.settings = self.source.settings
        self._game: Game | None = None
        self._building_seconds = 0.0

    @property
    def game(self) -> Game:
        """The game, in the source's order of clients."""
        # Not a cached_property, whose lock all instances share: a live game waits for the other repeats.
        if self._game is None:
            started = self._clock()
            self._game = self.source.game()
            self._building_seconds = self._clock() - started
        return self._game

    def value(
        self,
        method: str | Callable[..., Any],
        *,
        budget: int | None = None,
        options: Mapping[str, Any] | None = None,
        seed: int | None = None,
        in_detail: bool = False,
    ) -> Valuation:
        """Run a method. `seed` drives its sampling alone, and is by default the training's.

        `in_detail` adds the contributions' parts, and the test rows' noise for `with_uncertainty`.
        """
        started, trained_before = self._clock(), self.source.trained_by_history
        chosen = self._choose(budget) if method == "auto" else method
        choosing_seconds = self._clock() - started
        if (
            method == "auto"
            and chosen == "surrogate-shapley"
            and budget is None
            and (most := self._most_coalitions())
        ):
            budget, options = most, options or {"precision": "auto"}
        if method == "auto" and chosen == "shapley" and options:
            # The options are meant for the surrogate. Check them, though the exact value needs none.
            Method("surrogate-shapley", options)
            options = None
        resolved = Method(chosen, options or {})
        seed = self.settings.seed if seed is None else seed
        if resolved.traits.cuts_shards and not self._is_cut:
            return self._value_shards(chosen, resolved.options, budget, seed, in_detail)
        run = self._value_rounds if resolved.reads_rounds else self._value_game
        valuation = run(resolved, budget, seed, in_detail)
        if seed != self.settings.seed:
            valuation.settings["sampling_seed"] = seed
        return replace(
            valuation,
            trained=min(
                valuation.trained + self.source.trained_by_history - trained_before, valuation.evaluations
            ),
            seconds=valuation.seconds + choosing_seconds,
            cold_seconds=valuation.cold_seconds + choosing_seconds,
        )

    def cut(self, shard_rows: int | None, keep_repeats: bool) -> tuple["MethodRunner", ShardOwnership]:
        """Return the runner whose clients are shards of these clients' rows, and whose each shard is."""
        if (options := (shard_rows, keep_repeats)) not in self._cuts:
            subject, ownership = self.source.in_shards(
                {name: [name] for name in self.source.clients}, *options
            )
            settings = self.settings.replace(owners={})
            if "local_epochs" in self.source.applies:
                epochs = shard_epochs(settings.local_epochs, ownership, self.source.clients)
                settings = settings.replace(local_epochs=epochs)
            self._cuts[options] = MethodRunner(subject, settings, self._progress, is_cut=True), ownership
        return self._cuts[options]

    def reads_rounds(self, method: str | Callable[..., Any]) -> bool:
        """Say whether a method, which may be `auto`, will read the rounds and not the game."""
        return not self.source.has_game if method == "auto" else Method(method, {}).reads_rounds

    def value_with_curve(self, method: str | Callable[..., Any], **arguments: Any) -> Valuation:
        """As `value`, with the grand coalition's learning curve. A method that reads rounds gives its own."""
        value = partial(self.value, method, **arguments)
        if self.reads_rounds(method):
            return value()
        trained = self.source
        if method != "auto" and Method(method, {}).traits.cuts_shards:
            trained = self.cut(**Method(method, arguments.get("options") or {}).options)[0].source
        valuation, curve = self.source.together([value, trained.learning_curve])
        return replace(valuation, record=replace(valuation.record, curve=curve))

    def check_training(self, valuation: Valuation) -> None:
        """Warn if the models behind a valuation by a test metric learnt nothing."""
        if self.source.why_utility:
            log.warning("%s", self.source.why_utility)
        if self.source.utility.reads == "test":
            constant = None if valuation.record.from_rounds else self.source.constant_score()
            warn_of_failed_training(valuation, constant)

    def unload(self) -> None:
        """Free a large frozen model now, so that the next one is not loaded beside it."""
        if self.source.unload():
            self._game = None
            gc.collect()

    def _choose(self, budget: int | None) -> str:
        """Choose by counts, never by timings, so that a command gives one result on every machine."""
        if not self.source.has_game:
            history = self.source.history()
            method = "levelled-blend"
            log.info("Method: %s, from the %d recorded rounds.", method, history.n_rounds)
            return method
        n = self.game.n_clients
        exact = n <= MOST_EXACT_CLIENTS and 2**n - 1 <= (budget or self.game.affordable)
        sampler = "surrogate-shapley" if n <= MOST_SURROGATE_CLIENTS else "structured-shapley"
        most = None if exact or budget or sampler != "surrogate-shapley" else self._most_coalitions()
        usual = budget or most or self.source.default_budget()
        method, count = ("shapley", 2**n - 1) if exact else (sampler, usual)
        seconds = self.game.seconds(count * self.settings.repeats)
        duration = "" if seconds is None else f", about {describe_duration(seconds)} unless cached"
        repeats = f" × {self.settings.repeats} repeats" if self.settings.repeats > 1 else ""
        limit, ending = ("up to ", " It stops sooner once it is precise.") if most else ("", "")
        log.info(
            "Method: %s, from %s%s coalitions%s%s.%s", method, limit, f"{count:,}", repeats, duration, ending
        )
        return method

    def _most_coalitions(self) -> int | None:
        """Return the budget of the automatic surrogate, if the samplers' usual one is too large for it."""
        most = max(MOST_ANCHORS, MOST_PER_CLIENT * self.game.n_clients)
        return most if most < self.source.default_budget() and not self.game.most_batches else None

    def _value_shards(
        self,
        method: str | Callable[..., Any],
        options: Mapping[str, Any],
        budget: int | None,
        seed: int,
        in_detail: bool,
    ) -> Valuation:
        runner, ownership = self.cut(**options)
        least, most = (count * len(ownership.rows) for count in USUAL_PER_SHARD)
        usual = min(max(runner.source.default_budget(), least), most)
        by_shard = runner.value(
            method, budget=budget or usual, options=options, seed=seed, in_detail=in_detail
        )
        valuation = add_up_shards(by_shard, ownership, self.source.clients)
        valuation.settings["owners"] = self.settings.owners
        if "local_epochs" in valuation.settings:
            valuation.diagnostics["shard_epochs"] = runner.settings.local_epochs
            valuation.settings["local_epochs"] = self.settings.local_epochs
        if self.source.why_utility:
            valuation.diagnostics["default_utility"] = self.source.why_utility
        return replace(valuation, data=self.source.describe())

    def _value_game(self, method: Method, budget: int | None, seed: int, in_detail: bool) -> Valuation:
        built_before, started = self._building_seconds, self._clock()
        game = self.game
        if method.samples:
            budget = budget or self.source.default_budget()
        n = game.n_clients
        planned = min(budget, 2**n - 1) if method.samples and budget else None
        # A method that neither enumerates nor takes a budget is taken to need about a coalition a client.
        count = planned or (2**n - 1 if method.traits.enumerates and n <= MOST_EXACT_CLIENTS else n + 1)
        is_adaptive = planned is not None and planned < 2**n - 1 and not method.traits.linear
        self.source.announce(count, (game.most_batches or 1) if is_adaptive else 1)
        game.begin(planned)
        by_name = SortedGame(game, self.source.profiles)
        metered = MeteredGame(by_name, budget)
        estimate = method(metered, budget=budget, seed=seed)
        seconds, evaluations = self._clock() - started, metered.evaluations
        asked = len(metered.seen()[0])

        # The empty and the grand coalition are always reported, and do not count against the budget.
        metered.budget = None
        empty, grand = metered(np.array([[False], [True]]).repeat(game.n_clients, axis=1))
        coalitions, utilities = metered.seen()
        details = game.details(coalitions[:, by_name.restore])
        by_site = value_by_site(method, by_name, coalitions, details, budget, seed)
        sorted_coalitions, coalitions = coalitions, coalitions[:, by_name.restore]
        trained = details.get("trained", np.zeros(asked, dtype=bool))[:asked]
        cached_seconds = details.get("seconds", np.zeros(asked))[:asked][~trained].sum()
        valuation = Valuation(
            **self._shared_fields(method, estimate, by_name.clients, budget),
            grand_utility=float(grand),
            empty_utility=float(empty),
            evaluations=evaluations,
            trained=int(trained.sum()),
            seconds=seconds,
            cold_seconds=seconds + built_before + float(cached_seconds),
            by_site={
                site: dict(zip(game.clients, values[by_name.restore].tolist(), strict=True))
                for site, values in by_site.items()
            }
            or None,
            record=Record(
                coalitions, {"repeat": np.zeros(len(utilities), int), "utility": utilities, **details}
            ),
        )
        if not (in_detail and game.breakdown.n_blocks):
            return valuation
        entries, sizes = game.entries(coalitions), coalitions.sum(axis=1)

        def run_again(altered: Game) -> Estimate:
            return method(MeteredGame(altered, budget), budget=budget, seed=seed)

        response = game_response(
            method, estimate, by_name, sorted_coalitions, entries, game.breakdown, run_again
        )
        gain = entries[sizes == n][0] - entries[sizes == 0][0]
        is_from_old_cache = np.isnan(entries[~details.get("trained", sizes > 0), -1]).any()
        why = FROM_OLD_CACHE if is_from_old_cache and not self.settings.metric else UNDEFINED_METRIC
        return with_breakdown(valuation, method, game.breakdown, response[by_name.restore], gain, why)

    def _value_rounds(self, method: Method, budget: int | None, seed: int, in_detail: bool) -> Valuation:
        utility = self.source.utility
        if not (self.source.trains or self.source.history().metrics):
            raise InputError(self.source.history().scorer.why_unscored)
        if utility.reads != "test":
            raise InputError(
                f"{method.name} scores rebuilt models on a test set, so it cannot use the utility "
                f"{utility.name}. Use a test metric such as accuracy, or a method such as shapley."
            )
        if (test_set := self.source.test_set()) and test_set["folds"] > 1:
            raise InputError(
                f"{method.name} values the rounds of one training, and --folds trains several. "
                "Leave out --folds, or use a method such as shapley."
            )
        started = self._clock()
        history = self.source.history()
        self.source.announce(1, 1)
        run = partial(method, budget=budget, seed=seed)
        in_detail = in_detail and history.scorer.breakdown.n_blocks > 0
        estimate = run(history, metric=history.metrics.index(utility.name), in_detail=in_detail)
        seconds, reuse = self._clock() - started, estimate.reuse
        if reuse is None:
            raise InputError(
                f"The method {method.name} must call its first parameter `rounds` to read rounds."
            )
        order = [history.clients.index(client) for client in self.source.clients]
        columns = {
            "repeat": np.zeros(len(reuse.rounds), int),
            "round": reuse.rounds,
            "utility": reuse.utilities,
        }
        valuation = Valuation(
            **self._shared_fields(method, estimate, history.clients, budget, unused={"empty", "checkpoint"}),
            grand_utility=float(reuse.grand_utility),
            empty_utility=float(reuse.empty_utility),
            evaluations=int(reuse.evaluations),
            trained=0,
            seconds=seconds,
            cold_seconds=seconds,
            record=Record(
                reuse.coalitions[:, order],
                columns,
                dict(zip(history.metrics, reuse.curve.T.tolist(), strict=True)),
                None if reuse.by_round is None else reuse.by_round[:, order],
                from_rounds=True,
            ),
        )
        if reuse.score_log is None:
            return valuation
        response = rounds_response(method, estimate, history.scorer.breakdown, run)[order]
        gain = reuse.score_log.globals[-1] - reuse.score_log.globals[0]
        return with_breakdown(valuation, method, history.scorer.breakdown, response, gain, READS_UPDATES)

    def _shared_fields(
        self,
        method: Method,
        estimate: Estimate,
        clients: tuple[str, ...],
        budget: int | None,
        unused: frozenset[str] | set[str] = frozenset(),
    ) -> dict[str, Any]:
        source = self.source
        position = {client: clients.index(client) for client in source.clients}
        intervals, diagnostics = estimate.intervals, {**source.diagnostics, **estimate.diagnostics}
        if source.why_utility:
            diagnostics["default_utility"] = source.why_utility
        settings = self.settings.model_dump(mode="json", include=source.applies - unused)
        settings |= {"method": method.name, "method_options": method.options, "budget": budget, "repeats": 1}
        settings |= method.origin()
        if not method.reads_rounds and self.game.most_batches:
            settings["most_batches"] = self.game.most_batches
        if "utility" in settings:
            settings |= {"utility": source.utility.name, "utility_options": source.utility.options}
            if callable(self.settings.utility):  # Its name alone could pass for a built-in's.
                settings["utility_source"] = describe(self.settings.utility)
        return {
            "method": method.name,
            "contributions": {client: float(estimate.values[i]) for client, i in position.items()},
            "intervals": None
            if intervals is None
            else {client: tuple(intervals[i].tolist()) for client, i in position.items()},
            "utility": source.utility.name,
            "engine": source.engine,
            "diagnostics": {k: v.item() if isinstance(v, np.generic) else v for k, v in diagnostics.items()},
            "settings": settings,
            "data": source.describe(),
            "test_set": source.test_set(),
        }

    def _clock(self) -> float:
        return time.perf_counter() - self.source.loading_seconds


def value_repeats(subject: object, settings: Settings, progress: Progress) -> Valuation:
    """Value a subject once for each repeat, and average. The data stays as it is, and the seed counts up."""
    first = MethodRunner(subject, settings.for_repeat(0), progress)
    runners, done = {0: first}, dict[tuple[int, int | None], Valuation]()

    def value_one(budget: int | None, repeat: int) -> Valuation:
        if (repeat, budget) not in done:
            runner = runners.get(repeat) or MethodRunner(subject, settings.for_repeat(repeat), progress)
            is_kept = settings.precision and not settings.cache  # A larger budget must not train them again.
            if is_kept:
                runners[repeat] = runner
            done[repeat, budget] = runner.value_with_curve(
                settings.method, budget=budget, options=settings.method_options, in_detail=True
            )
            if (settings.repeats > 1 or settings.precision) and not is_kept:
                runner.unload()
        return done[repeat, budget]

    def value(repeats: int, budget: int | None) -> Valuation:
        return conclude(first.source.each_repeat(partial(value_one, budget), repeats))

    halves = {
        client: first.source.with_half_rows(client) for client in first.source.clients if settings.half_rows
    }
    if settings.precision:
        repeats = max(settings.repeats, FIRST_REPEATS if first.source.engine else 1)
        valuation = value_to_precision(value, settings.precision, repeats, settings.budget)
    else:
        valuation = value(settings.repeats, settings.budget)
    for name in sorted(settings.model_fields_set - valuation.settings.keys() - Execution.model_fields.keys()):
        log.warning("The setting %s had no effect on this valuation.", name)
    if halves:
        chosen = {name: valuation.settings[name] for name in ("repeats", "budget")}
        same = first.settings.replace(**chosen, precision=None, half_rows=False)
        valuation = value_half_rows(valuation, halves, lambda half: value_repeats(half, same, progress))
    valuation = first.source.with_costs(valuation)
    first.check_training(valuation)
    first.unload()
    explain_shards(valuation)
    warn_of_missing_details(valuation)
    return valuation
