"""The runs of a tuning study's trials: logging each, marking the best, and linking to it from other runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from flce.core.digests import digest
from flce.tracking.runs import Run
from flce.tracking.views import as_text, link

TRIAL_TAG, BEST_TAG = "flce.trial", "flce.best_trial_of"
"""Their values are digests, since a study's name is a user's text and cannot be quoted in a search."""
MARK = " (best)"


@dataclass(frozen=True)
class EndedTrial:
    number: int
    params: dict[str, Any]
    value: float | None
    """The validation score, or None if the trial was pruned."""
    curve: list[float]


def log_trial(run: Run, study: str, trial: EndedTrial, metric: str) -> None:
    state = "pruned" if trial.value is None else "complete"
    run.tags({TRIAL_TAG: digest(study, trial.number), "optuna.state": state})
    run.metrics({metric: trial.value, "rounds_trained": len(trial.curve) or None}, "validation")
    run.series({metric: trial.curve}, "learning", first_step=1)


def mark_best_trial(run: Run, study: str, number: int) -> None:
    """Name and mark the trial's run, which a resumed study may have logged earlier, and link to it."""
    for earlier, name in _find(run, BEST_TAG, digest(study)):
        earlier.shared_tags({"mlflow.runName": name.removesuffix(MARK)})
        earlier.remove_tags(BEST_TAG, "mlflow.runColor")
    run.tags({"flce.best_trial": number})
    shown = f"trial {number}"
    for best, _ in _find(run, TRIAL_TAG, digest(study, number))[:1]:
        best.shared_tags(
            {BEST_TAG: digest(study), "mlflow.runName": shown + MARK, "mlflow.runColor": "#d62728"}
        )
        shown = link(shown, best.link)
    run.describe([f"The recommended settings are those of {shown}."])


def link_to_best_trial(run: Run, settings: Mapping[str, Any]) -> None:
    """If `--tuned` took any settings, and their trial is in this store, link to it from the run's page."""
    if taken := settings.get("tuned_settings"):
        for trial, _ in _find(run, TRIAL_TAG, digest(settings["tuned"], settings["tuned_trial"]))[:1]:
            run.tags({"flce.tuned_by": trial.id})
            shown = link(f"trial {settings['tuned_trial']}", trial.link)
            run.describe([f"These settings are those of {shown}: {as_text(', '.join(sorted(taken)))}."])


def _find(run: Run, tag: str, value: str) -> list[tuple[Run, str]]:
    """Return the runs with a tag in all of the store's experiments, with their names, the latest first."""
    if not (run.store and run.id):
        return []
    experiments = [found.experiment_id for found in run.store.call("search_experiments") or ()]
    runs = run.store.call("search_runs", experiments, f"tags.`{tag}` = '{value}'") or ()
    return [(Run(run.store, r.info.experiment_id, r.info.run_id), r.info.run_name) for r in runs]
