"""`flce.Ledger`, on which the commands of `flce ledger` rest too."""

import logging
import shlex
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from matplotlib.figure import Figure

from flce.audit.accounts import Accounts, broken_rules, how_to_correct, loosely, period_of
from flce.audit.ledger import (
    Cancellation,
    Decision,
    Entry,
    Event,
    Period,
    Settlement,
    append_entry,
    broken_links,
    read_entries,
)
from flce.audit.likenesses import respelled_clients, same_data, same_name
from flce.audit.money import Money, currency_code, currency_in_words, parse_money
from flce.core.errors import InputError
from flce.core.folders import mark_booked
from flce.pipelines.outputs.ledger_chart import draw_ledger
from flce.pipelines.outputs.ledger_files import (
    differences_table,
    periods_table,
    totals_table,
    write_ledger_files,
)
from flce.pipelines.report.ledger_page import render_ledger
from flce.pipelines.report.notices import withholding_warning
from flce.pipelines.verification.ledger import Payable, check_ledger, verified_result

Location = str | PathLike[str]
Typed = str | float | Decimal
log = logging.getLogger("flce")


class Ledger:
    """The valuations and payouts of a consortium's periods, in one file. The first `add` creates it.

    Each call that adds an entry returns its fingerprint, which vouches for all entries so far.
    """

    def __init__(self, path: Location) -> None:
        self.path = Path(path).expanduser()

    def add(
        self,
        result: Location,
        period: str,
        *,
        reason: str | None = None,
        method: str | None = None,
        separate: bool = False,
    ) -> str:
        """Enter a result as a new period. It is a folder or a run's id, and must divide a pot.

        A result that is not fit to pay by, or pays a flagged client, needs a `reason`, which is recorded.
        So does one whose contributions cannot be computed again. A method of your own is run for that only
        if you name it as `method`. One that looks like a booked period is refused, unless you confirm that
        it is `separate`, and is to be paid on top of that one.
        """
        payable = _payable(result, method)
        event = period_of(period, payable.valuation, payable.audit, _text(reason))

        def next_event(entries: list[Entry]) -> Event:
            accounts = _sound_accounts(entries, self.path)
            earlier = accounts.in_force()
            accounts.refuse_repeat(event)
            for old in () if separate else reversed(earlier):
                if sign := same_name(event, old) or same_data(event, old):
                    raise InputError(
                        f"This looks like {old.period!r} again, which would be paid twice: {sign}. If it is "
                        f"another period, to be paid on top of that one, add --separate. "
                        f"{how_to_correct(old.period)}"
                    )
            _check_named_period(event, payable, result)
            for doubt in () if event.reason else _doubts(event, earlier, payable, result):
                raise InputError(f"{doubt} To book it all the same, say why with --reason.")
            accounts.enter(event)
            if earlier and currency_code(event.currency) != currency_code(earlier[-1].currency):
                now, before = (currency_in_words(each.currency) for each in (event, earlier[-1]))
                log.warning(
                    "This period is in %s, and the last in %s. Their totals are kept apart.", now, before
                )
            return self._marked(event, payable)

        return append_entry(self.path, next_event).fingerprint

    def correct(
        self, result: Location, period: str, *, reason: str, method: str | None = None, anyway: bool = False
    ) -> str:
        """Put a result in the place of a period's. `differences` then has what is still to pay or recover.

        What was released, forfeited or settled for the period stands. Every correction has a `reason`, so a
        result that `add` would take only with one needs `anyway`.
        """
        payable, why = _payable(result, method), _required(reason, "the period is corrected")

        def make(accounts: Accounts, name: str) -> Event:
            event = period_of(name, payable.valuation, payable.audit, why)
            event, earlier = event.model_copy(update={"kind": "correction"}), accounts.in_force()
            alike = [old for old in earlier if same_data(event, old)]
            accounts.enter(event)
            _check_named_period(event, payable, result)
            doubts = list(_doubts(event, earlier, payable, result))
            if alike and name not in (old.period for old in alike):
                doubts.insert(0, f"This looks like {alike[0].period!r}: {same_data(event, alike[0])}.")
            for doubt in () if anyway else doubts:
                raise InputError(f"{doubt} To correct {name!r} with it all the same, add --anyway.")
            return self._marked(event, payable)

        return self._append(period, make)

    def cancel(self, period: str, *, reason: str) -> str:
        """Take back a period that should not have been booked. All that it paid is then to recover."""
        why = _required(reason, "the period is cancelled")

        def make(accounts: Accounts, name: str) -> Event:
            accounts.enter(event := Cancellation(period=name, reason=why))
            return event

        return self._append(period, make)

    def settle(
        self,
        period: str,
        *,
        client: str | None = None,
        amount: Typed | None = None,
        reason: str | None = None,
    ) -> str:
        """Record that a period's differences were paid and recovered: all, a client's, or an `amount`."""
        return self._settle("settlement", period, client, amount, _text(reason))

    def write_off(self, client: str, period: str, *, reason: str, amount: Typed | None = None) -> str:
        """Let a client keep what it was overpaid for a period, or `amount` of that. Nobody else gets less."""
        return self._settle("write-off", period, client, amount, _required(reason, "it is written off"))

    def release(
        self, client: str, period: str, *, amount: Typed | None = None, reason: str | None = None
    ) -> str:
        """Pay a client what is withheld from it for a period, or only `amount` of that."""
        return self._decide("release", str(client), period, amount, _text(reason))

    def forfeit(
        self, client: str, period: str, *, amount: Typed | None = None, reason: str | None = None
    ) -> str:
        """Decide that a withheld amount, or `amount` of it, is never paid. It goes to no other client."""
        return self._decide("forfeit", str(client), period, amount, _text(reason))

    def differences(self) -> pd.DataFrame:
        """Return a row for each client and period with something still `to_pay` or `to_recover`."""
        return differences_table(read_ledger(self.path)[1])

    def totals(self) -> pd.DataFrame:
        """Return a row for each client and currency, with what it has `earned` and where that stands."""
        return totals_table(read_ledger(self.path)[1])

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each period and client: those amounts, its share and its contribution."""
        return periods_table(read_ledger(self.path)[1])

    def plot(self) -> Figure:
        """Return a chart of the shares and amounts over the periods."""
        return draw_ledger(read_ledger(self.path)[1])

    def to_html(self) -> str:
        """Return the page for a finance reader, as it stands in ledger.html."""
        return render_ledger(*read_ledger(self.path), self.path.name)

    def export(self, output: Location) -> list[Path]:
        """Write the page, a workbook, CSV files and the chart to a folder, and return their paths."""
        folder, (entries, accounts) = Path(output).expanduser(), read_ledger(self.path)
        page = render_ledger(entries, accounts, self.path.name)
        return [folder / name for name in write_ledger_files(entries, accounts, page, folder, self.path)]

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

    def _append(self, period: str, make: Callable[[Accounts, str], Event]) -> str:
        """Add the event that `make` enters in the accounts, given the name that the period is booked as."""
        read_ledger(self.path)  # A ledger that is not there is refused before anything is created.

        def next_event(entries: list[Entry]) -> Event:
            accounts = _sound_accounts(entries, self.path)
            return make(accounts, accounts.spelling(str(period)))

        return append_entry(self.path, next_event).fingerprint

    def _marked(self, event: Period, payable: Payable) -> Period:
        if payable.folder:
            mark_booked(payable.folder, event.result, event.period, self.path)
        if payable.audit.period is None:
            log.info("This result's pages name no period. Next time, give --period with the pot.")
        return event

    def _decide(
        self,
        kind: Literal["release", "forfeit"],
        client: str,
        period: str,
        amount: Typed | None,
        reason: str | None,
    ) -> str:
        money = None if amount is None else parse_money(amount, what="amount")

        def make(accounts: Accounts, name: str) -> Event:
            moved = accounts.withheld(name, client)
            if money:
                _currency_of(money, [accounts.currency(name)], name)
                moved = money.amount
            accounts.enter(
                event := Decision(kind=kind, period=name, client=client, amount=str(moved), reason=reason)
            )
            return event

        return self._append(period, make)

    def _settle(
        self,
        kind: Literal["settlement", "write-off"],
        period: str,
        client: str | None,
        amount: Typed | None,
        reason: str | None,
    ) -> str:
        money = None if amount is None else parse_money(amount, what="amount")
        if client is None and (money or kind == "write-off"):
            raise InputError("Name the client whose amount this is.")

        def make(accounts: Accounts, name: str) -> Event:
            balances = accounts.of_period(name, None if client is None else str(client))
            left = {key: own.difference for key, own in balances.items() if own.difference}
            if kind == "write-off":  # After a change of currency, a client can be owed money too.
                left = {key: difference for key, difference in left.items() if difference < 0} or left
            if not left:
                whose = "" if client is None else f" for {client!r}"
                raise InputError(f"{name!r} has nothing left to pay or recover{whose}. See flce ledger show.")
            if money:
                currency = _currency_of(money, [key.currency for key in left], name)
                left = {key: money.amount.copy_sign(left[key]) for key in left if key.currency == currency}
            amounts: dict[str, dict[str, str]] = {}
            for key, difference in left.items():
                amounts.setdefault(key.currency, {})[key.client] = str(difference)
            accounts.enter(event := Settlement(kind=kind, period=name, amounts=amounts, reason=reason))
            return event

        return self._append(period, make)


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


def _text(reason: str | None) -> str | None:
    return str(reason or "").strip() or None


def _required(reason: str | None, what: str) -> str:
    if (text := _text(reason)) is None:
        raise InputError(f"Say why {what} with --reason. The ledger keeps it.")
    return text


def _currency_of(money: Money, currencies: list[str], period: str) -> str:
    """Return which of an account's currencies an amount is in. With only one, it need not say."""
    if (named := currency_code(money.currency)) in currencies:
        return named
    if not named and len(currencies) == 1:
        return currencies[0]
    stated = " and ".join(map(currency_in_words, currencies))
    remedy = "Give the amount alone." if len(currencies) == 1 else "Give the amount with one of those."
    raise InputError(f"{period!r} is in {stated}{f', not {money.currency}' if named else ''}. {remedy}")


def _payable(result: Location, method: str | None) -> Payable:
    if not isinstance(result, str | PathLike):
        raise InputError("Give the folder of a saved result, such as the `output` of flce.report.")
    payable = verified_result(fspath(result), method)
    if payable.audit.paid_unexamined:
        raise InputError(
            f"{withholding_warning(payable.audit)} Run flce estimate again, or pay everybody unexamined with "
            f"flce report {result} --no-withhold-flagged."
        )
    return payable


def _check_named_period(event: Period, payable: Payable, result: Location) -> None:
    """The clients' statements and the books must name the same period."""
    if (named := payable.audit.period) and loosely(named) != loosely(event.period):
        raise InputError(
            f"The report and statements of {result} are for {named!r}, not {event.period!r}. Check that it "
            f"is the right result. To issue them anew, run: flce report {shlex.quote(fspath(result))} "
            f"--period {shlex.quote(event.period)} --output FOLDER"
        )


def _doubts(new: Period, earlier: list[Period], payable: Payable, result: Location) -> Iterator[str]:
    """Yield what speaks against booking a result, but may be overruled."""
    for client, own in new.clients.items():
        if own.flag and Decimal(own.paid):
            yield (
                f"This result pays {client!r}, which is flagged. Withhold that with flce report {result} "
                "--withhold-flagged."
            )
    if payable.valuation.why_unfit:
        yield payable.valuation.why_unfit
    if payable.why_not_replayed:
        yield (
            f"The contributions were not computed again. {payable.why_not_replayed} Otherwise they are taken "
            f"on trust, unless flce verify {result} has checked them against the data."
        )
    for client, old_name in respelled_clients(new, earlier):
        yield (
            f"{client!r} would count as a new client, apart from {old_name!r}. If they are one, value it "
            f'under the old name, with --owner "{old_name}={client}".'
        )
