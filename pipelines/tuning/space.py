"""The search space: a range or a list of choices for each setting."""

import json
import math
import re
import warnings
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from flce.core.errors import InputError, choose
from flce.core.settings import Validated
from flce.models.scikit import declared_arguments, parameters
from flce.pipelines.settings.config import read_config, typed
from flce.training.settings import Training

NUMBERS = {"lr": float, "hidden": int, "batch_size": int, "rounds": int, "local_epochs": int}
OPTION = "model_options."
BUNDLED = Path(str(resources.files("flce.configs"))) / "spaces"


class _Range(Validated):
    low: float
    high: float
    log: bool = False


def read_space(path: Path | None, dataset: str | None) -> dict[str, Any]:
    """Return each setting's entry. A model's arguments are named `model_options.NAME`."""
    own = BUNDLED / f"{dataset}.yaml"
    entries = read_config(path or (own if own.exists() else BUNDLED / "default.yaml"))
    options = entries.pop("model_options", {})
    if not isinstance(options, dict):
        raise InputError(f"model_options in {path} must map each argument to a range or a list.")
    for name in entries:
        choose("setting to tune", name, {**NUMBERS, "model_options": None})
    return entries | {OPTION + name: entry for name, entry in options.items()}


def scikit_space(estimator: Any) -> dict[str, Any]:
    """Return the bundled entries for a scikit-learn model, or for the steps of a pipeline."""
    spaces = read_config(BUNDLED / "models/scikit-learn.yaml")
    steps = {"": estimator} | {f"{name}__": value for name, value in parameters(estimator).items()}
    entries: dict[str, Any] = {}
    for prefix, step in steps.items():
        kind = re.sub("classifier|regressor", "", type(step).__name__.lower())
        entries |= {f"{OPTION}{prefix}{option}": entry for option, entry in spaces.get(kind, {}).items()}
    if not entries:
        raise InputError(
            f"There is no bundled search space for {type(estimator).__name__}. Give a --space that lists its "
            "parameters under model_options."
        )
    return entries


def fixed_params(training: Training) -> dict[str, Any]:
    """Return the tunable settings that the user gave, which neither a search nor its result overrides."""
    numbers = {name: value for name, value in training.given().items() if name in NUMBERS}
    return numbers | {OPTION + name: value for name, value in training.model_options.items()}


def first_trial(names: list[str], training: Training, estimator: Any = None) -> dict[str, Any]:
    """Return the values that apply without tuning. A model's argument with no default is left out.

    `estimator` is the model, if it has scikit-learn's interface.
    """
    arguments = declared_arguments(training).values()
    defaults = {each.name: each.default for each in arguments if each.default is not each.empty}
    values = {name: getattr(training, name) for name in NUMBERS}
    values |= {name: defaults[name] for name in (NUMBERS.keys() & defaults) - training.given().keys()}
    values |= {OPTION + name: default for name, default in (defaults | parameters(estimator)).items()}
    return {name: values[name] for name in names if name in values}


def distribution(name: str, entry: Any, first: Mapping[str, Any]) -> BaseDistribution:
    """Turn a list or a `{low, high, log}` into a distribution, widened to the first trial if it can be."""
    default = [first[name]] if name in first else []
    try:
        if isinstance(entry, list):
            choices = typed(entry)
            for value in choices if name in NUMBERS else ():
                Training.parse({name: value})
            held = [value for value in default if _can_be_chosen(name, value) and value not in choices]
            # Optuna stores a choice that is a list well, but warns each time that it reads one.
            warnings.filterwarnings("ignore", "Choices for a categorical distribution")
            return CategoricalDistribution(choices + held)
        if not isinstance(entry, dict):
            raise ValueError("write {low: ..., high: ...} or a list of choices")
        span = _Range.parse(entry)
        if span.low > span.high:
            raise ValueError("low is above high")
        for value in (span.low, span.high) if name in NUMBERS else ():
            Training.parse({name: value})
        held = [value for value in default if _fits_a_range(value, span.log)]
        low, high = min(span.low, *held, span.high), max(span.low, *held, span.high)
        numbers = [typed(entry["low"]), typed(entry["high"]), *(v for v in default if isinstance(v, float))]
        whole = all(isinstance(value, int) for value in numbers)
        if NUMBERS.get(name, int if whole else float) is int:
            return IntDistribution(int(low), int(high), log=span.log)
        return FloatDistribution(low, high, log=span.log)
    except (ValueError, TypeError) as error:
        raise InputError(f"Bad search space for {name}: {str(error).rstrip('.')}.") from None


def outside(space: Mapping[str, BaseDistribution], first: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model's defaults that their distributions cannot hold, such as 0 in a log range."""

    def is_held(name: str) -> bool:
        if isinstance(found := space[name], FloatDistribution | IntDistribution):
            return _fits_a_range(first[name], found.log)
        return _can_be_chosen(name, first[name])

    return {name: value for name, value in first.items() if not is_held(name)}


def _fits_a_range(value: Any, log: bool) -> bool:
    return isinstance(value, int | float) and math.isfinite(value) and (value > 0 or not log)


def _can_be_chosen(name: str, value: Any) -> bool:
    """A study stores its choices as JSON, which would turn a tuple into a list and cannot hold a class."""
    if name in NUMBERS or isinstance(value, float):
        return isinstance(value, int | float)
    try:
        return bool(json.loads(json.dumps(value)) == value)
    except (TypeError, ValueError):
        return False


def as_settings(params: Mapping[str, Any], model_options: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a trial's parameters into settings, beside the model's arguments that were not searched."""
    searched = {name.removeprefix(OPTION): value for name, value in params.items() if name.startswith(OPTION)}
    options = {**model_options, **searched}
    numbers = {name: value for name, value in params.items() if name in NUMBERS}
    return {**numbers, "model_options": options} if options else numbers
