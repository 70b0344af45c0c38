"""A method with its options checked, ready to be called by the catalogue's convention."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from flce.core.errors import InputError, choose
from flce.core.options import first_parameter, name_of, resolve_options
from flce.estimators.catalogue import METHODS
from flce.estimators.estimate import Estimate


class Method:
    def __init__(self, method: str | Callable[..., Any], options: Mapping[str, Any]) -> None:
        self.name = name_of(method)
        self.function = find_method(method)
        self.options = resolve_options(self.name, self.function, options)
        self.reuses_gradients = first_parameter(self.function) == "history"
        self._parameters = inspect.signature(self.function).parameters
        self.is_random = "rng" in self._parameters
        self.samples = "budget" in self._parameters

    def __call__(self, subject: Any, *, budget: int | None, seed: int, metric: int = 0) -> Estimate:
        """Run on a game or a history, and check what comes back."""
        offered = {"budget": budget, "rng": np.random.default_rng([seed, 1]), "metric": metric}
        wanted = {name: value for name, value in offered.items() if name in self._parameters}
        result = self.function(subject, **{**self.options, **wanted})
        estimate = result if isinstance(result, Estimate) else Estimate(np.asarray(result, dtype=float))
        if estimate.values.shape != (len(subject.clients),) or not np.isfinite(estimate.values).all():
            raise InputError(
                f"The method {self.name} must return a finite number for each of {len(subject.clients)} "
                f"clients, but returned {np.array2string(estimate.values, threshold=20)}."
            )
        return estimate


def find_method(method: str | Callable[..., Any]) -> Callable[..., Any]:
    if not isinstance(method, str):
        return method
    function: Callable[..., Any] = pkgutil.resolve_name(choose("method", method, METHODS))
    return function
