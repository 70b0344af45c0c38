"""The methods by name. A built-in one is any function in this package that is decorated with `@method`.

A method is a function whose first parameter is `game` or, to read one training's rounds, `rounds`. It is also
given `budget` and `rng` if it has parameters of those names. Its other keyword-only parameters, which have
defaults, are the options that users can set.
"""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from flce.core import plugins
from flce.estimators.traits import traits_of

LISTED_FIRST = (
    "simple semivalues least_core sampling.permutations sampling.structured sampling.guided "
    "sampling.least_core sampling.subsampled reuse.one_round reuse.multi_round reuse.gtg surrogate.shapley "
    "surrogate.least_core"
)
"""These modules' methods come first, in this order, which programs that read a comparison may rely on."""


@cache
def built_in_methods() -> dict[str, Callable[..., Any]]:
    prefix = f"{__package__}."
    found = [module.name for module in pkgutil.walk_packages([str(Path(__file__).parent)], prefix)]
    baselines = Path(__file__).parents[1] / "extensions" / "baselines"
    found += ["flce.extensions.secure_scores.methods"]
    found += [f"flce.extensions.baselines.{module.name}" for module in pkgutil.iter_modules([str(baselines)])]
    found.remove("flce.extensions.baselines.inspection")
    names = dict.fromkeys([*(prefix + name for name in LISTED_FIRST.split()), *found])
    return {
        declared: function
        for name in names
        for function in list(vars(importlib.import_module(name)).values())
        if getattr(function, "__module__", None) == name and (declared := traits_of(function).name)
    }


def method_names() -> list[str]:
    """Return the names of the built-in methods, and then those of installed packages."""
    return list({**built_in_methods(), **plugins.installed("method")})


def find_method(choice: str | Callable[..., Any]) -> Callable[..., Any]:
    function: Callable[..., Any] = plugins.find("method", choice, built_in_methods())
    return function
