"""Every check of a result: its seals, its arithmetic, its files, its run and, if given, its data."""

from pathlib import Path

from flce.audit.stored import NAME, Audit, broken_seals, changed_files
from flce.audit.verify.checks import Check, checked, differences
from flce.audit.verify.retraining import check_source
from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.core.settings import take
from flce.core.text import as_option
from flce.core.valuation import Valuation
from flce.estimators.catalogue import find_method
from flce.pipelines.estimate.logged import own_code, settings_to_reopen
from flce.pipelines.estimate.open import Inputs
from flce.pipelines.report.files import CSV, PAGE, WORKBOOK, SavedResult, changed_page
from flce.pipelines.settings.values import SOURCES, Values
from flce.pipelines.verification.recomputing import attempt, check_figures
from flce.pipelines.verification.settings import Verifying
from flce.tracking.audits import logged_and_expected
from flce.utilities.choice import find_utility, needs_test
from flce.utilities.settings import GameSettings


def run_checks(saved: SavedResult, inputs: Inputs | None, values: Values, progress: Progress) -> list[Check]:
    """Run every check that the verifier's options allow. Without `inputs`, nothing is trained again."""
    valuation, audit, folder, run_id = saved
    verifying = take(values, Verifying)
    for kind, find in (("method", find_method), ("utility", _find_utility), ("strategy", _find_strategy)):
        if values.get(kind):
            find(values[kind])  # A mistyped option is the verifier's mistake, and no fault of the result.
    progress.start("Recomputing", None)
    checks = [
        # Seals come later, since they name only a file or a field, and these name the client and amount.
        *check_figures(valuation, audit, folder, inputs, verifying.method),
        *attempt("Seals", lambda: [_check_seals(valuation, audit, folder)]),
        *(attempt("MLflow", lambda: [_check_run(run_id, valuation, audit)]) if run_id else []),
        *attempt("Retraining", lambda: _check_data(valuation, inputs, values, progress)),
    ]
    is_rerun = (checks[-1].name, checks[-1].status) == ("Retraining", "passed")
    if is_rerun and valuation.diagnostics.get("replayable") is False and checks[0].status == "not checked":
        checks[0] = checked("Contributions", f"Ran {valuation.method} again on the data.", [])
    return checks


def needed_checks(values: Values) -> list[str]:
    """Name the checks without which nothing is verified. Whoever gives the data asks for retraining."""
    return ["Contributions", "Retraining"] if _gives_source(values) else ["Contributions"]


def retraining_settings(valuation: Valuation, values: Values) -> Values | None:
    """Return the settings that open the source, or None if it is not given or needs unnamed code."""
    if not _gives_source(values):
        for name in sorted(values.keys() - {"result", "json_", "threads", "method"})[:1]:
            raise InputError(f"{as_option(name)} has no effect without the data. Add it, or leave this out.")
        return None
    settings = settings_to_reopen(valuation, values)
    return settings if own_code(valuation).keys() <= values.keys() else None


def _gives_source(values: Values) -> bool:
    return any(values.get(name) for name in (*SOURCES, "live"))


def _find_utility(name: str) -> None:
    if not needs_test(GameSettings(utility=name)):
        find_utility(name)


def _find_strategy(name: str) -> None:
    from flce.training.strategies import find_strategy  # It imports torch.

    find_strategy(name)


def _check_seals(valuation: Valuation, audit: Audit | None, folder: Path) -> Check:
    if audit is not None:
        problems = [*broken_seals(audit, valuation, folder), *changed_files(audit, folder)]
        problems += changed_page(audit, folder)
        detail = "Compared every field, column and file, and the flags, with its digest."
        return checked("Seals", detail, problems)
    if any((folder / name).exists() for name in (PAGE, CSV, WORKBOOK)):
        return checked("Seals", "There is a report, but nothing behind it.", [f"{NAME} is missing."])
    reason = f"There is no {NAME}, so a changed setting or timing would not show."
    return Check("Seals", "not checked", reason)


def _check_run(run_id: str, valuation: Valuation, audit: Audit | None) -> Check:
    logged, expected = logged_and_expected(run_id, valuation, audit)
    problems = (
        f"MLflow: {key} is {logged[key]}, but the files give {expected[key]}."
        if len(str(logged[key])) < 100
        else next(differences(f"MLflow: {key}", logged[key], expected[key]))
        for key in logged
        if logged[key] != expected[key]
    )
    return checked("MLflow", f"Compared {len(logged):,} metrics and parameters with the files.", problems)


def _check_data(
    valuation: Valuation, inputs: Inputs | None, values: Values, progress: Progress
) -> list[Check]:
    if not _gives_source(values):
        option = next((name for name in ("live", *SOURCES) if valuation.settings.get(name)), "data")
        reason = f"The utilities are taken on trust. Give --{option} to test them."
        return [Check("Retraining", "not checked", reason)]
    if inputs is None:
        reasons = (
            f"The {kind} {code} is not part of flce. If you trust its code, name it with --{kind}."
            for kind, code in own_code(valuation).items()
            if kind not in values
        )
        return [Check("Retraining", "not checked", " ".join(reasons))]
    verifying = take(values, Verifying)
    return check_source(
        valuation,
        inputs.subject,
        inputs.settings,
        progress,
        sample=verifying.sample,
        tolerance=verifying.tolerance,
        named=verifying.method,
    )
