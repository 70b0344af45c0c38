"""Runs the methods, and scores what they return."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from flce.core.errors import InputError
from flce.core.game import BatchGame, Game
from flce.core.options import keyword_options
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.estimators.catalogue import find_method, method_names
from flce.estimators.method import Method
from flce.estimators.semivalues import shapley
from flce.estimators.subsets import all_coalitions
from flce.estimators.traits import traits_of
from flce.pipelines.inputs.opening import Inputs
from flce.pipelines.outputs.folders import folder_name
from flce.valuing import quality
from flce.valuing.runner import MethodRunner
from flce.valuing.uncertainty import conclude

Choice = str | Callable[..., Any]
"""A method's name, `module:function`, or the function itself."""
log = logging.getLogger("flce")


@dataclass(frozen=True, eq=False)
class Attempt:
    """One method with one seed."""

    seed: int
    valuation: Valuation
    scores: dict[str, float]
    curves: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Entry:
    """One method's attempts. The first has the seed that `flce estimate` would use."""

    method: str
    attempts: list[Attempt]

    @property
    def valuation(self) -> Valuation:
        return self.attempts[0].valuation

    @property
    def scores(self) -> dict[str, float]:
        """The mean over seeds of each score that every seed has."""
        shared = [name for name in self.attempts[0].scores if all(name in a.scores for a in self.attempts)]
        return {name: float(np.mean([a.scores[name] for a in self.attempts])) for name in shared}

    @property
    def curves(self) -> dict[str, np.ndarray]:
        shared = [name for name in self.attempts[0].curves if all(name in a.curves for a in self.attempts)]
        return {name: np.mean([a.curves[name] for a in self.attempts], axis=0) for name in shared}

    @property
    def shares(self) -> np.ndarray:
        """Contributions over the sum of their sizes, which puts all methods on one scale."""
        values = np.array(list(self.valuation.contributions.values()))
        return values / (np.abs(values).sum() or 1)


@dataclass(frozen=True, eq=False)
class Comparison:
    entries: list[Entry]
    best_curves: dict[str, np.ndarray]
    """The removal curves of the best orders that there are, if the full table is known."""
    seeds: int

    @property
    def ranked(self) -> list[Entry]:
        return sorted(
            self.entries, key=lambda e: (-e.scores.get("removal_gap", -np.inf), e.scores["cold_seconds"])
        )


def curve_scores(curves: Mapping[str, np.ndarray]) -> dict[str, float]:
    if not curves:
        return {}
    areas = {f"{name}_area": quality.area(curve) for name, curve in curves.items()}
    return {"removal_gap": areas["worst_first_area"] - areas["best_first_area"], **areas}


class Contest:
    """Runs methods on one game. With repeats, that game is the mean of the repeats' games."""

    def __init__(self, inputs: Inputs, progress: Progress) -> None:
        self._inputs, self._settings = inputs, inputs.settings
        for name in sorted({"precision", "half_rows"} & inputs.settings.model_fields_set)[:1]:
            raise InputError(f"--{name.replace('_', '-')} applies to flce estimate alone. Leave it out.")
        repeats = range(inputs.settings.repeats)
        self._runners = [
            MethodRunner(inputs.source, inputs.settings.for_repeat(r), progress) for r in repeats
        ]
        self._has_game = self._runners[0].source.has_game
        self._table: np.ndarray | None = None

    def run(self, methods: Sequence[Choice], n_seeds: int) -> Comparison:
        """Run some methods or, if none is given, all that fit the source."""
        first = self._runners[0]
        affordable = self._has_game and 2 ** len(first.source.clients) - 1 <= first.game.affordable
        traits = {name: traits_of(find_method(name)) for name in method_names()}
        # Shards share no coalition with the other methods, so their method runs only if it is named.
        usual = [name for name, own in traits.items() if not (own.baseline or own.cuts_shards)]
        choices = by_name(methods or [name for name in usual if affordable or not _enumerates(name)])
        options = self._options(choices)
        entries: dict[str, Entry] = {}
        # The full table comes first, in large batches, so that a coalition costs every method the same.
        for name, choice in sorted(choices.items(), key=lambda item: not _enumerates(item[1])):
            if affordable and not _enumerates(choice):
                self._enumerate()
            try:
                entries[name] = Entry(name, self._attempts(choice, options[name], n_seeds))
            except InputError as error:
                if methods or _enumerates(choice):
                    raise
                log.info("Left out %s. %s", name, error)
        if not entries:
            raise InputError("No method fits this source. The notes above say why.")
        best = () if self._table is None else quality.best_removal_curves(self._table)
        return Comparison([entries[name] for name in choices if name in entries], _named(best), n_seeds)

    def _options(self, choices: Mapping[str, Choice]) -> dict[str, dict[str, Any]]:
        """Give each method the options that it has, and check them all before any work."""
        given, options = self._settings.method_options, {}
        for name, choice in choices.items():
            known = {} if choice == "auto" else keyword_options(find_method(choice))
            options[name] = {key: value for key, value in given.items() if key.replace("-", "_") in known}
            if known:
                Method(choice, options[name])
        for key in given.keys() - {key for taken in options.values() for key in taken}:
            raise InputError(f"None of the methods has the option {key!r}. Leave it out.")
        return options

    def _attempts(self, choice: Choice, options: Mapping[str, Any], n_seeds: int) -> list[Attempt]:
        method = None if choice == "auto" else Method(choice, options)
        budget = self._settings.budget if method is None or method.samples else None
        attempts: list[Attempt] = []
        source = self._runners[0].source
        for attempt in range(n_seeds if method is None or method.is_random else 1):
            seed = self._settings.seed + attempt * len(self._runners)
            arguments = {"budget": budget, "options": options, "in_detail": True}
            repeats = [
                partial(runner.value_with_curve, choice, **arguments, seed=seed + repeat)
                for repeat, runner in enumerate(self._runners)
            ]
            valuation = source.with_costs(conclude(source.together(repeats)))
            self._runners[0].check_training(valuation)
            if attempt == 1 and valuation.contributions == attempts[0].valuation.contributions:
                break  # The budget covers everything, so the seed plays no part.
            if _enumerates(choice):
                self._enumerate()
            valuation = replace(valuation, settings={**self._inputs.provenance, **valuation.settings})
            attempts.append(self._score(valuation, seed))
        return attempts

    def _score(self, valuation: Valuation, seed: int) -> Attempt:
        values = np.array(list(valuation.contributions.values()))
        try:
            curves = _named(quality.removal_curves(self._game(), values, np.random.default_rng(seed)))
        except InputError as error:
            if self._has_game and self._runners[0].source.engine:
                raise
            log.info("There are no removal curves for %s. %s", valuation.method, error)
            curves = {}
        scores = curve_scores(curves)
        if self._table is not None:
            scores |= quality.agreement(values, shapley(self._game()))
        scores |= {"evaluations": valuation.evaluations, "cold_seconds": valuation.cold_seconds}
        return Attempt(seed, valuation, {k: v for k, v in scores.items() if np.isfinite(v)}, curves)

    def _enumerate(self) -> None:
        if self._table is None:
            game = self._game()
            self._table = game(all_coalitions(game.n_clients))

    def _game(self) -> Game:
        clients, table = self._runners[0].source.clients, self._table
        if table is not None:
            return BatchGame(clients, lambda coalitions: table[coalitions @ (1 << np.arange(len(clients)))])
        games = [runner.game for runner in self._runners]
        for game in games:
            game.begin(None)
        together = self._runners[0].source.together
        return BatchGame(
            clients, lambda rows: np.mean(together([partial(game, rows) for game in games]), axis=0)
        )


def by_name(methods: Sequence[Choice]) -> dict[str, Choice]:
    """Name each method as its results will. Each gets a folder, so two may not be named alike."""
    named: dict[str, Choice] = {}
    for choice in dict.fromkeys(methods):
        name = choice if isinstance(choice, str) else Method(choice, {}).name
        for other in named:
            if folder_name(other).casefold() == folder_name(name).casefold():
                raise InputError(f"The methods {other} and {name} are named too much alike. Rename one.")
        named[name] = choice
    return named


def _enumerates(choice: Choice) -> bool:
    return choice != "auto" and traits_of(find_method(choice)).enumerates


def _named(curves: tuple[np.ndarray, ...]) -> dict[str, np.ndarray]:
    return dict(zip(("best_first", "worst_first"), curves, strict=False))
