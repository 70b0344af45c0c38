"""`flce.compare`, `flce.tune`, `flce.benchmark`, `flce.report` and `flce.track`.

They print nothing, and write results only to an `output` folder that is given. Only `track` uses MLflow.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from flce.api import as_subject
from flce.audit.verify.replay import is_plug_in, traits
from flce.core.errors import InputError, suggest
from flce.core.features import Need, offers
from flce.core.progress import Progress, each_message_once
from flce.core.settings import take
from flce.core.valuation import Valuation
from flce.data.federation import Federation
from flce.data.load.settings import DataSettings
from flce.extensions.vertical.federation import VerticalFederation
from flce.pipelines.comparison.contest import by_name
from flce.pipelines.comparison.run import run_compare
from flce.pipelines.comparison.settings import CompareSettings
from flce.pipelines.estimate.logged import own_code, plain_settings
from flce.pipelines.estimate.open import Inputs
from flce.pipelines.estimate.run import examine_and_pay
from flce.pipelines.estimate.settings import NOT_FOR_COMPARISONS, Keeping, PayoutSettings
from flce.pipelines.outputs.folders import check_output
from flce.pipelines.outputs.saving import NotSaved
from flce.pipelines.python.results import (
    BenchmarkResult,
    ComparisonResult,
    ReportResult,
    Result,
    Tracked,
    TuningResult,
)
from flce.pipelines.report.notices import log_first_warnings
from flce.pipelines.settings.values import Values
from flce.pipelines.studies.run import plan_studies, run_study
from flce.pipelines.studies.settings import Selection
from flce.pipelines.studies.study import find_studies
from flce.pipelines.tuning import space
from flce.pipelines.tuning.run import run_tune
from flce.pipelines.tuning.settings import TuneSettings
from flce.settings import MethodSettings, Settings
from flce.sources.open import open_source
from flce.tracking.runs import Run, start_run
from flce.valuing.runner import MethodChoice

Folder = str | PathLike[str]
R = TypeVar("R", bound=Result)
log = logging.getLogger("flce")


@each_message_once()
def compare(
    source: Any,
    methods: Sequence[str | Callable[..., Any]] = (),
    *,
    clients: Iterable[Any] | None = None,
    output: Folder | None = None,
    **settings: Any,
) -> ComparisonResult:
    """Run several methods on one game, and rank them.

    Args:
        source: Whatever `estimate` takes, with `clients` if it is a function.
        methods: Names, `module:function` or functions. By default, all that fit the source.
        output: A folder for the files that `flce compare --output` writes.
        settings: Those of `estimate` but `method`, and also `seeds`, `other_seeds`, `pot` and `flags`.
    """
    own = {"seeds", "other_seeds", *PayoutSettings.model_fields} - NOT_FOR_COMPARISONS
    _check_names(settings, {*Settings.model_fields, *own, "methods"} - {"method"})
    choices = _methods(methods)
    inputs = Inputs(as_subject(source, clients), take(settings, Settings))
    folder = _folder(output, "compare", by_name(choices))
    return _saved(ComparisonResult(run_compare(settings, inputs, Progress(), choices)), folder)


@each_message_once()
def tune(
    federation: Federation | VerticalFederation, *, output: Folder | None = None, **settings: Any
) -> TuningResult:
    """Search for the training settings that suit a federation. The study is kept in the cache folder.

    Args:
        federation: What `load_dataset`, `load_table` or `load_arrays` returns.
        output: A folder for the files that `flce tune --output` writes.
        settings: `trials`, `space`, `workers`, `utility`, and those for training and execution. A training
            setting that is given is fixed, and not searched.
    """
    unused = {*MethodSettings.model_fields, "empty"}
    _check_names(settings, {*Settings.model_fields, *TuneSettings.model_fields} - unused)
    given, folder = take(settings, Settings), _folder(output, "tune")
    tuning = run_tune(settings, federation, given, {}, Run(), Progress())
    return _saved(TuningResult(tuning, given.given() | space.as_settings(tuning.best, {})), folder)


@each_message_once()
def benchmark(
    study: str | PathLike[str],
    *,
    variants: Sequence[str | Callable[..., Any]] = (),
    output: Folder | None = None,
    **settings: Any,
) -> BenchmarkResult:
    """Run one study. Finished cells are kept in the cache folder, so a second call goes on where it was.

    Args:
        study: A bundled study's name, or a YAML file.
        variants: Some of the study's variants, or other methods as names, `module:function` or functions.
        output: The study's tables and figures go to a folder of its name in here.
        settings: The other options of `flce benchmark`, such as `dataset`, `seeds` and `rounds`. With
            `utilities`, the folder of an earlier ground-truth study, nothing is trained.
    """
    known = {*Selection.model_fields, *DataSettings.model_fields, *Settings.model_fields}
    _check_names(settings, known - {"seed", "repeats", "method", "method_options"})
    named = by_name(_methods(variants))
    values = {**settings, "study": str(study), "variants": list(named)}
    if (count := len(find_studies(take(values, Selection).study))) != 1:
        raise InputError(f"{study!r} stands for {count} studies. Call benchmark once for each study.")
    functions = {name: choice for name, choice in named.items() if callable(choice)}
    ((declared, cells),) = plan_studies(values, functions)
    folder = _folder(output and Path(output, declared.name), "benchmark")
    result = run_study(declared, cells, values, Progress())
    if result.findings is None:
        raise InputError(f"Every cell of {declared.name} failed. The first error: {result.cells.error[0]}")
    return _saved(BenchmarkResult(result, result.findings), folder)


def report(
    valuation: Valuation,
    source: Any = None,
    *,
    pot: str | float | Decimal | None = None,
    currency: str | None = None,
    period: str | None = None,
    withhold_flagged: bool | None = None,
    statements: bool = False,
    keep_model: bool | None = None,
    output: Folder | None = None,
    **settings: Any,
) -> ReportResult:
    """Look for clients to flag, divide a pot, and make the page for those who are paid.

    Args:
        valuation: What `estimate` or `load_valuation` returns.
        source: The federation or recording that was valued. Without it, only the record is examined.
        pot: An amount of money to divide, such as 25000 or "€ 25 000".
        currency: The pot's currency, if `pot` names none.
        period: The period that is paid for, such as "2026-Q1". The report and the statements show it.
        withhold_flagged: By default, flagged clients' amounts are held back, and nobody else gets them. True
            also holds back those of unexamined clients, and False pays everybody.
        statements: Add to the files a page for each client that shows only its own figures.
        keep_model: By default, the joint model is trained on all rows of `source`, and kept unless it
            contains rows. True keeps even such a model, and False trains none.
        output: A folder for the report and the record, which `flce verify` can check.
        settings: Your own `model`, `metric`, `utility` or `strategy` if the valuation used one, since code
            that a valuation names is never run. The other settings come from the valuation.
    """
    if not isinstance(valuation, Valuation):
        raise InputError(f"Cannot report a {type(valuation).__name__}. Give what estimate returns.")
    withholding = {} if withhold_flagged is None else {"withhold_flagged": withhold_flagged}
    given = {"pot": pot, "currency": currency, "period": period, "statements": statements}
    payout = PayoutSettings.parse(given | withholding)
    folder = _folder(output, "estimate")
    if source is None or valuation.kind == "table":
        Settings.parse(settings)  # They have no effect, but a mistyped name is still an error.
        inputs, has_rows = None, offers(valuation.kind, Need.OWN_ROWS)
        if traits(valuation).reads_profiles and not is_plug_in(valuation) and has_rows:
            log.warning(
                "%s read the clients' profiles, so flce verify will need the data. To save the profiles, "
                "use flce.report(valuation, federation).",
                valuation.method,
            )
    else:
        inputs = _as_valued(valuation, source, settings)
    keeping = Keeping.parse({} if keep_model is None else {"keep_model": keep_model})
    result = examine_and_pay(valuation, inputs, payout, keeping)
    log_first_warnings(valuation, result.audit)
    return _saved(ReportResult(result), folder)


def track(result: Valuation | Result, experiment: str | None = None) -> Tracked:
    """Log a result to MLflow as its command would, and return the run's id and link.

    Args:
        result: What `estimate`, `report`, `compare`, `tune` or `benchmark` returns.
        experiment: The MLflow experiment; by default flce. The store is MLFLOW_TRACKING_URI, or else
            mlflow.db in the working folder.
    """
    if isinstance(result, Valuation):
        result = report(result)
    if not isinstance(result, Result):
        raise InputError(
            f"Cannot track a {type(result).__name__}. Give what estimate, report, compare, tune or benchmark "
            "returns."
        )
    with start_run(result._command, result._command, experiment) as run:
        link = result._publish(run, None)
    if run.id is None or link is None:
        raise InputError("MLflow failed before the whole result was logged. Track it again once it is back.")
    return Tracked(run.id, link)


def _as_valued(valuation: Valuation, source: Any, given: Values) -> Inputs:
    """Return the source with the settings that it was valued under. Other data would give false flags."""
    trains = offers(valuation.kind, Need.TRAINING)
    for kind, code in own_code(valuation).items():
        # An attack is part of the federation, and a recording holds its own model, metric and strategy.
        if kind not in given and (kind == "utility" or (trains and kind != "attack")):
            raise InputError(
                f"This valuation used the {kind} {code}, and report runs no code that a valuation names. "
                f"Pass it yourself, as {kind}=..."
            )
    names = Settings.model_fields if trains else ("utility", "utility_options", "owners")
    logged = {name: value for name, value in plain_settings(valuation).items() if name in names}
    applicant = {"applicant": valuation.applicant["name"]} if valuation.applicant else {}
    inputs = Inputs(source, Settings.parse(logged | applicant | given))
    if open_source(source, inputs.settings, Progress()).describe()["digest"] != valuation.data["digest"]:
        raise InputError("This source is not the one that was valued. Give that one, or leave it out.")
    return inputs


def _methods(methods: Any) -> list[MethodChoice]:
    """Also take a single function, or names with commas between them."""
    if isinstance(methods, str):
        return list(CompareSettings.parse({"methods": methods}).methods)
    choices = list(methods) if isinstance(methods, Iterable) else [methods]
    for choice in choices:
        if not (isinstance(choice, str) or callable(choice)):
            raise InputError(f"Bad method {choice!r}. Give a name, module:function or a function.")
    return choices


def _check_names(settings: Values, known: set[str]) -> None:
    for name in sorted(settings.keys() - known)[:1]:
        raise InputError(f"Unknown setting {name!r}. {suggest(name, sorted(known))}")


def _folder(output: Folder | None, command: str, methods: Iterable[str] = ()) -> Path | None:
    """Check before the work that the result can be written."""
    folder = Path(output).expanduser() if output else None
    check_output(folder, command, methods)
    return folder


def _saved(result: R, folder: Path | None) -> R:
    if folder:
        result._publish(run := Run(), folder)
        if run.unsaved:
            raise NotSaved(run.unsaved)
    return result
