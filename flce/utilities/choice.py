"""Which utility a valuation uses, and whether its source can supply it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from flce.core import plugins
from flce.core.errors import InputError, choose
from flce.core.options import first_parameter, name_of, resolve_options
from flce.core.tasks import ALL_METRICS
from flce.data.schema import Schema
from flce.scoring.metrics.catalogue import extra_metrics, is_negated
from flce.scoring.metrics.metric import Metric
from flce.utilities.catalogue import UTILITIES
from flce.utilities.settings import GameSettings

RARE = 0.05
"""A class is rare below this share of the rows, unless that is over half of an even share."""
DOMINANT = 2 / 3
"""If one class has more of the rows, accuracy hardly moves. benchmarks/default_utility.py measures this."""
log = logging.getLogger("flce")


@dataclass(frozen=True)
class Utility:
    name: str
    reads: str
    """Its function's first parameter, "test" for a test metric, or "game" where the user gave the game."""
    build: Callable[..., Any] | None = None
    options: dict[str, Any] = field(default_factory=dict)


def needs_test(settings: GameSettings) -> bool:
    """Whether the utility is a score on a test set."""
    utility = settings.utility
    if utility is None or utility in (*ALL_METRICS, *extra_metrics()):
        return True
    # Any other plain name that no utility has may be that of the user's own metric.
    is_name = isinstance(utility, str) and ":" not in utility
    return is_name and utility not in UTILITIES and utility not in plugins.installed("utility")


def needs_hold_out(settings: GameSettings) -> bool:
    """Whether rows must be kept from training: for a test set, or for the scores that clients report."""
    return needs_test(settings) or settings.utility == "self-reported"


def find_utility(choice: str | Callable[..., Any]) -> Callable[..., Any]:
    """Return the function that builds a utility's game."""
    return cast(Callable[..., Any], plugins.find("utility", choice, UTILITIES))


def choose_utility(settings: GameSettings, metrics: Sequence[str], own: str | None = None) -> Utility:
    """Resolve the settings, given the test metrics that there are: none without a test set.

    The default is the user's `own` metric, or else the first.
    """
    if not needs_test(settings):
        assert settings.utility is not None
        name = name_of(settings.utility)
        build = find_utility(settings.utility)
        if (reads := first_parameter(build)) not in ("federation", "history", "columns"):
            raise InputError(f"The first parameter of the utility {name} must be `federation` or `history`.")
        return Utility(name, reads, build, resolve_options(name, build, settings.utility_options))

    name = str(settings.utility or own or next(iter(metrics), "accuracy"))
    choose("utility", name, dict.fromkeys([*metrics, *ALL_METRICS, *extra_metrics(), *UTILITIES]))
    if not metrics:
        raise InputError(
            f"The utility {name} needs a test set. Give one, or choose from: {', '.join(UTILITIES)}."
        )
    if name not in metrics:
        raise InputError(f"The utility {name} does not suit this task. Choose from: {', '.join(metrics)}.")
    options = {}
    if name in extra_metrics():
        options = resolve_options(name, extra_metrics()[name].build, settings.utility_options)
    elif settings.utility_options:
        raise InputError(f"The utility {name} has no options. Leave out --utility-option.")
    if is_negated(name) and settings.empty == "zero":
        log.warning(
            "With --empty zero, no model at all counts as a perfect %s, so contributions sum to a loss. "
            "Use --empty constant.",
            name,
        )
    return Utility(name, "test", options=options)


def extra_metric(settings: GameSettings, schema: Schema) -> Metric | None:
    """Return the metric that must be scored beside the usual ones, if the utility is such a one."""
    if not isinstance(settings.utility, str) or (kind := extra_metrics().get(settings.utility)) is None:
        return None
    if kind.tasks == ("binary",) and schema.task == "multiclass":
        raise InputError(
            f"The utility {kind.name} needs two classes, and the target has {len(schema.classes)}. "
            "Choose balanced-accuracy, macro-f1, auc or cost."
        )
    if schema.task not in kind.tasks:
        return None
    return kind.build(schema.classes, **resolve_options(kind.name, kind.build, settings.utility_options))


def default_for_classes(classes: Sequence[str], counts: np.ndarray) -> tuple[dict[str, Any], str] | None:
    """Return the settings of a utility that suits these counts by class, and why, if accuracy does not."""
    held, shares = np.flatnonzero(counts), counts / counts.sum()
    rarest, commonest = int(held[counts[held].argmin()]), int(counts.argmax())
    options = {}
    if shares[rarest] < min(RARE, 0.5 / len(held)):
        name = "average-precision" if len(classes) == 2 else "balanced-accuracy"
        options = {"of": "negative"} if len(classes) == 2 and rarest == 0 else {}
        cause = f"only {100 * shares[rarest]:.2g}% of the rows are of class {classes[rarest]!r}"
    elif shares[commonest] > DOMINANT:
        name = "auc"
        cause = f"{shares[commonest]:.0%} of the rows are of class {classes[commonest]!r}"
    else:
        return None
    reason = f"The utility is {name}, because {cause}, so accuracy would hardly move."
    return {"utility": name, "utility_options": options}, f"{reason} Choose another with --utility."
