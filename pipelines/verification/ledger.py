"""The checks of a ledger: its chain, its sums, a known fingerprint, and the results behind it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flce.audit.accounts import broken_rules, period_of
from flce.audit.ledger import Entry, Period, Unreadable, broken_links, read_entries
from flce.audit.stored import Audit
from flce.audit.verify.checks import Check, checked, differences, verdict
from flce.core.errors import InputError
from flce.core.folders import REPLACED
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.pipelines.outputs.formats import counted
from flce.pipelines.report.files import open_result
from flce.pipelines.verification.run import needed_checks, run_checks

NEWER_FIELDS = ("fit_to_pay", "data_digest", "rounds")
"""The entries of earlier releases lack these."""


class NotVerified(InputError):
    """A result fails its own checks."""


class Payable(NamedTuple):
    valuation: Valuation
    audit: Audit
    folder: Path | None
    """A run has none."""
    why_not_replayed: str | None
    """Set if the contributions could not be computed again, and so are taken on trust."""


def verified_result(result: str | None, method: str | None = None) -> Payable:
    """Open a result that divides a pot, and in which `flce verify` finds no fault.

    A user's own method is run only if it is named as `method`.
    """
    with open_result(result) as saved:
        checks = run_checks(saved, None, {"method": method} if method else {}, Progress())
    for problem in (problem for check in checks for problem in check.problems):
        raise NotVerified(f"{result} does not verify: {problem} See flce verify {result}.")
    if saved.audit is None or saved.audit.pot is None:
        raise InputError(f"{result} divides no pot. Give it one first: flce report {result} --pot AMOUNT")
    skipped = (
        check.detail for check in checks if check.name in needed_checks({}) and check.status != "passed"
    )
    return Payable(saved.valuation, saved.audit, None if saved.run_id else saved.folder, next(skipped, None))


def check_ledger(path: Path, known: str | None, results: Sequence[str]) -> dict[str, Any]:
    """Return the verdict, with the last entry's fingerprint. `known` is one that the verifier was given."""
    try:
        entries = read_entries(path)
    except Unreadable as error:
        return verdict([checked("Chain", "The ledger could not be read.", [str(error)])], None)
    links = broken_links(entries) if entries else ["The ledger is empty."]
    checks = [
        checked("Chain", f"Followed the fingerprints to entry {len(entries):,}.", links),
        checked(
            "Sums", "Added up each pot, and what was corrected, released and settled.", broken_rules(entries)
        ),
        _check_known(entries, known),
        _check_results(entries, results),
    ]
    return verdict(checks, entries[-1].fingerprint if entries else None)


def _check_known(entries: list[Entry], known: str | None) -> Check:
    name = "Known fingerprint"
    if known is None:
        reason = "Entries cut off the end, or a ledger written afresh, would not show. Give --fingerprint."
        return Check(name, "not checked", reason)
    known = known.strip().lower()
    if len(known) != 64 or known.strip("0123456789abcdef"):
        raise InputError(
            f"Bad fingerprint {known[:70]!r}. Give all 64 characters, as flce ledger printed them."
        )
    for entry in (entry for entry in entries if entry.fingerprint == known):
        later = " It does not vouch for the entries after that one." * (entry is not entries[-1])
        return checked(name, f"It is that of entry {entry.number:,} of {len(entries):,}.{later}", [])
    problem = "No entry has it: entries have been cut off the end or rewritten, or it is not this ledger's."
    return checked(name, "Looked for it among the entries.", [problem])


def _check_results(entries: list[Entry], results: Sequence[str]) -> Check:
    if not results:
        reason = "The amounts are taken on trust. Give --result for each period."
        return Check("Results", "not checked", reason)
    periods = [entry.event for entry in entries if isinstance(entry.event, Period)]
    problems = [problem for result in results for problem in _result_differs(result, periods)]
    given, held = counted(len(results), "result"), counted(len({each.period for each in periods}), "period")
    return checked("Results", f"Compared {given} with the ledger's {held}.", problems)


def _result_differs(result: str, periods: list[Period]) -> Iterator[str]:
    try:
        valuation, audit, folder, _ = verified_result(result)
    except NotVerified as error:
        yield str(error)
        return
    for stated in (period for period in periods if period.result == audit.fingerprint):
        expected = period_of(stated.period, valuation, audit, stated.reason)
        unstated = {"kind", *(name for name in NEWER_FIELDS if name not in stated.model_fields_set)}
        yield from differences(
            stated.period, stated.model_dump(exclude=unstated), expected.model_dump(exclude=unstated)
        )
    if any(period.result == audit.fingerprint for period in periods):
        return
    yield f"No period has the fingerprint of {result}: it was not added, or it has been reported again since."
    for period in periods:
        if folder and (kept := folder / REPLACED / period.result[:12]).is_dir():
            yield f"The result that was booked as {period.period!r} is kept in {kept}. Name that folder."
