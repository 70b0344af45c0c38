"""`flce.Ledger`, on which the commands of `flce ledger` rest too."""

import logging
from collections.abc import Iterable
from decimal import Decimal
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from matplotlib.figure import Figure

from flce.audit.accounts import Accounts, broken_rules, loosely, period_of
from flce.audit.ledger import Decision, Entry, Event, Period, append_entry, broken_links, read_entries
from flce.audit.money import currency_code, parse_money
from flce.core.errors import InputError
from flce.core.folders import mark_booked
from flce.pipelines.outputs.ledger_files import draw_ledger, periods_table, totals_table, write_ledger_files
from flce.pipelines.report.notices import withholding_warning
from flce.pipelines.verification.ledger import check_ledger, verified_result

Location = str | PathLike[str]
Typed = str | float | Decimal
Settlement = Literal["release", "forfeit"]
log = logging.getLogger("flce")


class Ledger:
    """The valuations and payouts of a consortium's periods, in one file. The first `add` creates it.

    `add`, `release` and `forfeit` return the new entry's fingerprint, which vouches for all entries so far.
    """

    def __init__(self, path: Location) -> None:
        self.path = Path(path).expanduser()

    def add(
        self, result: Location, period: str, *, reason: str | None = None, method: str | None = None
    ) -> str:
        """Enter a result under a period's name. It is a folder or a run's id, and must divide a pot.

        A result that is not fit to pay by, or pays a flagged client, needs a `reason`, which is recorded.
        So does one whose contributions cannot be computed again. A method of your own is run for that only
        if you name it as `method`.
        """
        if not isinstance(result, str | PathLike):
            raise InputError("Give the folder of a saved result, such as the `output` of flce.report.")
        valuation, audit, folder, why_not_replayed = verified_result(fspath(result), method)
        if audit.paid_unexamined:
            raise InputError(
                f"{withholding_warning(audit)} Run flce estimate again, or pay everybody unexamined with "
                f"flce report {result} --no-withhold-flagged."
            )
        event = period_of(str(period).strip(), valuation, audit, str(reason or "").strip() or None)
        paid = [flag.client for flag in audit.flags or () if float((audit.payouts or {}).get(flag.client, 0))]
        if paid and not event.reason:
            raise InputError(
                f"This result pays {paid[0]!r}, which is flagged. Withhold that with flce report {result} "
                "--withhold-flagged, or say why it is paid with --reason."
            )
        if valuation.why_unfit and not event.reason:
            raise InputError(f"{valuation.why_unfit} To book them all the same, say why with --reason.")
        if why_not_replayed and not event.reason:
            raise InputError(
                f"The contributions were not computed again. {why_not_replayed} To book them on trust, or "
                f"after flce verify {result} has checked them against the data, say so with --reason."
            )

        def next_event(entries: list[Entry]) -> Event:
            accounts = _sound_accounts(entries, self.path)
            earlier = list(accounts.periods.values())
            accounts.enter(event)
            _check_likely_mistakes(event, earlier)
            if folder:
                mark_booked(folder, event.result, event.period, self.path)
            return event

        return append_entry(self.path, next_event).fingerprint

    def release(
        self, client: str, period: str, *, amount: Typed | None = None, reason: str | None = None
    ) -> str:
        """Pay a client what is withheld from it for a period, or only `amount` of that."""
        return self._decide("release", str(client), str(period).strip(), amount, reason)

    def forfeit(
        self, client: str, period: str, *, amount: Typed | None = None, reason: str | None = None
    ) -> str:
        """Settle that a withheld amount, or `amount` of it, is never paid. It goes to no other client."""
        return self._decide("forfeit", str(client), str(period).strip(), amount, reason)

    def totals(self) -> pd.DataFrame:
        """Return a row for each client and currency, with what is `paid`, `withheld` and `forfeited`."""
        return totals_table(read_ledger(self.path)[1])

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each period and client: those amounts, its share and its contribution."""
        return periods_table(read_ledger(self.path)[1])

    def plot(self) -> Figure:
        """Return a chart of the shares and amounts over the periods."""
        return draw_ledger(read_ledger(self.path)[1])

    def export(self, output: Location) -> list[Path]:
        """Write a workbook, CSV files and the chart to a folder, and return their paths."""
        folder = Path(output).expanduser()
        return [folder / name for name in write_ledger_files(*read_ledger(self.path), folder, self.path)]

    def verify(self, fingerprint: str | None = None, results: Iterable[Location] = ()) -> dict[str, Any]:
        """Return `verified`, the last `fingerprint` and the `checks`, as `flce ledger verify --json` does.

        Args:
            fingerprint: One that an entry had when it was added, and that you kept apart from the ledger.
            results: Folders or runs' ids, to compare with their periods.
        """
        results = [results] if isinstance(results, str | PathLike) else results
        return check_ledger(self.path, fingerprint, [fspath(result) for result in results])

    def __repr__(self) -> str:
        return f"Ledger({str(self.path)!r})"

    def _decide(
        self, kind: Settlement, client: str, period: str, amount: Typed | None, reason: str | None
    ) -> str:
        money = None if amount is None else parse_money(amount, what="amount")
        read_ledger(self.path)  # A ledger that is not there is refused before anything is created.

        def next_event(entries: list[Entry]) -> Event:
            accounts = _sound_accounts(entries, self.path)
            withheld = accounts.withheld(period, client)
            if money and money.currency and currency_code(money.currency) != accounts.currency(period):
                stated = accounts.currency(period) or "no stated currency"
                raise InputError(f"{period!r} is in {stated}, not {money.currency}. Give the amount alone.")
            moved = str(money.amount if money else withheld)
            event = Decision(kind=kind, period=period, client=client, amount=moved, reason=reason)
            accounts.enter(event)
            return event

        return append_entry(self.path, next_event).fingerprint


def read_ledger(path: Path) -> tuple[list[Entry], Accounts]:
    if not (entries := read_entries(path)):
        raise InputError(f"{path} has no entries. Add one with flce ledger add.")
    return entries, _sound_accounts(entries, path)


def _sound_accounts(entries: list[Entry], path: Path) -> Accounts:
    """A ledger that has been tampered with gives no totals, and takes no more entries."""
    for problem in (*broken_links(entries), *broken_rules(entries)):
        raise InputError(
            f"{path} does not verify. {problem} Restore a copy; flce ledger verify lists all faults."
        )
    return Accounts(entry.event for entry in entries)


def _check_likely_mistakes(new: Period, earlier: list[Period]) -> None:
    """Stop at what would split a client's totals for good. Point out what leaves them right."""
    known = {client for period in earlier for client in period.clients}
    spellings = {loosely(client): client for client in sorted(known - new.clients.keys())}
    for client in (name for name in new.clients if name not in known and loosely(name) in spellings):
        if not new.reason:
            old_name = spellings[loosely(client)]
            raise InputError(
                f"{client!r} would count as a new client, apart from {old_name!r}. Value it under the old "
                f'name, with --owner "{old_name}={client}". If they are two clients, say so with --reason.'
            )
    if earlier and currency_code(new.currency) != currency_code(earlier[-1].currency):
        now, before = (period.currency or "no stated currency" for period in (new, earlier[-1]))
        log.warning("This period is in %s, and the last in %s. Their totals are kept apart.", now, before)
    figures = {client: own.contribution for client, own in new.clients.items()}
    for old in earlier:
        if figures == {client: own.contribution for client, own in old.clients.items()}:
            log.warning(
                "The contributions are exactly those of %r. Check that this is the new data.", old.period
            )
