"""Runs methods on one source, and turns what they return into valuations."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from flce.core.errors import InputError
from flce.core.game import Game
from flce.core.progress import Progress, describe_duration
from flce.core.valuation import Record, Valuation
from flce.data.federation import Federation
from flce.estimators.estimate import Estimate
from flce.estimators.method import Method
from flce.estimators.subsets import MOST_EXACT_CLIENTS, default_budget
from flce.estimators.surrogate.shapley import MOST_SURROGATE_CLIENTS
from flce.games.metered import MeteredGame
from flce.games.sorted import SortedGame
from flce.valuing.failed_training import warn_of_failed_training
from flce.valuing.settings import Settings
from flce.valuing.sources import FederatedData, GivenGame, RecordedTraining, Source

if TYPE_CHECKING:
    from flce.training.history import History

log = logging.getLogger("flce")


class MethodRunner:
    """Methods that run on one runner share its game: no coalition is trained twice, even with no cache."""

    def __init__(
        self, source: "Federation | Game | History", settings: Settings, progress: Progress | None = None
    ) -> None:
        self.source = _open(source, settings, progress or Progress())
        self.settings = self.source.settings
        self._building_seconds = 0.0

    @cached_property
    def game(self) -> Game:
        """The game, in the source's order of clients."""
        started = self._clock()
        game = self.source.game()
        self._building_seconds = self._clock() - started
        return game

    def history(self) -> "History":
        return self.source.history()

    def value(
        self,
        method: str | Callable[..., Any],
        *,
        budget: int | None = None,
        options: Mapping[str, Any] | None = None,
        seed: int | None = None,
    ) -> Valuation:
        """Run a method. `seed` drives its sampling alone, and is by default the training's."""
        started, trained_before = self._clock(), self.source.trained_by_history
        chosen = self._choose(budget) if method == "auto" else method
        choosing = self._clock() - started
        if method == "auto" and chosen == "shapley" and options:
            # The surrogate's options are checked, and the exact value meets them all.
            Method("surrogate-shapley", options)
            options = None
        resolved = Method(chosen, options or {})
        seed = self.settings.seed if seed is None else seed
        run = self._reuse if resolved.reuses_gradients else self._play
        valuation = run(resolved, budget, seed)
        if seed != self.settings.seed:
            valuation.settings["sampling_seed"] = seed
        return replace(
            valuation,
            trained=min(
                valuation.trained + self.source.trained_by_history - trained_before, valuation.evaluations
            ),
            seconds=valuation.seconds + choosing,
            cold_seconds=valuation.cold_seconds + choosing,
        )

    def with_curve(self, valuation: Valuation) -> Valuation:
        """Add the grand coalition's learning curve, which costs one more training unless it is cached."""
        source = self.source
        if valuation.record.curve or not isinstance(source, FederatedData) or source.utility.reads != "test":
            return valuation
        return replace(valuation, record=replace(valuation.record, curve=source.learning_curve()))

    def check_training(self, valuation: Valuation) -> None:
        """Warn if the models behind a valuation by a test metric learnt nothing."""
        source, constant = self.source, None
        if source.utility.reads == "test":
            if isinstance(source, FederatedData) and "round" not in valuation.record.columns:
                job = source.scores.job
                constant = float(job.constant_scores()[job.metrics.index(source.utility.name)])
            warn_of_failed_training(valuation, constant)

    def _choose(self, budget: int | None) -> str:
        """Choose by counts, never by timings, so that a command gives one result on every machine."""
        if not self.source.has_game:
            log.info("Method: multi-round, from the %d recorded rounds.", self.history().n_rounds)
            return "multi-round"
        n = self.game.n_clients
        exact = n <= MOST_EXACT_CLIENTS and 2**n - 1 <= (budget or self.game.affordable)
        sampler = "surrogate-shapley" if n <= MOST_SURROGATE_CLIENTS else "structured-shapley"
        method, count = ("shapley", 2**n - 1) if exact else (sampler, budget or default_budget(n))
        seconds = self.game.seconds(count * self.settings.repeats)
        duration = "" if seconds is None else f", about {describe_duration(seconds)} unless cached"
        repeats = f" × {self.settings.repeats} repeats" if self.settings.repeats > 1 else ""
        log.info("Method: %s, from %s coalitions%s%s.", method, f"{count:,}", repeats, duration)
        return method

    def _play(self, method: Method, budget: int | None, seed: int) -> Valuation:
        built_before, started = self._building_seconds, self._clock()
        game = self.game
        if method.samples:
            budget = budget or default_budget(game.n_clients)
        game.begin(min(budget, 2**game.n_clients - 1) if method.samples and budget else None)
        by_name = SortedGame(game, self.source.profiles)
        metered = MeteredGame(by_name, budget)
        estimate = method(metered, budget=budget, seed=seed)
        seconds, evaluations = self._clock() - started, metered.evaluations
        asked = len(metered.seen()[0])

        # The two ends are reported even if the method did not ask for them, at no charge.
        metered.budget = None
        empty, grand = metered(np.array([[False], [True]]).repeat(game.n_clients, axis=1))
        coalitions, utilities = metered.seen()
        coalitions = coalitions[:, by_name.restore]
        details = game.details(coalitions)
        trained = details.get("trained", np.zeros(asked, dtype=bool))[:asked]
        saved = details.get("seconds", np.zeros(asked))[:asked][~trained].sum()
        return Valuation(
            **self._common(method, estimate, by_name.clients, budget),
            grand_utility=float(grand),
            empty_utility=float(empty),
            evaluations=evaluations,
            trained=int(trained.sum()),
            seconds=seconds,
            cold_seconds=seconds + built_before + float(saved),
            record=Record(
                coalitions, {"repeat": np.zeros(len(utilities), int), "utility": utilities, **details}
            ),
        )

    def _reuse(self, method: Method, budget: int | None, seed: int) -> Valuation:
        utility = self.source.utility
        if isinstance(self.source, RecordedTraining) and not self.history().metrics:
            raise InputError(self.history().why_unscored)
        if utility.reads not in ("test", "game"):
            raise InputError(
                f"{method.name} scores rebuilt models on a test set, so it cannot use the utility "
                f"{utility.name}. Use a test metric such as accuracy, or a method such as shapley."
            )
        started = self._clock()
        history = self.history()
        estimate = method(history, budget=budget, seed=seed, metric=history.metrics.index(utility.name))
        seconds, reuse = self._clock() - started, estimate.reuse
        if reuse is None:
            raise InputError(f"The method {method.name} reads a history, so its Estimate must hold `reuse`.")
        order = [history.clients.index(client) for client in self.source.clients]
        columns = {
            "repeat": np.zeros(len(reuse.rounds), int),
            "round": reuse.rounds,
            "utility": reuse.utilities,
        }
        return Valuation(
            **self._common(method, estimate, history.clients, budget, unused={"empty", "checkpoint"}),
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
            ),
        )

    def _common(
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
        settings = self.settings.model_dump(mode="json", include=source.applies - unused)
        settings |= {"method": method.name, "method_options": method.options, "budget": budget, "repeats": 1}
        if "utility" in settings:
            settings |= {"utility": source.utility.name, "utility_options": source.utility.options}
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
        }

    def _clock(self) -> float:
        return time.perf_counter() - self.source.loading_seconds


def _open(source: "Federation | Game | History", settings: Settings, progress: Progress) -> Source:
    if isinstance(source, Federation):
        return FederatedData(source, settings, progress)
    if isinstance(source, Game):
        return GivenGame(source, settings)
    from flce.training.history import History

    if isinstance(source, History):
        return RecordedTraining(source, settings)
    raise InputError(
        f"Cannot value a {type(source).__name__}. Give a federation (see load_table and load_arrays), "
        "a recording, a game, or a function together with `clients`."
    )
