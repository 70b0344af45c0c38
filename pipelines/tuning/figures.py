"""A study's history, and which settings mattered."""

import warnings
from pathlib import Path

import numpy as np
import optuna
from matplotlib.ticker import MaxNLocator
from optuna.trial import TrialState

from flce.pipelines.figures import COLOURS, figure


def draw_history(study: optuna.Study, metric: str, path: Path) -> None:
    complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    pruned = [t for t in study.get_trials(deepcopy=False, states=[TrialState.PRUNED]) if t.values]
    numbers, values = [t.number for t in complete], [t.values[0] for t in complete]
    with figure(path, 6.5, 3.4) as drawing:
        axes = drawing.subplots()
        axes.scatter(numbers, values, s=18, label="complete")
        axes.step(numbers, np.maximum.accumulate(values), where="post", color=COLOURS[1], label="best so far")
        axes.scatter(
            [t.number for t in pruned], [t.values[0] for t in pruned], 18, "grey", marker="x", label="pruned"
        )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(title=study.study_name, xlabel="Trial", ylabel=f"Validation {metric}")
        drawing.legend(loc="outside lower center", ncols=3)


def draw_importance(study: optuna.Study, path: Path) -> None:
    """Draw nothing until two complete trials differ, since nothing can be said before."""
    if len({t.values[0] for t in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])}) < 2:
        return
    with warnings.catch_warnings(action="ignore"):
        importance = optuna.importance.get_param_importances(study)
    with figure(path, 6.5, 1.2 + 0.35 * len(importance)) as drawing:
        axes = drawing.subplots()
        axes.barh(list(importance)[::-1], list(importance.values())[::-1])
        axes.grid(axis="y", visible=False)
        axes.set(title=study.study_name, xlabel="Importance for the validation score")
