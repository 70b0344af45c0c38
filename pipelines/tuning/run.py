"""One study, from what the user set to the terminal and MLflow."""

import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
import yaml
from optuna.trial import FrozenTrial, TrialState
from pydantic_core import to_jsonable_python

from flce.cluster.concurrency import cluster_at
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.options import describe
from flce.core.progress import Progress
from flce.data.federation import Federation
from flce.data.splits import validation_split
from flce.pipelines.artifacts import results_folder, surviving_a_full_disk
from flce.pipelines.inputs import Inputs, Output
from flce.pipelines.outcome import Outcome
from flce.pipelines.parsing import Values, take
from flce.pipelines.spreadsheets import write_csv
from flce.pipelines.summary import show_link
from flce.pipelines.terminal import out, show, table
from flce.pipelines.tuning import space, studies
from flce.pipelines.tuning.figures import draw_history, draw_importance
from flce.pipelines.tuning.search import Search, counted_trials
from flce.pipelines.tuning.settings import TuneSettings
from flce.pipelines.tuning.storage import lock, open_storage
from flce.tracking.runs import Run
from flce.valuing.repeats import mean_interval
from flce.valuing.settings import Settings
from flce.valuing.training_sources import PooledData

TEST_SEEDS = 5
log = logging.getLogger("flce")


def run_tune(values: Values, inputs: Inputs, run: Run, progress: Progress) -> Outcome:
    tune, federation, given = take(values, TuneSettings), inputs.source, inputs.settings
    assert isinstance(federation, Federation)
    about = studies.identity(federation, inputs.provenance, given)  # As --tuned does: before any model runs.
    source = PooledData(validation_split(federation, given.seed), given, progress)
    if source.utility.reads != "test":
        raise InputError(f"Tuning needs a test metric such as accuracy, not {source.utility.name}.")
    job, metric = source.evaluator.job, source.utility.name

    fixed = space.fixed_params(given)
    entries = space.read_space(tune.space, inputs.provenance.get("dataset"))
    names = sorted(entries.keys() - fixed.keys() - job.ignored_settings)
    if not names:
        raise InputError(
            "Every setting of the search space is fixed. Leave some flags out, or give a --space."
        )
    first = space.first_trial(names, job.training)
    distributions = {name: space.distribution(name, entries[name], first) for name in names}
    subject = digest(federation.digest, source.evaluator.fingerprint, metric, repr(distributions))
    name = f"{federation.name}-{subject[:8]}"
    run.tags({"mlflow.runName": f"tune on {federation.name}"})
    run.params(
        {**inputs.provenance, **source.settings.model_dump(mode="json", exclude=set(names)), "study": name}
    )
    run.params({name: entries[name] for name in names}, "space")

    with open_storage() as storage:
        with lock():
            pruner = optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=3, n_min_trials=3)
            study = optuna.create_study(
                storage=storage, pruner=pruner, study_name=name, direction="maximize", load_if_exists=True
            )
            study.set_user_attr("flce", {**about, "fixed": fixed, "last_run": time.time()})
        search = Search(
            study,
            distributions,
            first,
            source.federation,
            source.settings,
            metric,
            tune.trials,
            run,
            progress,
        )
        search.finish(_workers(tune, given, source.engine))
        best = _best(counted_trials(study))
        result = _judge(study, best, federation, given, metric, progress)
        defaults = to_jsonable_python(space.outside(distributions, first), fallback=describe)
        result |= {label: defaults | result[label] for label in ("best", "untuned")}
        run.params(result["best"], "best")
        for split in ("validation", "test"):
            run.metrics(result[split], split)
        unsaved = _save(study, metric, fixed | best.params, run, take(values, Output))
    return Outcome(result, lambda: _show(result, run), unsaved=unsaved)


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


def _best(trials: list[FrozenTrial]) -> FrozenTrial:
    if best := studies.best_trial(trials):
        return best
    if failed := [trial for trial in trials if "error" in trial.user_attrs]:
        raise InputError(
            f"No trial succeeded: {len(failed)} of {len(trials)} failed. "
            f"The first error was: {failed[0].user_attrs['error']} Correct that, and run the command again."
        )
    raise InputError("Every trial diverged. Give a --space with lower learning rates, and more --trials.")


def _judge(
    study: optuna.Study,
    best: FrozenTrial,
    federation: Federation,
    settings: Settings,
    metric: str,
    progress: Progress,
) -> Values:
    """Score the best and the untuned settings on the test set, which nothing has seen so far."""
    trials = counted_trials(study)
    failed = sum("error" in trial.user_attrs for trial in trials)
    untuned = next(trial for trial in trials if trial.user_attrs.get("untuned"))
    compared = {"tuned": best} | ({"untuned": untuned} if untuned.state == TrialState.COMPLETE else {})
    progress.start("Scoring on the test set", len(compared) * TEST_SEEDS)
    grand, scores = np.ones((1, len(federation.clients)), dtype=bool), {}
    for label, trial in compared.items():
        chosen = settings.replace(**space.as_settings(trial.params, settings.model_options))
        scores[label] = np.empty(TEST_SEEDS)
        for repeat in range(TEST_SEEDS):
            (scores[label][repeat],) = PooledData(federation, chosen.for_repeat(repeat), Progress()).game()(
                grand
            )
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


def _save(study: optuna.Study, metric: str, best: Values, run: Run, output: Output) -> str | None:
    """Write the study's files, and return why they are not in --output if that failed."""
    if output.tracking or output.output:
        with surviving_a_full_disk() as saving, results_folder(run, output.output) as folder:
            Path(folder, "best.yaml").write_text(
                yaml.safe_dump(space.as_settings(best, {})), encoding="utf-8"
            )
            write_csv(_trial_table(study), folder / "trials.csv")
            draw_history(study, metric, folder / "history.png")
            draw_importance(study, folder / "importance.png")
        return saving.error
    return None


def _trial_table(study: optuna.Study) -> pd.DataFrame:
    """Show the trials that raised an error as failed, although the study holds them as pruned."""
    trials: pd.DataFrame = study.trials_dataframe(("number", "state", "value", "params"))
    errors = trials.number.map(
        {t.number: t.user_attrs.get("error") for t in study.get_trials(deepcopy=False)}
    )
    if errors.notna().any():
        return trials.assign(state=trials.state.mask(errors.notna(), "FAIL"), error=errors)
    return trials


def _show(result: Values, run: Run) -> None:
    def cell(value: Any) -> str:
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    rows = [(name, result["untuned"][name], value) for name, value in result["best"].items()]
    for split in ("validation", "test"):
        untuned = result[split].get("untuned", "diverged or failed" if result["failed"] else "diverged")
        rows.append((f"{split} {result['utility']}", untuned, result[split]["tuned"]))
    show(out, table(["", "Untuned", "Tuned"], [[cell(value) for value in row] for row in rows]))
    out.print()
    if "gain_low" in (test := result["test"]):
        gain = (
            f"{test['tuned'] - test['untuned']:+z.4f} ({test['gain_low']:+z.4f} to {test['gain_high']:+z.4f})"
        )
        out.print(f"Gain on the test set, with its 95% interval over {TEST_SEEDS} training seeds: {gain}.")
    counts = f"{result['trials']} trials, {result['pruned']} pruned"
    counts += f", {result['failed']} failed" if result["failed"] else ""
    out.print(f"Study {result['study']}: {counts}. Use it with --tuned.")
    show_link(run, run.link)
