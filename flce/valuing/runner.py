"""Runs any method, by name, on one source."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from flce.clients.scheduler import Scheduler
from flce.core.clock import clock
from flce.core.errors import InputError
from flce.core.game import Game
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.estimators.catalogue import method_names
from flce.estimators.method import Method
from flce.settings import Settings
from flce.sources.open import open_source
from flce.sources.source import Source
from flce.utilities.catalogue import UTILITIES
from flce.valuing.auto import choose_method
from flce.valuing.failed_training import warn_of_failed_training
from flce.valuing.one_run import run_once
from flce.valuing.shards import Shards

MethodChoice = str | Callable[..., Any]
"""A method's name, `module:function`, or the function itself."""


class MethodRunner:
    """Methods that run on one runner share its game: no coalition is trained twice, even with no cache."""

    def __init__(
        self,
        subject: object,
        settings: Settings,
        progress: Progress | None = None,
        scheduler: Scheduler | None = None,
    ) -> None:
        """The subject is a federation, a recording or a game."""
        self._progress = progress or Progress()
        self.source = open_source(subject, settings, self._progress, scheduler)
        self.settings = self.source.settings
        self._shards: dict[tuple[Any, ...], Shards] = {}

    @property
    def game(self) -> Game:
        return self.source.game()

    def value(
        self,
        method: MethodChoice,
        *,
        budget: int | None = None,
        options: Mapping[str, Any] | None = None,
        seed: int | None = None,
        in_detail: bool = False,
    ) -> Valuation:
        """Run a method. `seed` drives its sampling alone, and is by default the training's.

        `in_detail` adds the contributions' parts, and the test rows' noise for `with_uncertainty`.
        """
        source, seed = self.source, self.settings.seed if seed is None else seed
        started, trained_before = clock.now(), source.trained_by_history
        if method != "auto":
            chosen = named_method(method, options or {})
            if shards := self._shards_for(chosen):
                return shards.value(chosen, budget, seed, in_detail=in_detail)
            return run_once(source, chosen, budget, seed, in_detail=in_detail)
        chosen, budget = choose_method(source, budget, options or {})
        # Choosing builds the game, which may train a model. That is part of the cost.
        seconds, trained = clock.now() - started, source.trained_by_history - trained_before
        valuation = run_once(source, chosen, budget, seed, in_detail=in_detail)
        return replace(
            valuation,
            trained=min(valuation.trained + trained, valuation.evaluations),
            seconds=valuation.seconds + seconds,
            cold_seconds=valuation.cold_seconds + seconds,
        )

    def value_with_curve(self, method: MethodChoice, **arguments: Any) -> Valuation:
        """As `value`, with the grand coalition's learning curve. A method that reads rounds gives its own."""
        value = partial(self.value, method, **arguments)
        if reads_rounds(self.source, method):
            return value()
        shards = method != "auto" and self._shards_for(named_method(method, arguments.get("options") or {}))
        trained = shards.source if shards else self.source
        valuation, curve = self.source.scheduler.alongside([value, trained.learning_curve])
        return replace(valuation, record=replace(valuation.record, curve=curve))

    def check_training(self, valuation: Valuation) -> None:
        """Warn if the models behind a valuation by a test metric learnt nothing."""
        if self.source.why_utility:
            logging.getLogger("flce").info("%s", self.source.why_utility)
        if self.source.utility.reads == "test":
            constant = None if valuation.record.from_rounds else self.source.constant_score()
            warn_of_failed_training(valuation, constant)

    def unload(self) -> None:
        """Free a large frozen model now, so that the next one is not loaded beside it."""
        for source in (self.source, *(shards.source for shards in self._shards.values())):
            source.unload()

    def _shards_for(self, method: Method) -> Shards | None:
        if not method.traits.cuts_shards:
            return None
        if (key := tuple(method.options.items())) not in self._shards:
            self._shards[key] = Shards(self.source, self._progress, method.options)
        return self._shards[key]


def reads_rounds(source: Source, method: MethodChoice) -> bool:
    """Say whether a method, which may be `auto`, will read the rounds and not the game."""
    return not source.has_game if method == "auto" else named_method(method, {}).reads_rounds


def named_method(method: MethodChoice, options: Mapping[str, Any]) -> Method:
    if method in UTILITIES and method not in method_names():
        raise InputError(
            f"{method} is a utility, not a method. Write --utility {method}, and leave out --method or "
            "choose one such as shapley."
        )
    return Method(method, options)
