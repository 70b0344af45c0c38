"""One search for training settings, and how it is saved and logged."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import optuna
import pandas as pd
import yaml
from optuna.trial import FrozenTrial, TrialState
from pydantic_core import to_jsonable_python

from flce.clients.clients import PooledData
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.features import Need, require
from flce.core.options import describe
from flce.core.progress import Progress
from flce.core.settings import take
from flce.core.tasks import TASK_METRICS
from flce.data.split.hold_out import validation_split
from flce.evaluators.cluster.concurrency import cluster_at
from flce.models.stepwise.catalogue import step_model_named
from flce.pipelines.outputs.saving import results_folder, surviving_a_full_disk
from flce.pipelines.outputs.spreadsheets import write_csv
from flce.pipelines.settings.values import Values
from flce.pipelines.tuning import lookup, space
from flce.pipelines.tuning.database import lock, open_storage
from flce.pipelines.tuning.figures import draw_history, draw_importance, importance_of
from flce.pipelines.tuning.search import Search, counted_trials
from flce.pipelines.tuning.settings import TuneSettings
from flce.settings import Settings
from flce.sources.open import clients_of, kind_of, open_source, with_default_utility
from flce.sources.source import Source
from flce.tracking.runs import Run
from flce.tracking.trials import log_trial, mark_best_trial
from flce.training.settings import Training
from flce.valuing.uncertainty.averaging import mean_interval

TEST_SEEDS = 5
log = logging.getLogger("flce")


@dataclass(frozen=True, eq=False)
class Tuning:
    summary: Values
    """What `--json` prints."""
    best: Values
    """The recommended trial's parameters, with the tunable settings that the user fixed."""
    table: pd.DataFrame
    """A row per trial."""
    trials: list[FrozenTrial]
    importance: dict[str, float]
    log_search: Callable[[Run], None]
    """Logs the settings and the new trials to another run, as they were logged during the search."""


def run_tune(
    values: Values, subject: object, given: Settings, provenance: Values, run: Run, progress: Progress
) -> Tuning:
    """Search, and log each trial to `run` as it ends. `provenance` is empty for data from Python."""
    tune = take(values, TuneSettings)
    require(kind_of(subject), "tuning")
    clients = cast(PooledData, clients_of(subject))
    federation = clients.data
    # This comes first, as it does for --tuned: running a user's model may change its code's digest.
    about = lookup.identity(federation, provenance, given)
    validation = clients.on(validation_split(clients.table, given.seed))
    source = open_source(validation, _with_utility(clients, given), progress)
    if source.utility.reads != "test":
        raise InputError(f"Tuning needs a test metric such as accuracy, not {source.utility.name}.")
    metric, fixed, estimator = source.utility.name, space.fixed_params(given), _estimator(source)

    if estimator is not None and tune.space is None:
        entries = space.scikit_space(estimator)
    elif (stepwise := step_model_named(given.model)) and tune.space is None:
        entries = {space.OPTION + name: entry for name, entry in stepwise.search_space.items()}
    else:
        entries = space.read_space(tune.space, provenance.get("dataset") if provenance else federation.name)
    names = sorted(entries.keys() - fixed.keys() - (space.NUMBERS.keys() - source.applies))
    if not names:
        raise InputError(
            "Every setting of the search space is fixed, or has no effect on this model. Leave some options "
            "out, or give a --space."
        )
    first = space.first_trial(names, Training.part_of(source.settings), estimator)
    distributions = {name: space.distribution(name, entries[name], first) for name in names}
    key = digest(federation.digest, source.learners[0].evaluator.fingerprint, metric, repr(distributions))
    name = f"{federation.name}-{key[:8]}"

    def log_settings(run: Run) -> None:
        run.tags({"mlflow.runName": f"tune on {federation.name}"})
        unused = set() if source.offers(Need.ROUNDS) else Training.model_fields.keys() - source.applies
        logged = source.settings.model_dump(mode="json", exclude={*names, *unused})
        run.params({**provenance, **logged, "study": name})
        run.params({name: entries[name] for name in names}, "space")

    def log_search(run: Run) -> None:
        log_settings(run)
        for trial in search.finished:
            with run.child(f"trial {trial.number}", "trial") as child:
                child.params(trial.params)
                log_trial(child, name, trial, metric)

    log_settings(run)
    with open_storage() as storage:
        with lock():
            pruner = optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=3, n_min_trials=3)
            study = optuna.create_study(
                storage=storage, pruner=pruner, study_name=name, direction="maximize", load_if_exists=True
            )
            if not provenance:  # The study may be one of `flce tune`, which knew the data's files.
                about["data"] = study.user_attrs.get("flce", about)["data"]
            study.set_user_attr("flce", {**about, "fixed": fixed, "last_run": time.time()})
        search = Search(
            study, distributions, first, validation, source.settings, metric, tune.trials, run, progress
        )
        search.finish(_workers(tune, source))
        best = _best(counted_trials(study))
        result = _score_on_test_set(study, best, clients, source.settings, metric, progress)
        is_rejected = result["test"]["tuned"] < result["test"].get("untuned", -np.inf)
        study.set_user_attr(lookup.REJECTED, best.number if is_rejected else None)
        if is_rejected:
            best = lookup.untuned_trial(counted_trials(study))
        result |= {"recommended": best.params, "recommended_trial": best.number}
        defaults = to_jsonable_python(space.outside(distributions, first), fallback=describe)
        result |= {label: defaults | result[label] for label in ("best", "untuned", "recommended")}
        trials, importance = study.get_trials(deepcopy=False), importance_of(study)
        return Tuning(result, fixed | best.params, _trial_table(study), trials, importance, log_search)


def publish_tuning(tuning: Tuning, run: Run, output: Path | None) -> None:
    """Log the best settings and their scores, and write the files to MLflow and to `output`."""
    if not (run.store or output):
        return
    summary = tuning.summary
    run.params(summary["recommended"], "best")
    if summary["best"] != summary["recommended"]:
        run.params(summary["best"], "rejected")
    mark_best_trial(run, summary["study"], summary["recommended_trial"])
    for split in ("validation", "test"):
        run.metrics(summary[split], split)
    with surviving_a_full_disk(run), results_folder(run, output) as folder:
        best = yaml.safe_dump(space.as_settings(tuning.best, {}))
        (folder / "best.yaml").write_text(best, encoding="utf-8")
        write_csv(tuning.table, folder / "trials.csv")
        draw_history(tuning.trials, summary["study"], summary["utility"]).savefig(folder / "history.png")
        if tuning.importance:
            draw_importance(tuning.importance, summary["study"]).savefig(folder / "importance.png")


def _with_utility(clients: PooledData, settings: Settings) -> Settings:
    """Name the utility that a valuation would use. The validation split alone might suggest another."""
    schema = clients.schema
    settings, why = with_default_utility(settings, schema.classes, clients.class_counts())
    if why:
        log.info("%s", why)
    if settings.utility or settings.metric or not schema.classes:
        return settings
    return settings.replace(utility=TASK_METRICS[schema.task][0])


def _estimator(source: Source) -> Any:
    """Return the model if it has scikit-learn's interface, and else None."""
    return getattr(getattr(source.learners[0].evaluator, "fitter", None), "estimator", None)


def _workers(tune: TuneSettings, source: Source) -> int:
    if scheduler := source.settings.scheduler:
        return len(cluster_at(scheduler).workers())
    if tune.workers > 1 and not (source.engine == "compiled" and source.offers(Need.ROUNDS)):
        log.warning(
            "%s runs one trial at a time in a process. For more workers, start this command "
            "several times, or use --scheduler.",
            f"The {source.engine} engine" if source.offers(Need.ROUNDS) else "This kind of training",
        )
        return 1
    return tune.workers


def _best(trials: list[FrozenTrial]) -> FrozenTrial:
    if best := lookup.best_trial(trials):
        return best
    if failed := [trial for trial in trials if "error" in trial.user_attrs]:
        raise InputError(
            f"No trial succeeded: {len(failed)} of {len(trials)} failed. "
            f"The first error was: {failed[0].user_attrs['error']} Correct that, and run the command again."
        )
    raise InputError("Every trial diverged. Give a --space with lower learning rates, and more --trials.")


def _score_on_test_set(
    study: optuna.Study,
    best: FrozenTrial,
    clients: PooledData,
    settings: Settings,
    metric: str,
    progress: Progress,
) -> Values:
    """Score the best and the untuned settings on the test set, which nothing has seen so far."""
    trials = counted_trials(study)
    failed = sum("error" in trial.user_attrs for trial in trials)
    untuned = lookup.untuned_trial(trials)
    compared = {"tuned": best} | ({"untuned": untuned} if untuned.state == TrialState.COMPLETE else {})
    progress.start("Scoring on the test set", len(compared) * TEST_SEEDS)
    grand, scores = np.ones((1, len(clients.names)), dtype=bool), {}
    for label, trial in compared.items():
        chosen = settings.replace(**space.as_settings(trial.params, settings.model_options))
        scores[label] = np.empty(TEST_SEEDS)
        for repeat in range(TEST_SEEDS):
            game = open_source(clients, chosen.for_repeat(repeat), Progress()).game()
            (scores[label][repeat],) = game(grand)
            progress.advance(1)
    test = {label: float(values.mean()) for label, values in scores.items()}
    if "untuned" in scores:
        low, high = mean_interval(scores["tuned"] - scores["untuned"])
        test |= {"gain_low": float(low), "gain_high": float(high)}
    return {
        "study": study.study_name,
        "utility": metric,
        "trials": len(trials),
        "pruned": sum(trial.state == TrialState.PRUNED for trial in trials) - failed,
        "failed": failed,
        "best": best.params,
        "untuned": untuned.params,
        "validation": {label: trial.values[0] for label, trial in compared.items()},
        "test": test,
    }


def _trial_table(study: optuna.Study) -> pd.DataFrame:
    """Show the trials that raised an error as failed, although the study holds them as pruned."""
    trials: pd.DataFrame = study.trials_dataframe(("number", "state", "value", "params"))
    causes = {trial.number: trial.user_attrs.get("error") for trial in study.get_trials(deepcopy=False)}
    errors = trials.number.map(causes)
    if errors.notna().any():
        return trials.assign(state=trials.state.mask(errors.notna(), "FAIL"), error=errors)
    return trials
