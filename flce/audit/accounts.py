"""What a ledger's entries add up to, and the rules that each new entry must keep."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal

from flce.audit.ledger import Decision, Earning, Entry, Event, Period
from flce.audit.money import currency_code
from flce.audit.stored import NAME, Audit
from flce.core.digests import digest
from flce.core.errors import InputError, suggest
from flce.core.valuation import Valuation

ZERO = Decimal("0.00")
LONGEST_PERIOD = 100


@dataclass
class Balance:
    """Where a client's amount stands. What was released counts as paid."""

    paid: Decimal = ZERO
    withheld: Decimal = ZERO
    forfeited: Decimal = ZERO

    def __add__(self, other: "Balance") -> "Balance":
        return Balance(
            self.paid + other.paid, self.withheld + other.withheld, self.forfeited + other.forfeited
        )


def movements(event: Event) -> dict[str, Balance]:
    """Return what an event changes in each client's balance."""
    if isinstance(event, Period):
        return {
            client: Balance(Decimal(own.paid), Decimal(own.withheld)) for client, own in event.clients.items()
        }
    amount = Decimal(event.amount)
    paid, forfeited = (amount, ZERO) if event.kind == "release" else (ZERO, amount)
    return {event.client: Balance(paid, -amount, forfeited)}


class Accounts:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.periods: dict[str, Period] = {}
        self.balances: dict[str, dict[str, Balance]] = {}
        """By period and client."""
        for event in events:
            self.enter(event)

    def enter(self, event: Event) -> None:
        """Take an event into the accounts, or raise an `InputError` that says why it cannot be."""
        if isinstance(event, Period):
            self._check_period(event)
            self.periods[event.period], self.balances[event.period] = event, movements(event)
        else:
            self._check_decision(event)
            self.balances[event.period][event.client] += movements(event)[event.client]

    def withheld(self, period: str, client: str) -> Decimal:
        """Return what is still withheld from a client for a period, which must be more than nothing."""
        if period not in self.balances:
            raise InputError(f"The ledger has no period {period!r}. {suggest(period, self.balances)}")
        balances = self.balances[period]
        if client not in balances:
            raise InputError(f"The period {period!r} has no client {client!r}. {suggest(client, balances)}")
        if not balances[client].withheld:
            raise InputError(f"Nothing is withheld from {client!r} for {period!r}. See flce ledger show.")
        return balances[client].withheld

    def currency(self, period: str) -> str:
        return currency_code(self.periods[period].currency)

    def totals(self) -> dict[str, dict[str, Balance]]:
        """Return the balances over all periods, by currency and client. Currencies are never added up."""
        totals: dict[str, dict[str, Balance]] = {}
        for period, balances in self.balances.items():
            own = totals.setdefault(self.currency(period), {})
            for client, balance in balances.items():
                own[client] = own.get(client, Balance()) + balance
        return totals

    def _check_period(self, new: Period) -> None:
        for old in self.periods.values():
            if new.valuation == old.valuation:
                again = "result" if new.result == old.result else "valuation, in another report,"
                raise InputError(
                    f"This {again} is already in the ledger as {old.period!r}, and would be paid twice. "
                    "Run flce estimate for the new period."
                )
            if loosely(new.period) == loosely(old.period):
                raise InputError(f"The ledger already has the period {old.period!r}. Choose another name.")
        if new.fit_to_pay is False and not new.reason:
            raise InputError(
                f"The result for {new.period!r} is not fit to pay by, and no reason is recorded."
            )
        total = sum((own.paid + own.withheld for own in movements(new).values()), ZERO)
        if total not in (ZERO, Decimal(new.pot)):
            raise InputError(f"The amounts of {new.period!r} add up to {total}, and its pot is {new.pot}.")

    def _check_decision(self, decision: Decision) -> None:
        if Decimal(decision.amount) > (withheld := self.withheld(decision.period, decision.client)):
            raise InputError(
                f"Only {withheld} is withheld from {decision.client!r} for {decision.period!r}, "
                f"not {decision.amount}. Give at most that."
            )


def broken_rules(entries: Iterable[Entry]) -> Iterator[str]:
    """Name each entry that flce would have refused to add."""
    accounts = Accounts()
    for entry in entries:
        try:
            accounts.enter(entry.event)
        except InputError as error:
            yield f"Entry {entry.number}: {error}"


def loosely(name: str) -> str:
    """Return a form in which names that differ only in letter case or spacing are equal."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def period_of(name: str, valuation: Valuation, audit: Audit, reason: str | None) -> Period:
    """Return what the ledger keeps of a sealed result."""
    if not 0 < len(name) <= LONGEST_PERIOD or not name.isprintable():
        raise InputError(
            f"Name the period in 1 to {LONGEST_PERIOD} printable characters, as in --period 2026-Q1."
        )
    assert audit.pot and audit.payouts
    shares, rows = audit.shares(valuation).values, valuation.data.get("rows", {})
    unexamined = set(audit.withheld_unexamined)
    clients = {
        client: Earning(
            contribution=contribution,
            share=float(shares[client]),
            rows=rows.get(client),
            paid=audit.payouts[client],
            withheld=(audit.withheld or {}).get(client, str(ZERO)),
            flag="; ".join(flag.kind for flag in audit.flags_on(client)) or None,
            unexamined=client in unexamined,
        )
        for client, contribution in valuation.contributions.items()
    }
    return Period(
        period=name,
        result=audit.fingerprint,
        valuation=digest({file: seals for file, seals in audit.seals.items() if file != NAME}),
        data=valuation.data["name"],
        method=valuation.method,
        utility=valuation.utility,
        currency=audit.currency,
        pot=audit.pot,
        clients=clients,
        fit_to_pay=valuation.fit_to_pay,
        reason=reason,
    )
