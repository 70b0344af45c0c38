"""One study, from what the user set to the terminal and MLflow."""

import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import yaml
from optuna.trial import TrialState

from flce.concurrency import cluster_at
from flce.data.federation import Federation, digest
from flce.data.splits import validation_split
from flce.errors import InputError
from flce.pipelines.artifacts import results_folder, surviving_a_full_disk
from flce.pipelines.flags import Values, take
from flce.pipelines.inputs import Inputs, Output
from flce.pipelines.outcome import Outcome
from flce.pipelines.spreadsheets import write_csv
from flce.pipelines.summary import show_link
from flce.pipelines.terminal import out, show, table
from flce.pipelines.tuning import space, studies
from flce.pipelines.tuning.figures import draw_history, draw_importance
from flce.pipelines.tuning.search import FINISHED, Search
from flce.pipelines.tuning.settings import TuneSettings
from flce.progress import Progress
from flce.repeats import mean_interval
from flce.settings import Settings
from flce.sources import FederatedData
from flce.tracking.runs import Run

TEST_SEEDS = 5
log = logging.getLogger("flce")


def run_tune(values: Values, inputs: Inputs, run: Run, progress: Progress) -> Outcome:
    tune, federation, given = take(values, TuneSettings), inputs.source, inputs.settings
    assert isinstance(federation, Federation)
    source = FederatedData(validation_split(federation, given.seed), given, progress)
    if source.utility.reads != "test":
        raise InputError(f"Tuning needs a test metric such as accuracy, not {source.utility.name}.")
    job, metric = source.scores.job, source.utility.name

    fixed = space.fixed_params(given)
    entries = space.read_space(tune.space, inputs.provenance.get("dataset"))
    names = sorted(entries.keys() - fixed.keys() - job.ignored_settings)
    if not names:
        raise InputError(
            "Every setting of the search space is fixed. Leave some flags out, or give a --space."
        )
    first = space.first_trial(names, job.training)
    distributions = {name: space.distribution(name, entries[name], first.get(name)) for name in names}
    name = (
        f"{federation.name}-{digest(federation.digest, job.fingerprint(), metric, repr(distributions))[:8]}"
    )
    run.tags({"mlflow.runName": f"tune on {federation.name}"})
    run.params(
        {**inputs.provenance, **source.settings.model_dump(mode="json", exclude=set(names)), "study": name}
    )
    run.params({name: entries[name] for name in names}, "space")

    with studies.open_storage() as storage:
        with studies.lock():
            pruner = optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=3, n_min_trials=3)
            study = optuna.create_study(
                storage=storage, pruner=pruner, study_name=name, direction="maximize", load_if_exists=True
            )
            about = studies.identity(federation, inputs.provenance, given)
            study.set_user_attr("flce", {**about, "fixed": fixed, "last_run": time.time()})
        search = Search(
            study, distributions, first, job.federation, source.settings, metric, tune.trials, run, progress
        )
        search.finish(_workers(tune, given, source.engine))
        result = _judge(study, federation, given, metric, progress)
        run.params(result["best"], "best")
        for split in ("validation", "test"):
            run.metrics(result[split], split)
        _save(study, result, fixed, run, take(values, Output))
    return Outcome(result, lambda: _show(result, run))


def _workers(tune: TuneSettings, settings: Settings, engine: str | None) -> int:
    if settings.scheduler:
        return len(cluster_at(settings.scheduler).workers())
    if tune.workers > 1 and engine != "compiled":
        log.warning(
            "The %s engine runs one trial at a time in a process. For more workers, start this command "
            "several times, or use --scheduler.",
            engine,
        )
        return 1
    return tune.workers


def _judge(
    study: optuna.Study, federation: Federation, settings: Settings, metric: str, progress: Progress
) -> Values:
    """Score the best and the untuned settings on the test set, which nothing has seen so far."""
    trials = study.get_trials(states=FINISHED)
    if (best := studies.best_trial(trials)) is None:
        raise InputError("Every trial diverged. Give a --space with lower learning rates, and more --trials.")
    untuned = next(trial for trial in trials if trial.user_attrs.get("untuned"))
    compared = {"tuned": best} | ({"untuned": untuned} if untuned.state == TrialState.COMPLETE else {})
    progress.start("Scoring on the test set", len(compared) * TEST_SEEDS)
    grand, scores = np.ones((1, len(federation.clients)), dtype=bool), {}
    for label, trial in compared.items():
        chosen = settings.replace(**space.as_settings(trial.params, settings.model_options))
        scores[label] = np.empty(TEST_SEEDS)
        for repeat in range(TEST_SEEDS):
            (scores[label][repeat],) = FederatedData(
                federation, chosen.for_repeat(repeat), Progress()
            ).game()(grand)
            progress.advance(1)
    test = {label: float(values.mean()) for label, values in scores.items()}
    if "untuned" in scores:
        low, high = mean_interval(scores["tuned"] - scores["untuned"])
        test |= {"gain_low": float(low), "gain_high": float(high)}
    return {
        "study": study.study_name,
        "utility": metric,
        "trials": len(trials),
        "pruned": sum(trial.state == TrialState.PRUNED for trial in trials),
        "best": best.params,
        "untuned": untuned.params,
        "validation": {label: trial.values[0] for label, trial in compared.items()},
        "test": test,
    }


def _save(study: optuna.Study, result: Values, fixed: Values, run: Run, output: Output) -> None:
    if output.tracking or output.output:
        with surviving_a_full_disk(), results_folder(run, output.output) as folder:
            best = space.as_settings({**fixed, **result["best"]}, {})
            Path(folder, "best.yaml").write_text(yaml.safe_dump(best), encoding="utf-8")
            write_csv(study.trials_dataframe(("number", "state", "value", "params")), folder / "trials.csv")
            draw_history(study, result["utility"], folder / "history.png")
            draw_importance(study, folder / "importance.png")


def _show(result: Values, run: Run) -> None:
    def cell(value: Any) -> str:
        return "diverged" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)

    rows = [(name, result["untuned"][name], value) for name, value in result["best"].items()]
    for split in ("validation", "test"):
        rows.append((f"{split} {result['utility']}", result[split].get("untuned"), result[split]["tuned"]))
    show(out, table(["", "Untuned", "Tuned"], [[cell(value) for value in row] for row in rows]))
    out.print()
    if "gain_low" in (test := result["test"]):
        gain = (
            f"{test['tuned'] - test['untuned']:+z.4f} ({test['gain_low']:+z.4f} to {test['gain_high']:+z.4f})"
        )
        out.print(f"Gain on the test set, with its 95% interval over {TEST_SEEDS} training seeds: {gain}.")
    out.print(
        f"Study {result['study']}: {result['trials']} trials, {result['pruned']} pruned. Use it with --tuned."
    )
    show_link(run, run.link)
