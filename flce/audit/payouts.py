"""Dividing a pot of money in proportion to contributions, exactly to the cent."""

import logging
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from flce.audit.money import Money, parse_money
from flce.core.errors import InputError, suggest
from flce.core.shares import pot_shares
from flce.core.valuation import ROUNDING, Valuation

RULE = (
    "A negative contribution counts as zero: that client is paid nothing and owes nothing. The pot is "
    "divided in proportion to the positive contributions. Amounts are rounded down to the cent, and the "
    "cents left over go to the largest remainders, ties in order of name."
)
NOTHING_GAINED = (
    "The clients together score no better than none, or no client has a positive contribution: "
    "nothing was gained, so nothing is paid."
)
FROM_ONE_TRAINING = (
    "These figures come from the updates of one training. They say how much each update moved that model, "
    "which is another question than what a client's data is worth. On five test federations, methods of "
    "this kind sent 22 to 47% of a pot to other clients than retraining did on average, and up to 75%; "
    "paying by rows sent 19%. To pay by what the data is worth, retrain: with --live, no row leaves its "
    "client."
)
"""benchmarks/secure.py measures these figures."""
WITHHOLDING = (
    "An amount that is withheld is not paid now, and it goes to nobody else. It stays in the pot until the "
    "consortium releases it to that client, or decides that it is forfeited."
)


@dataclass(frozen=True)
class Payouts:
    """What each client is paid. With what is withheld, that adds up to the pot, unless nothing was gained."""

    pot: Decimal
    amounts: dict[str, Decimal]
    intervals: dict[str, tuple[Decimal, Decimal]] | None
    """95% intervals of what each client earned, paid or withheld, if the contributions have them."""
    rule: str = RULE
    currency: str | None = None
    withheld: dict[str, Decimal] = field(default_factory=dict)
    """What is held back, by client. These clients' `amounts` are zero."""

    def to_dict(self) -> dict[str, Any]:
        """Return plain values for JSON, with every amount as a decimal string."""
        return {
            "pot": str(self.pot),
            "payouts": {client: str(amount) for client, amount in self.amounts.items()},
            "payout_intervals": self.intervals
            and {client: [str(low), str(high)] for client, (low, high) in self.intervals.items()},
            "payout_rule": self.rule,
            "currency": self.currency,
            "withheld": {client: str(amount) for client, amount in self.withheld.items()},
        }


@dataclass(frozen=True)
class Shares:
    """Exact fractions of the pot. They add up to 1, or are all 0 if nothing was gained."""

    values: dict[str, Fraction]
    intervals: dict[str, tuple[Fraction, Fraction]] | None


def divide_pot(
    valuation: Valuation | Mapping[str, float],
    pot: str | int | float | Decimal,
    *,
    currency: str | None = None,
    withhold: Collection[str] = (),
) -> Payouts:
    """Divide `pot` by a valuation, or by contributions by name. Client i gets pot · φᵢ⁺ / Σⱼ φⱼ⁺.

    Cents are handed out by largest remainder, so each amount is within a cent of that figure. The amounts of
    the clients in `withhold` are held back, which changes nobody else's.
    """
    names = [withhold] if isinstance(withhold, str) else [*map(str, withhold)]
    payouts = divide_by_shares(shares_of(valuation), parse_money(pot, currency), names)
    if isinstance(valuation, Valuation):
        warn_of_caveat(valuation)
        if valuation.why_unfit:
            logging.getLogger("flce").warning("%s", valuation.why_unfit)
    return payouts


def payout_caveat(valuation: Valuation) -> str | None:
    """Return what anyone who pays by a valuation should know, if no coalition was trained for it."""
    by_cosine = valuation.utility in ("cosine-gradient", "levelled-cosine")
    from_updates = valuation.kind == "recording" or valuation.record.from_rounds or by_cosine
    return FROM_ONE_TRAINING if from_updates else None


def warn_of_caveat(valuation: Valuation) -> None:
    if caveat := payout_caveat(valuation):
        logging.getLogger("flce").warning("%s", caveat)


def divide_by_shares(shares: Shares, pot: Money, withhold: Collection[str] = ()) -> Payouts:
    for name in sorted(set(withhold) - shares.values.keys())[:1]:
        raise InputError(f"Cannot withhold from {name!r}, which is no client. {suggest(name, shares.values)}")
    total = int(Fraction(pot.amount) * 100)
    cents = {client: math.floor(total * share) for client, share in shares.values.items()}
    if not any(shares.values.values()):
        logging.getLogger("flce").warning(NOTHING_GAINED)
    else:
        by_remainder = sorted(cents, key=lambda c: (cents[c] - total * shares.values[c], c))
        for client in by_remainder[: total - sum(cents.values())]:
            cents[client] += 1
    intervals = {
        client: (_money(math.floor(total * low)), _money(math.ceil(total * high)))
        for client, (low, high) in (shares.intervals or {}).items()
    }
    paid = {client: _money(0 if client in withhold else count) for client, count in cents.items()}
    withheld = {client: _money(count) for client, count in cents.items() if client in withhold}
    return Payouts(pot.amount, paid, intervals or None, currency=pot.currency, withheld=withheld)


def shares_of(valuation: Valuation | Mapping[str, float], *, requires_gain: bool = True) -> Shares:
    """Return each client's share of the positive contributions, with intervals where they have them."""
    full = valuation if isinstance(valuation, Valuation) else None
    contributions = _checked(full.contributions if full else valuation)
    ends = (full.grand_utility, full.empty_utility) if full else ()
    least = ROUNDING * max(map(abs, [*contributions.values(), *ends]))
    exact = np.array([Fraction(value) for value in contributions.values()])
    has_gain = not (requires_gain and full and gained_nothing(full))
    is_paid = (exact > least) & has_gain
    values = dict(zip(contributions, map(Fraction, pot_shares(exact, is_paid)), strict=True))
    if not (full and (total := exact[is_paid].sum())):
        return Shares(values, None)
    if full.uncertainty:
        known = full.uncertainty["shares"]
        return Shares(values, {c: (Fraction(known[c][0]), Fraction(known[c][1])) for c in values})
    return Shares(values, _share_intervals(values, full.intervals, total) if full.intervals else None)


def gained_nothing(valuation: Valuation) -> bool:
    """Say whether all clients together do no better than none. Positive contributions then mean nothing.

    In a game that the user gave, gains and losses may cancel exactly, and the gains are still paid.
    """
    grand, empty = valuation.grand_utility, valuation.empty_utility
    rounding = ROUNDING * max(abs(grand), abs(empty), *map(abs, valuation.contributions.values()))
    return grand < empty - rounding if valuation.kind == "table" else grand <= empty + rounding


def _share_intervals(
    shares: dict[str, Fraction], intervals: Mapping[str, tuple[float, float]], total: Fraction
) -> dict[str, tuple[Fraction, Fraction]]:
    """Put a client at one end of its interval, and the others' total at the opposite end of its own.

    The others' margins add in quadrature. Opposite ends allow for a fixed total, where one client's error
    is the others' with the sign changed.
    """
    falls = {c: max(s - Fraction(max(intervals[c][0], 0)) / total, Fraction(0)) for c, s in shares.items()}
    rises = {c: max(Fraction(max(intervals[c][1], 0)) / total - s, Fraction(0)) for c, s in shares.items()}
    all_fall, all_rise = (sum(move**2 for move in moves.values()) for moves in (falls, rises))
    result = {}
    for client, share in shares.items():
        low, high = share - falls[client], share + rises[client]
        most = 1 - share + Fraction(math.sqrt(all_rise - rises[client] ** 2))
        least = max(1 - share - Fraction(math.sqrt(all_fall - falls[client] ** 2)), Fraction(0))
        result[client] = (low and low / (low + most), high and high / (high + least))
    return result


def _checked(given: Any) -> dict[str, float]:
    """Return contributions by name, from a mapping that a user may have made."""
    try:
        contributions = {str(client): float(value) for client, value in given.items()}
    except (AttributeError, TypeError, ValueError):
        contributions = {}
    if not contributions or len(contributions) < len(given):
        raise InputError("Give a valuation, or a mapping from each client's own name to its contribution.")
    for client, value in contributions.items():
        if not math.isfinite(value):
            raise InputError(f"The contribution of {client!r} is {value}. Payouts need finite numbers.")
    return contributions


def _money(cents: int) -> Decimal:
    return Decimal(f"{cents // 100}.{cents % 100:02}")  # From text, so no decimal context can round it.
