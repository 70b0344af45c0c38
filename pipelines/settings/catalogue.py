"""What users choose by name, each with a line that says what it is."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib.resources import files
from pkgutil import resolve_name
from typing import Any

import yaml

from flce.core import plugins
from flce.data.builtin.catalogue import DATASETS, dataset_config


@cache
def written_lines() -> dict[str, dict[str, str]]:
    return dict(yaml.safe_load((files("flce.configs") / "catalogue.yaml").read_text("utf-8")))


def _described(kind: str, built_in: Mapping[str, Any], plugin: plugins.PluginKind) -> dict[str, str]:
    written, installed = written_lines()[kind], plugins.installed(plugin)
    others = {name: plugins.find(plugin, name, built_in) for name in built_in if name not in written}
    return (
        written
        | {name: (inspect.getdoc(found) or "").partition("\n")[0] for name, found in others.items()}
        | {name: f"Installed, as {entry.value}." for name, entry in installed.items() if name not in built_in}
    )


def _listed_in(place: str, kind: str, plugin: plugins.PluginKind) -> dict[str, str]:
    found = resolve_name(place)
    return _described(kind, found() if callable(found) else found, plugin)


def _utilities() -> dict[str, str]:
    from flce.scoring.metrics.catalogue import all_metrics

    scores = {name: f"The model's score: {metric.meaning}." for name, metric in all_metrics().items()}
    return scores | _listed_in("flce.utilities.catalogue:UTILITIES", "utilities", "utility")


KINDS: dict[str, Callable[[], dict[str, str]]] = {
    "methods": partial(_listed_in, "flce.estimators.catalogue:built_in_methods", "methods", "method"),
    "utilities": _utilities,
    "models": lambda: written_lines()["models"],
    "strategies": partial(_listed_in, "flce.training.strategies:STRATEGIES", "strategies", "strategy"),
    "datasets": lambda: {name: dataset_config(name).description for name in DATASETS},
    "attacks": partial(_listed_in, "flce.data.attacks.catalogue:ATTACKS", "attacks", "attack"),
}
"""Each function returns the lines by name, and imports only what its own kind needs."""

CHOSEN_BY = {
    "method": "methods", "methods": "methods", "utility": "utilities", "model": "models",
    "strategy": "strategies", "dataset": "datasets", "datasets": "datasets", "attack": "attacks",
}  # fmt: skip
"""The kind that each setting chooses from."""
