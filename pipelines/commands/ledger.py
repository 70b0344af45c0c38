"""flce ledger"""

from pathlib import Path
from typing import TYPE_CHECKING

import click
from pydantic import Field

from flce.core.errors import InputError
from flce.core.settings import Validated
from flce.pipelines.settings.shared import Output, Stored
from flce.pipelines.settings.values import Values, take
from flce.pipelines.terminal.parsing import command

if TYPE_CHECKING:
    from flce.pipelines.python.ledger import Ledger

ONLY_JSON = {"tracking", "experiment", "output"}


class LedgerFile(Validated):
    ledger: Path = Field(Path("ledger.jsonl"), description="The ledger's file; by default ledger.jsonl.")


class PeriodName(Validated):
    period: str | None = Field(None, description="The period's name, such as 2026-Q1.")


class Deciding(Validated):
    client: str | None = Field(None, description="The client whose amount is withheld.")
    amount: str | float | None = Field(None, description="A part of the withheld amount; by default all.")


class Reason(Validated):
    reason: str | None = Field(None, max_length=1_000, description="Why, for the record.")


class OwnMethod(Validated):
    method: str | None = Field(None, description="The own method that was used. Naming it lets it run.")


class Exporting(Validated):
    output: Path = Field(Path(), description="The folder to write to; by default the working folder.")


class Checking(Validated):
    fingerprint: str | None = Field(None, description="An entry's fingerprint that you kept elsewhere.")
    result: tuple[str, ...] = Field((), description="A period's folder or run, to compare. Repeat for more.")


@command(
    {"Options": [Stored, PeriodName, Reason, OwnMethod, LedgerFile, Output]},
    without=ONLY_JSON,
    argument="result",
)
def add(values: Values) -> None:
    """Enter RESULT, a folder or a run's id, as a period. It must divide a pot.

    A result that is not fit to pay by, or that pays a flagged client, needs a --reason. So does one from a
    method of your own, unless you name that with --method, so that its contributions are computed again.
    """
    period, book = _required(take(values, PeriodName).period, "period"), _open(values)
    reason, method = take(values, Reason).reason, take(values, OwnMethod).method
    book.add(take(values, Stored).result or "", period, reason=reason, method=method)
    _show(values, book.path)


@command(
    {"Options": [Deciding, Reason, PeriodName, LedgerFile, Output]}, without=ONLY_JSON, argument="client"
)
def release(values: Values) -> None:
    """Pay CLIENT what is withheld from it for a period."""
    _decide(values, releasing=True)


@command(
    {"Options": [Deciding, Reason, PeriodName, LedgerFile, Output]}, without=ONLY_JSON, argument="client"
)
def forfeit(values: Values) -> None:
    """Cancel what is withheld from CLIENT for a period. It goes to nobody else."""
    _decide(values, releasing=False)


@command({"Options": [LedgerFile, Output]}, without=ONLY_JSON, argument="ledger")
def show(values: Values) -> None:
    """Print the entries and each client's totals. LEDGER is ledger.jsonl by default."""
    _show(values, _open(values).path)


@command({"Options": [LedgerFile, Exporting, Output]}, without=ONLY_JSON - {"output"}, argument="ledger")
def export(values: Values) -> None:
    """Write a workbook, CSV files and a chart over time. LEDGER is ledger.jsonl by default."""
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
    [add, show, release, forfeit, export, verify],
    help="Keep each period's valuation and payouts, every entry chained to the last by its fingerprint.",
)


def _open(values: Values) -> "Ledger":
    from flce.pipelines.python.ledger import Ledger

    return Ledger(take(values, LedgerFile).ledger)


def _required(value: str | None, name: str) -> str:
    if value is None:
        raise InputError(f"Name the {name} with --{name}.")
    return value


def _decide(values: Values, *, releasing: bool) -> None:
    deciding, book = take(values, Deciding), _open(values)
    client = _required(deciding.client, "client")
    period = _required(take(values, PeriodName).period, "period")
    decide = book.release if releasing else book.forfeit
    decide(client, period, amount=deciding.amount, reason=take(values, Reason).reason)
    _show(values, book.path)


def _show(values: Values, path: Path) -> None:
    from flce.pipelines.python.ledger import read_ledger
    from flce.pipelines.terminal.jobs import print_result
    from flce.pipelines.terminal.ledgers import ledger_summary, show_ledger

    entries, accounts = read_ledger(path)
    print_result(values, ledger_summary(entries, accounts), lambda: show_ledger(entries, accounts))
