"""flce ledger"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click
from pydantic import Field

from flce.core.errors import InputError
from flce.core.settings import Validated, take
from flce.pipelines.settings.shared import Output, Stored
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.parsing import command

if TYPE_CHECKING:
    from flce.pipelines.python.ledger import Ledger

ONLY_JSON = {"tracking", "experiment", "output"}


class LedgerFile(Validated):
    ledger: Path = Field(Path("ledger.jsonl"), description="The ledger's file; by default ledger.jsonl.")


class PeriodName(Validated):
    period: str | None = Field(None, description="The period's name, such as 2026-Q1.")


class Deciding(Validated):
    client: str | None = Field(None, description="The client whose amount it is.")
    amount: str | float | None = Field(None, description="A part of the client's amount; by default all.")


class Adding(Validated):
    separate: bool = Field(
        False, description="Confirm that this is another period than the one it resembles, and pay both."
    )


class Correcting(Validated):
    anyway: bool = Field(False, description="Take a result that is not fit to pay by, or otherwise in doubt.")


class Reason(Validated):
    reason: str | None = Field(None, max_length=1_000, description="Why, for the record.")


class OwnMethod(Validated):
    method: str | None = Field(None, description="Your own method, which runs only if you name it.")


class Exporting(Validated):
    output: Path = Field(Path(), description="The folder to write to; by default the working folder.")


class Checking(Validated):
    fingerprint: str | None = Field(None, description="An entry's fingerprint that you kept elsewhere.")
    result: tuple[str, ...] = Field((), description="A period's folder or run, to compare. Repeat for more.")


@command(
    {"Options": [Stored, PeriodName, Reason, Adding, OwnMethod, LedgerFile, Output]},
    without=ONLY_JSON,
    argument="result",
)
def add(values: Values) -> None:
    """Enter RESULT, a folder or a run's id, as a new period. It must divide a pot.

    A result that is not fit to pay by, or that pays a flagged client, needs a --reason. So does one from a
    method of your own, unless you name that with --method, so that its contributions are computed again.
    To change a period that is booked, use flce ledger correct.
    """
    period, result = _period(values), take(values, Stored).result or ""
    method, separate = take(values, OwnMethod).method, take(values, Adding).separate
    _open(values).add(result, period, reason=_reason(values), method=method, separate=separate)
    _show(values)


@command(
    {"Options": [Stored, PeriodName, Reason, Correcting, OwnMethod, LedgerFile, Output]},
    without=ONLY_JSON,
    argument="result",
)
def correct(values: Values) -> None:
    """Replace a period's amounts with RESULT's. Show the differences still to pay.

    Any period can be corrected, any number of times. It needs a --reason. Once the differences have been
    paid and recovered, record that with flce ledger settle.
    """
    period, result = _period(values), take(values, Stored).result or ""
    method, anyway = take(values, OwnMethod).method, take(values, Correcting).anyway
    _open(values).correct(result, period, reason=_reason(values), method=method, anyway=anyway)
    _show(values)


@command({"Options": [PeriodName, Reason, LedgerFile, Output]}, without=ONLY_JSON)
def cancel(values: Values) -> None:
    """Take back a period that should not have been booked. It needs a --reason."""
    _open(values).cancel(_period(values), reason=_reason(values))
    _show(values)


_on_a_client = command(
    {"Options": [Deciding, Reason, PeriodName, LedgerFile, Output]}, without=ONLY_JSON, argument="client"
)


@_on_a_client
def settle(values: Values) -> None:
    """Record that a period's differences were made good. CLIENT limits it to one client's."""
    whose, period = take(values, Deciding), _period(values)
    _open(values).settle(period, client=whose.client, amount=whose.amount, reason=_reason(values))
    _show(values)


@_on_a_client
def write_off(values: Values) -> None:
    """Let CLIENT keep what it was overpaid for a period. It needs a --reason."""
    _decide(values, _open(values).write_off)


@_on_a_client
def release(values: Values) -> None:
    """Pay CLIENT what is withheld from it for a period."""
    _decide(values, _open(values).release)


@_on_a_client
def forfeit(values: Values) -> None:
    """Never pay CLIENT what is withheld from it for a period. It goes to nobody else."""
    _decide(values, _open(values).forfeit)


@command({"Options": [LedgerFile, Output]}, without=ONLY_JSON, argument="ledger")
def show(values: Values) -> None:
    """Print the entries, the totals and what is still to pay. LEDGER is ledger.jsonl by default."""
    _show(values)


@command({"Options": [LedgerFile, Exporting, Output]}, without=ONLY_JSON - {"output"}, argument="ledger")
def export(values: Values) -> None:
    """Write a page to read or print, spreadsheets and a chart. LEDGER is ledger.jsonl by default."""
    from flce.pipelines.terminal.console import out
    from flce.pipelines.terminal.jobs import print_result

    paths = _open(values).export(take(values, Exporting).output)
    print_result(values, {"files": paths}, lambda: out.print(f"Wrote {', '.join(map(str, paths))}."))


@command({"Options": [LedgerFile, Checking, Output]}, without=ONLY_JSON, argument="ledger")
def verify(values: Values) -> int:
    """Check that no entry was edited, removed or moved. LEDGER is ledger.jsonl by default.

    The status is 1 if a check fails. Only --fingerprint shows that entries were cut off the end.
    """
    from flce.pipelines.terminal.checks import show_verdict
    from flce.pipelines.terminal.jobs import print_result

    checking = take(values, Checking)
    found = _open(values).verify(checking.fingerprint, checking.result)
    print_result(values, found, lambda: show_verdict(found))
    return int(not found["verified"])


ledger = click.Group(
    "ledger",
    [add, correct, cancel, settle, write_off, release, forfeit, show, export, verify],
    help="Keep each period's valuation and payouts, every entry chained to the last by its fingerprint.",
)


def _open(values: Values) -> "Ledger":
    from flce.pipelines.python.ledger import Ledger

    return Ledger(take(values, LedgerFile).ledger)


def _required(value: str | None, name: str) -> str:
    if value is None:
        raise InputError(f"Name the {name} with --{name}.")
    return value


def _period(values: Values) -> str:
    return _required(take(values, PeriodName).period, "period")


def _reason(values: Values) -> str:
    return take(values, Reason).reason or ""


def _decide(values: Values, decide: Callable[..., str]) -> None:
    deciding = take(values, Deciding)
    client = _required(deciding.client, "client")
    decide(client, _period(values), amount=deciding.amount, reason=_reason(values))
    _show(values)


def _show(values: Values) -> None:
    from flce.pipelines.python.ledger import read_ledger
    from flce.pipelines.terminal.jobs import print_result
    from flce.pipelines.terminal.ledgers import ledger_summary, show_ledger

    entries, accounts = read_ledger(_open(values).path)
    print_result(values, ledger_summary(entries, accounts), lambda: show_ledger(entries, accounts))
