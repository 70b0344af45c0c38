"""A method with its options checked, ready to be called with the arguments that it names."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from flce.core.errors import InputError
from flce.core.options import describe, first_parameter, name_of, resolve_options
from flce.core.user_code import blame
from flce.estimators.catalogue import built_in_methods, find_method
from flce.estimators.estimate import Estimate
from flce.estimators.rounds import Rounds
from flce.estimators.score_log import ScoreLog
from flce.estimators.traits import traits_of


class Method:
    def __init__(self, choice: str | Callable[..., Any], options: Mapping[str, Any]) -> None:
        self.function = find_method(choice)
        self.traits = traits_of(self.function)
        self.name = choice if isinstance(choice, str) else self.traits.name or name_of(choice)
        namesake = find_method(self.name) if self.name in built_in_methods() else None
        self.is_built_in = namesake is inspect.unwrap(self.function)
        self.options = resolve_options(self.name, self.function, options)
        self.reads_rounds = first_parameter(self.function) == "rounds"
        self._parameters = inspect.signature(self.function).parameters
        self.is_random = "rng" in self._parameters
        self.samples = "budget" in self._parameters
        # An error in a function passed from Python keeps its traceback. One in a named plug-in gets a line.
        self._explains_errors = isinstance(choice, str) and not self.is_built_in

    @property
    def needs(self) -> tuple[str, ...]:
        """The least source that it can value, and then a test set if it rests on one.

        Pooled rows serve any method, and live clients also serve those that need only a recording.
        """
        source = "a recording" if self.reads_rounds else "live clients"
        return ("pooled rows" if self.traits.reads_rows else source, *["a test set"] * self.traits.needs_test)

    def origin(self) -> dict[str, str]:
        """Return what a result must say about a user's method, since its readers may not have the code."""
        if self.is_built_in:
            return {}
        return {"method_source": describe(self.function), "method_description": self.traits.description}

    def __call__(
        self, subject: Any, *, budget: int | None, seed: int, metric: int = 0, in_detail: bool = False
    ) -> Estimate:
        """Run on a game or a history, and check what comes back. `in_detail` keeps the rounds' noise."""
        offered = {"budget": budget, "rng": np.random.default_rng([seed, 1])}
        wanted = {name: value for name, value in offered.items() if name in self._parameters}
        rounds = None
        if self.reads_rounds:
            rounds = Rounds(subject, metric, budget, ScoreLog(subject, metric) if in_detail else None)
        with blame(f"The method {self.name}") if self._explains_errors else nullcontext():
            result = self.function(subject if rounds is None else rounds, **{**self.options, **wanted})
            estimate = self._checked(result, len(subject.clients))
        return estimate if rounds is None else rounds.complete(estimate)

    def _checked(self, result: Any, n_clients: int) -> Estimate:
        estimate = result if isinstance(result, Estimate) else Estimate(result)
        values, intervals = np.asarray(estimate.values, dtype=float), estimate.intervals
        if values.shape != (n_clients,) or not np.isfinite(values).all():
            raise InputError(
                f"The method {self.name} must return a finite number for each of {n_clients} "
                f"clients, but returned {np.array2string(values, threshold=20)}."
            )
        if intervals is not None:
            intervals = np.asarray(intervals, dtype=float)
            if intervals.shape != (n_clients, 2) or not (intervals[:, 0] <= intervals[:, 1]).all():
                raise InputError(f"The method {self.name} must give each client's interval as (low, high).")
        return replace(estimate, values=values, intervals=intervals)
