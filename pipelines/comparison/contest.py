"""Runs the methods, and scores what they return."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flce.audit.payouts import shares_of
from flce.core.errors import InputError
from flce.core.options import keyword_options
from flce.core.progress import Progress
from flce.core.text import as_option
from flce.core.valuation import Valuation
from flce.estimators.catalogue import find_method, method_names
from flce.estimators.method import Method
from flce.estimators.traits import traits_of
from flce.pipelines.comparison.entries import Attempt, Comparison, MethodEntry, curve_scores, values_of
from flce.pipelines.comparison.shared_game import SharedGame
from flce.pipelines.comparison.standings import find_standings
from flce.pipelines.estimate.open import Inputs
from flce.pipelines.estimate.settings import ADVICE
from flce.pipelines.outputs.folders import folder_name
from flce.valuing import quality
from flce.valuing.quality import held_out_removal_gap
from flce.valuing.runner import MethodChoice

EQUAL_PAY, PAY_BY_ROWS, OTHER_SEEDS = "equal pay", "pay by rows", "exact, other seeds"
HELD_OUT_SPLITS = 20
"""Ways to halve the test rows, if every coalition is trained anyway. Otherwise there is one."""
log = logging.getLogger("flce")


class Contest:
    """Runs methods on one game. With repeats, that game is the mean of the repeats' games."""

    def __init__(self, inputs: Inputs, progress: Progress) -> None:
        self._inputs, self._settings, self._progress = inputs, inputs.settings, progress
        asked = {name for name, value in inputs.settings.given().items() if value not in ("off", False, None)}
        if refused := asked & {"precision", *ADVICE}:
            raise InputError(f"{as_option(min(refused))} applies to flce estimate alone. Leave it out.")
        self._game = SharedGame(inputs.subject, inputs.settings, progress)
        self._source = self._game.first.source

    def run(self, methods: Sequence[MethodChoice], n_seeds: int, *, retrain: bool = True) -> Comparison:
        """Run the methods, by default all that fit. `retrain` allows training under other seeds."""
        entries, table = self._entries(methods, n_seeds), self._game.table
        exact = None if table is None else self._game.value("shapley", self._settings.seed)
        controls = self._fixed_controls(exact) if exact else []
        if retrain and self._source.engine and self._source.has_game:
            try:
                controls += self._score_under_other_seeds(entries, controls)
            except InputError as error:  # Such as a live client's limit. The methods' results still stand.
                log.warning("Nothing is scored under other seeds. %s", error)
        standings = {}
        if exact:
            is_paid = any(shares_of(exact).values.values())
            for attempt in (attempt for entry in [*entries, *controls] for attempt in entry.attempts):
                _add_agreement(attempt, exact, is_paid)
            if is_paid:
                standings = find_standings(entries, controls, exact)
            else:
                log.info("Exact Shapley pays nobody here, so no method is scored by the pot.")
        best = () if table is None else quality.best_removal_curves(table)
        return Comparison(entries, _named(best), n_seeds, controls, standings)

    def _entries(self, methods: Sequence[MethodChoice], n_seeds: int) -> list[MethodEntry]:
        affordable = self._game.is_affordable
        traits = {name: traits_of(find_method(name)) for name in method_names()}
        # Shards share no coalition with the other methods, so their method runs only if it is named.
        usual = [name for name, own in traits.items() if not (own.baseline or own.cuts_shards)]
        choices = by_name(methods or [name for name in usual if affordable or not _enumerates(name)])
        options = self._options(choices)
        entries: dict[str, MethodEntry] = {}
        # The full table comes first, in large batches, so that a coalition costs every method the same.
        for name, choice in sorted(choices.items(), key=lambda item: not _enumerates(item[1])):
            if affordable and not _enumerates(choice):
                self._game.enumerate()
            try:
                attempts = self._attempts(choice, options[name], n_seeds)
            except InputError as error:
                if methods or _enumerates(choice):
                    raise
                log.info("Left out %s. %s", name, error)
            else:
                ran = attempts[0].valuation.method if choice == "auto" else choice
                entries[name] = MethodEntry(name, attempts, self._needs(Method(ran, options[name])))
        if not entries:
            raise InputError("No method fits this source. The notes above say why.")
        return [entries[name] for name in choices if name in entries]

    def _options(self, choices: Mapping[str, MethodChoice]) -> dict[str, dict[str, Any]]:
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

    def _attempts(self, choice: MethodChoice, options: Mapping[str, Any], n_seeds: int) -> list[Attempt]:
        method = None if choice == "auto" else Method(choice, options)
        budget = self._settings.budget if method is None or method.samples else None
        attempts: list[Attempt] = []
        for attempt in range(n_seeds if method is None or method.is_random else 1):
            seed = self._settings.seed + attempt * self._settings.repeats
            valuation = self._game.value(choice, seed, budget, options)
            self._game.first.check_training(valuation)
            if attempt == 1 and valuation.contributions == attempts[0].valuation.contributions:
                break  # The budget covers everything, so the seed plays no part.
            if _enumerates(choice):
                self._game.enumerate()
            valuation = replace(valuation, settings={**self._inputs.provenance, **valuation.settings})
            attempts.append(self._score(valuation, seed))
        return attempts

    def _needs(self, method: Method) -> tuple[str, ...]:
        """A method that reads the game needs whatever its utility does."""
        pooled = ("pooled rows",)
        by_utility = {"federation": pooled, "columns": pooled, "history": ("a recording",), "game": ()}
        reads = self._source.utility.reads
        return method.needs if method.reads_rounds else by_utility.get(reads, method.needs)

    def _score(self, valuation: Valuation, seed: int) -> Attempt:
        try:
            rng = np.random.default_rng(seed)
            curves = _named(quality.removal_curves(self._game, values_of(valuation), rng))
        except InputError as error:
            if self._source.has_game and self._source.engine:
                raise
            log.info("There are no removal curves for %s. %s", valuation.method, error)
            curves = {}
        costs = {"evaluations": valuation.evaluations, "cold_seconds": valuation.cold_seconds}
        return Attempt(seed, valuation, curve_scores(curves) | costs, curves)

    def _fixed_controls(self, exact: Valuation) -> list[MethodEntry]:
        """Return the ways to divide the gain that need no valuation."""
        weights = {EQUAL_PAY: dict.fromkeys(exact.contributions, 1), PAY_BY_ROWS: exact.data.get("rows")}
        gain, controls = exact.grand_utility - exact.empty_utility, []
        for name, own in weights.items():
            if own and own.keys() >= exact.contributions.keys():
                valuation = replace(
                    exact,
                    method=name,
                    contributions={c: gain * own[c] / sum(own.values()) for c in exact.contributions},
                    evaluations=0,
                    cold_seconds=0.0,
                    record=replace(exact.record, test_noise=None, by_repeat=None),
                )
                controls.append(MethodEntry(name, [self._score(valuation, self._settings.seed)]))
        return controls

    def _score_under_other_seeds(
        self, entries: list[MethodEntry], controls: list[MethodEntry]
    ) -> list[MethodEntry]:
        """Add the held-out removal gap to each attempt. Return exact Shapley as a control, if known."""
        repeats, seed, added = self._settings.repeats, self._settings.seed, []
        other = SharedGame(self._inputs.subject, self._settings.for_repeat(repeats), self._progress)
        if self._game.table is not None:
            attempt = self._score(other.value("shapley", seed + repeats), seed + repeats)
            added.append(MethodEntry(OTHER_SEEDS, [attempt], self._needs(Method("shapley", {}))))
        breakdown, n_splits = other.first.game.breakdown, HELD_OUT_SPLITS if added else 1
        scored = [(entry, other) for entry in [*entries, *controls]]
        scored += [(entry, self._game) for entry in added]
        for entry, game in scored if breakdown.n_blocks > 1 else ():
            for attempt in entry.attempts:
                # A method can be told to forget half of the test rows only by its noise in these blocks.
                noise = attempt.valuation.record.test_noise
                has_blocks = noise is not None and noise.deviations.shape[1] == breakdown.n_blocks
                if has_blocks or (noise is None and "a test set" not in entry.needs):
                    gap = held_out_removal_gap(attempt.valuation, game.entries, breakdown, n_splits, seed)
                    attempt.scores.update(_finite({"held_out_removal_gap": gap}))
        return added


def _add_agreement(attempt: Attempt, exact: Valuation, is_paid: bool) -> None:
    scores = quality.agreement(values_of(attempt.valuation), values_of(exact))
    if is_paid:
        own, true = (np.array([*shares_of(v).values.values()], float) for v in (attempt.valuation, exact))
        scores["misallocated"] = float(quality.misallocated(own, true))
    attempt.scores.update(_finite(scores))


def _finite(scores: Mapping[str, float]) -> dict[str, float]:
    return {name: score for name, score in scores.items() if np.isfinite(score)}


def by_name(methods: Sequence[MethodChoice]) -> dict[str, MethodChoice]:
    """Name each method as its results will. Each gets a folder, so two may not be named alike."""
    named: dict[str, MethodChoice] = {}
    for choice in dict.fromkeys(methods):
        name = choice if isinstance(choice, str) else Method(choice, {}).name
        for other in named:
            if folder_name(other).casefold() == folder_name(name).casefold():
                raise InputError(f"The methods {other} and {name} are named too much alike. Rename one.")
        named[name] = choice
    return named


def _enumerates(choice: MethodChoice) -> bool:
    return choice != "auto" and traits_of(find_method(choice)).enumerates


def _named(curves: tuple[np.ndarray, ...]) -> dict[str, np.ndarray]:
    return dict(zip(("best_first", "worst_first"), curves, strict=False))
