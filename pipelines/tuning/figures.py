"""A study's history, and which settings mattered."""

import warnings

import numpy as np
import optuna
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from optuna.trial import FrozenTrial, TrialState

from flce.core.figures import COLOURS, figure


def draw_history(trials: list[FrozenTrial], title: str, metric: str) -> Figure:
    complete = [t for t in trials if t.state == TrialState.COMPLETE]
    pruned = [t for t in trials if t.state == TrialState.PRUNED and t.values]
    numbers, values = [t.number for t in complete], [t.values[0] for t in complete]
    with figure(6.5, 3.4) as drawing:
        axes = drawing.subplots()
        axes.scatter(numbers, values, s=18, label="complete")
        axes.step(numbers, np.maximum.accumulate(values), where="post", color=COLOURS[1], label="best so far")
        axes.scatter(
            [t.number for t in pruned], [t.values[0] for t in pruned], 18, "grey", marker="x", label="pruned"
        )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(title=title, xlabel="Trial", ylabel=f"Validation {metric}")
        drawing.legend(loc="outside lower center", ncols=3)
    return drawing


def importance_of(study: optuna.Study) -> dict[str, float]:
    """Return how much each setting mattered. That is unknown until two complete trials differ."""
    if len({t.values[0] for t in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])}) < 2:
        return {}
    with warnings.catch_warnings(action="ignore"):
        return optuna.importance.get_param_importances(study)


def draw_importance(importance: dict[str, float], title: str) -> Figure:
    with figure(6.5, 1.2 + 0.35 * len(importance)) as drawing:
        axes = drawing.subplots()
        axes.barh(list(importance)[::-1], list(importance.values())[::-1])
        axes.grid(axis="y", visible=False)
        axes.set(title=title, xlabel="Importance for the validation score")
    return drawing
