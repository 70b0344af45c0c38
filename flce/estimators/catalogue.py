"""The methods by name: each function in this package that is decorated with `@method`, and the extensions'.

A method is a function whose first parameter is `game` or, to read one training's rounds, `rounds`. It is also
given `budget` and `rng` if it has parameters of those names. Its other keyword-only parameters, which have
defaults, are the options that users can set.
"""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

from flce.core import plugins
from flce.core.options import describe
from flce.estimators.traits import traits_of

LISTED_FIRST = (
    "simple semivalues least_core sampling.permutations sampling.structured sampling.guided "
    "sampling.least_core sampling.subsampled reuse.one_round reuse.multi_round reuse.gtg surrogate.shapley "
    "surrogate.least_core"
)
"""These modules' methods come first, in this order, which programs that read a comparison may rely on."""

IN_EXTENSIONS = {
    "fair-private": "flce.extensions.secure_scores.methods:fair_private",
    "everybody-else": "flce.extensions.secure_scores.methods:everybody_else",
    "beta-shapley": "flce.extensions.baselines.beta_shapley:beta_shapley",
    "cgsv": "flce.extensions.baselines.cgsv:cgsv",
    "comfedsv": "flce.extensions.baselines.comfedsv:comfedsv",
    "fedce": "flce.extensions.baselines.fedce:fedce",
    "fedif": "flce.extensions.baselines.fedif:fedif",
    "in-run-shapley": "flce.extensions.baselines.in_run:in_run_shapley",
    "ipss": "flce.extensions.baselines.ipss:ipss",
    "maverick-shapley": "flce.extensions.baselines.maverick:maverick_shapley",
    "shapley-fl": "flce.extensions.baselines.shapley_fl:shapley_fl",
    "space": "flce.extensions.baselines.space:space",
}
"""Each of these is imported only when it is asked for."""


@cache
def built_in_methods() -> dict[str, str]:
    """Return each built-in method's "module:function" by its name."""
    prefix = f"{__package__}."
    found = [module.name for module in pkgutil.walk_packages([str(Path(__file__).parent)], prefix)]
    modules = dict.fromkeys([*(prefix + name for name in LISTED_FIRST.split()), *found])
    return {
        name: describe(function)
        for module in modules
        for function in list(vars(importlib.import_module(module)).values())
        if getattr(function, "__module__", None) == module and (name := traits_of(function).name)
    } | IN_EXTENSIONS


def method_names() -> list[str]:
    """Return the names of the built-in methods, and then those of installed packages."""
    return list({**built_in_methods(), **plugins.installed("method")})


def find_method(choice: str | Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], plugins.find("method", choice, built_in_methods()))
