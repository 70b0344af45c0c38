"""Amounts of money and their currencies, as people type them."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from flce.core.errors import InputError

LARGEST_POT = 10**13
"""A spreadsheet holds 15 digits, of which two are cents."""
CODES = {
    **{"€": "EUR", "£": "GBP", "₹": "INR", "₩": "KRW", "₽": "RUB", "₺": "TRY", "₪": "ILS", "₦": "NGN"},
    **{"₫": "VND", "฿": "THB", "US$": "USD"},
}
"""The signs that stand for one currency. Many currencies share $ and ¥."""

_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪₦₫฿]|(?!MIO|MIL|MLN|MRD|BLN|TSD)[A-Z]{3})"  # No multiples.
_AMOUNT = re.compile(
    rf"(?:(?P<before>{_CURRENCY}) ?)?"
    r"(?P<whole>\d*|[1-9]\d{0,2}(?P<mark>[,. '’_])(?:\d{2,3}(?P=mark))*\d{3})"
    r"(?:(?!(?P=mark))[.,](?P<cents>\d{1,2}))?"
    rf"(?: ?(?P<after>{_CURRENCY}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Money:
    amount: Decimal
    currency: str | None = None


def total(amounts: Mapping[str, str] | None) -> Decimal:
    """Add up an audit's amounts, which are decimal strings by client."""
    return sum(map(Decimal, (amounts or {}).values()), Decimal())


def parse_money(typed: object, currency: str | None = None, *, what: str = "pot") -> Money:
    """Read an amount as people write it, such as 2500, 2,500.50, 2.500,50 or € 2 500.

    `currency` is one that was given apart from the amount, and `what` names the amount in messages.
    """
    if isinstance(typed, Money):
        return typed
    text = " ".join(unicodedata.normalize("NFKC", str(typed)).split())
    if isinstance(typed, Decimal):
        text = re.sub(r"(\.\d\d)0+$", r"\1", text)
    if re.fullmatch(r"\d(\.\d+)?[eE]\+?\d\d?", text):
        text = f"{Decimal(text):f}"
    found = _AMOUNT.fullmatch(text) if len(text) <= 40 else None
    if not found or not (found["whole"] or found["cents"]):
        raise InputError(
            f"Bad {what} {text[:40]!r}. Write a positive amount in digits, with at most two decimals, "
            "such as 2500 or 2500.50."
        )
    digits = re.sub(r"\D", "", found["whole"])
    if found["whole"].count(".") == 1 and not found["cents"]:
        raise InputError(
            f"The {what} {text!r} may mean {digits}, or have three decimals. Leave out the thousands mark, "
            "or round to the cent."
        )
    amount = Decimal(f"{digits or 0}.{found['cents'] or '':0<2}")
    if not 0 < amount < LARGEST_POT:
        remedy = "Divide it in a larger unit." if amount else "A shell drops the $1 of $1000: write 1000."
        raise InputError(f"The {what} must be above 0 and below {LARGEST_POT:,}, not {text!r}. {remedy}")
    given = None if currency is None else _parse_currency(currency)
    return Money(amount, _one_currency([given, found["before"], found["after"]], what))


def _parse_currency(typed: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", str(typed)).split())
    kinds = [unicodedata.category(letter) for letter in text.replace(" ", "").replace(".", "")]
    if not kinds or len(text) > 16 or not all(kind == "Sc" or kind[0] in "LM" for kind in kinds):
        raise InputError(
            f"Bad currency {text[:40]!r}. Give a code, a sign or a short word, such as EUR or €."
        )
    return text.upper() if re.fullmatch("[a-zA-Z]{3}", text) else text


def _one_currency(names: list[str | None], what: str) -> str | None:
    """Return the currency that all these names stand for. A shared sign gives way to a code, as in $5 CAD."""
    given = [name for name in names if name]
    if any(re.fullmatch("[A-Z]{3}", name) for name in given):
        given = [name for name in given if name in CODES or name[-1] not in "$¥"]
    for other in (name for name in given if currency_code(name) != currency_code(given[0])):
        raise InputError(f"The {what} cannot be in both {given[0]} and {other}. Name one currency.")
    return given[0] if given else None


def currency_code(currency: str | None) -> str:
    """Return one spelling for each currency, so that € and EUR add up. It is empty if none was stated."""
    return CODES.get(currency or "", currency or "")


def currency_in_words(currency: str | None) -> str:
    return currency or "no stated currency"
