"""The metrics by name, found in the files of this folder."""

import importlib
import pkgutil
from functools import cache

from flce.core.tasks import ALL_METRICS
from flce.scoring import metrics
from flce.scoring.metrics.metric import Metric


@cache
def all_metrics() -> dict[str, type[Metric]]:
    files = pkgutil.iter_modules(metrics.__path__, f"{metrics.__name__}.")
    found = [value for file in files for value in vars(importlib.import_module(file.name)).values()]
    kinds = [value for value in found if isinstance(value, type) and issubclass(value, Metric)]
    return {kind.name: kind for kind in kinds if "name" in vars(kind)}


def extra_metrics() -> dict[str, type[Metric]]:
    """Return those that are scored only when they are the utility: all that `TASK_METRICS` does not list."""
    return {name: kind for name, kind in all_metrics().items() if name not in ALL_METRICS}


def is_negated(name: str) -> bool:
    """Say whether a utility is an error with a minus sign."""
    return name in all_metrics() and all_metrics()[name].is_negated
