"""What a ledger's entries add up to, and the rules that each new entry must keep."""

import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

from flce.audit.ledger import Cancellation, Decision, Earning, Entry, Event, Period, Settlement
from flce.audit.money import currency_code, currency_in_words
from flce.audit.periods import period_name
from flce.audit.stored import NAME, Audit
from flce.core.digests import digest
from flce.core.errors import InputError, suggest
from flce.core.valuation import Valuation

ZERO = Decimal("0.00")


class Account(NamedTuple):
    period: str
    currency: str
    client: str


@dataclass(frozen=True)
class Balance:
    """Where an amount stands. What a period or a release gives counts as paid at once.

    What a correction changes does not: it is `to_pay` or `to_recover` until an entry settles it.
    """

    paid: Decimal = ZERO
    withheld: Decimal = ZERO
    forfeited: Decimal = ZERO
    to_pay: Decimal = ZERO
    to_recover: Decimal = ZERO
    written_off: Decimal = ZERO
    """Overpaid, and left with the client."""

    @property
    def difference(self) -> Decimal:
        return self.to_pay - self.to_recover

    @property
    def payable(self) -> Decimal:
        """What the client should have been paid by now."""
        return self.paid + self.difference - self.written_off

    @property
    def earned(self) -> Decimal:
        return self.payable + self.withheld + self.forfeited

    def owing(self, payable: Decimal) -> "Balance":
        """Return the balance of a client that should have had `payable`, whatever it was paid."""
        overpaid = max(ZERO, self.paid - payable)
        written_off, to_pay = min(self.written_off, overpaid), max(ZERO, payable - self.paid)
        return replace(self, to_pay=to_pay, to_recover=overpaid - written_off, written_off=written_off)

    def __add__(self, other: "Balance") -> "Balance":
        return Balance(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __sub__(self, other: "Balance") -> "Balance":
        return Balance(*(a - b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


class BalanceChange(NamedTuple):
    before: Balance
    after: Balance

    @property
    def moved(self) -> Balance:
        return self.after - self.before


class Accounts:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.periods: dict[str, Period] = {}
        """Each period's latest result, also if it has been cancelled since."""
        self.cancelled: set[str] = set()
        self.balances: dict[Account, Balance] = {}
        self.changes: list[dict[Account, BalanceChange]] = []
        """For each event, the accounts that it touched."""
        self._booked_as: dict[str, str] = {}
        """The period of each valuation, until that period is cancelled."""
        self._decided: dict[tuple[str, Account], Decimal] = defaultdict(lambda: ZERO)
        """The sum of an account's releases, and that of its forfeits. Both outlast a correction."""
        for event in events:
            self.enter(event)

    def enter(self, event: Event) -> None:
        """Take an event into the accounts, or raise an `InputError` that says why it cannot be."""
        if isinstance(event, Period):
            new = self._book(event)
        elif isinstance(event, Cancellation):
            new = self._cancel(event)
        elif isinstance(event, Decision):
            new = self._decide(event)
        else:
            new = self._settle(event)
        self.changes.append(
            {key: BalanceChange(self.balances.get(key, Balance()), own) for key, own in new.items()}
        )
        self.balances |= new

    def in_force(self) -> list[Period]:
        return [period for name, period in self.periods.items() if name not in self.cancelled]

    def spelling(self, period: str) -> str:
        """Return the name under which a period is booked."""
        for name in self.periods:
            if loosely(name) == loosely(period):
                return name
        raise InputError(f"The ledger has no period {period!r}. {suggest(period, self.periods)}")

    def currency(self, period: str) -> str:
        return currency_code(self.periods[period].currency)

    def earning(self, key: Account) -> Earning | None:
        """Return a client's figures in the result that now stands for a period, if it is in that."""
        is_current = key.period not in self.cancelled and key.currency == self.currency(key.period)
        return self.periods[key.period].clients.get(key.client) if is_current else None

    def of_period(self, period: str, client: str | None = None) -> dict[Account, Balance]:
        """Return a period's balances, or one client's. Those that a correction dropped are among them."""
        self.spelling(period)
        found = {key: own for key, own in self.balances.items() if key.period == period}
        if client is not None and client not in (clients := dict.fromkeys(key.client for key in found)):
            raise InputError(f"The period {period!r} has no client {client!r}. {suggest(client, clients)}")
        return {key: own for key, own in found.items() if client in (None, key.client)}

    def withheld(self, period: str, client: str) -> Decimal:
        """Return what is still withheld from a client for a period, which must be more than nothing."""
        if not (withheld := sum((own.withheld for own in self.of_period(period, client).values()), ZERO)):
            raise InputError(f"Nothing is withheld from {client!r} for {period!r}. See flce ledger show.")
        return withheld

    def differences(self) -> dict[Account, Balance]:
        """Return the balances with something still to pay or to recover, by currency and client."""
        keys = sorted(self.balances, key=lambda key: (key.currency, key.client))
        return {key: self.balances[key] for key in keys if self.balances[key].difference}

    def totals(self, by: str = "client") -> dict[str, dict[str, Balance]]:
        return added_up(self.balances.items(), by)

    def _book(self, new: Period) -> dict[Account, Balance]:
        self._check_result(new)
        is_first = new.kind == "period"
        balances = {} if is_first else self._reversed(new.period)
        for client, own in new.clients.items():
            key = Account(new.period, currency_code(new.currency), client)
            earned = Decimal(own.paid) + Decimal(own.withheld)
            released = min(self._decided["release", key], earned)
            forfeited = min(self._decided["forfeit", key], earned - released)
            withheld = max(ZERO, Decimal(own.withheld) - released - forfeited)
            old = Balance(Decimal(own.paid)) if is_first else self.balances.get(key, Balance())
            payable = earned - withheld - forfeited
            balances[key] = replace(old, withheld=withheld, forfeited=forfeited).owing(payable)
        self.periods[new.period], self._booked_as[new.valuation] = new, new.period
        self.cancelled.discard(new.period)
        return balances

    def _reversed(self, period: str) -> dict[Account, Balance]:
        """Return a period's balances as they would be if nobody had earned anything."""
        balances = self.of_period(period).items()
        return {key: replace(own, withheld=ZERO, forfeited=ZERO).owing(ZERO) for key, own in balances}

    def _cancel(self, event: Cancellation) -> dict[Account, Balance]:
        if event.period in self.cancelled:
            raise InputError(f"{event.period!r} is already cancelled. See flce ledger show.")
        balances = self._reversed(event.period)
        self.cancelled.add(event.period)
        self._booked_as = {key: name for key, name in self._booked_as.items() if name != event.period}
        for key in balances:
            self._decided["release", key] = self._decided["forfeit", key] = ZERO
        return balances

    def _decide(self, event: Decision) -> dict[Account, Balance]:
        if (amount := Decimal(event.amount)) > (withheld := self.withheld(event.period, event.client)):
            raise InputError(
                f"Only {withheld} is withheld from {event.client!r} for {event.period!r}, "
                f"not {event.amount}. Give at most that."
            )
        key = Account(event.period, self.currency(event.period), event.client)
        self._decided[event.kind, key] += amount
        own = replace(self.balances[key], withheld=withheld - amount)
        if event.kind == "forfeit":
            return {key: replace(own, forfeited=own.forfeited + amount)}
        # A client that was paid before a correction withheld its amount is not paid that part again.
        transfer = max(ZERO, amount - own.to_recover - own.written_off)
        return {key: replace(own, paid=own.paid + transfer).owing(own.payable + amount)}

    def _settle(self, event: Settlement) -> dict[Account, Balance]:
        balances = {}
        for currency, amounts in event.amounts.items():
            for client, text in amounts.items():
                key, amount = Account(event.period, currency, client), Decimal(text)
                own = self.balances.get(key, Balance())
                most = own.to_pay if amount > 0 else own.to_recover
                if abs(amount) > most:
                    raise InputError(
                        f"Only {most} is still {'to pay to' if amount > 0 else 'to recover from'} {client!r} "
                        f"for {event.period!r}, not {abs(amount)}. Give at most that."
                    )
                if event.kind == "settlement":
                    settled = replace(own, paid=own.paid + amount)
                elif amount < 0:
                    settled = replace(own, written_off=own.written_off - amount)
                else:
                    raise InputError(
                        f"{client!r} was not overpaid for {event.period!r}, so there is nothing to write "
                        "off. Pay the difference, and record that with flce ledger settle."
                    )
                balances[key] = settled.owing(own.payable)
        return balances

    def refuse_repeat(self, new: Period) -> None:
        """Raise if booking a result would pay its valuation, or its period, a second time."""
        booked_as = self._booked_as.get(new.valuation)
        if booked_as and (new.kind == "period" or booked_as != new.period):
            is_same = new.result == self.periods[booked_as].result
            remedy = (
                "If it was booked under the wrong period, take that back with flce ledger cancel."
                if is_same or new.kind == "correction"
                else how_to_correct(booked_as)
            )
            raise InputError(
                f"This {'result' if is_same else 'valuation, in another report,'} is already in the ledger "
                f"as {booked_as!r}, and would be paid twice. {remedy}"
            )
        if new.kind == "period":
            for name in (name for name in self.periods if loosely(name) == loosely(new.period)):
                raise InputError(f"The ledger already has the period {name!r}. {how_to_correct(name)}")

    def _check_result(self, new: Period) -> None:
        self.refuse_repeat(new)
        if new.kind == "correction":
            self._check_correction(new)
        if new.fit_to_pay is False and not new.reason:
            raise InputError(
                f"The result for {new.period!r} is not fit to pay by, and no reason is recorded."
            )
        total = sum((Decimal(own.paid) + Decimal(own.withheld) for own in new.clients.values()), ZERO)
        if total not in (ZERO, Decimal(new.pot)):
            raise InputError(f"The amounts of {new.period!r} add up to {total}, and its pot is {new.pot}.")

    def _check_correction(self, new: Period) -> None:
        if new.period not in self.periods:
            raise InputError(f"The ledger has no period {new.period!r} to correct.")
        if new.period in self.cancelled:
            return
        if new.result == self.periods[new.period].result:
            raise InputError(
                f"{new.period!r} is already booked with this result, so there is nothing to correct. "
                "See flce ledger show for what is still to pay."
            )
        if currency_code(new.currency) != (currency := self.currency(new.period)):
            raise InputError(
                f"{new.period!r} is in {currency_in_words(currency)}, and this result in "
                f"{currency_in_words(new.currency)}. flce converts nothing, so give the result a pot in "
                "the period's currency. To change the currency, run flce ledger cancel first."
            )


def added_up(
    balances: Iterable[tuple[Account, Balance]], by: str = "client"
) -> dict[str, dict[str, Balance]]:
    """Return the sums by currency, and then by client or period. Currencies are never added together."""
    totals: dict[str, dict[str, Balance]] = {}
    for key, balance in balances:
        own, name = totals.setdefault(key.currency, {}), getattr(key, by)
        own[name] = own.get(name, Balance()) + balance
    return totals


def how_to_correct(period: str) -> str:
    return (
        "To replace that period's amounts and pay only the differences, run: "
        f"flce ledger correct RESULT --period {shlex.quote(period)} --reason TEXT"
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
        period=period_name(name),
        result=audit.fingerprint,
        valuation=digest({file: seals for file, seals in audit.seals.items() if file != NAME}),
        data=valuation.data["name"],
        method=valuation.method,
        utility=valuation.utility,
        currency=audit.currency,
        pot=audit.pot,
        clients=clients,
        fit_to_pay=valuation.fit_to_pay,
        data_digest=valuation.data.get("digest"),
        rounds=(min(audit.attendance), max(audit.attendance)) if audit.attendance else None,
        reason=reason,
    )
