"""Numbers and conventions as text, for the terminal and the report alike."""

import math
from collections.abc import Sequence
from datetime import date
from decimal import Decimal

from flce.core.text import listed
from flce.core.valuation import Valuation
from flce.scoring.metrics.catalogue import is_negated


def money(amount: str | Decimal, currency: str | None = None) -> str:
    return f"{currency} {Decimal(amount):,.2f}" if currency else f"{Decimal(amount):,.2f}"


def in_currency(title: str, currency: str | None) -> str:
    """Return the title of a column of amounts."""
    return f"{title} ({currency})" if currency else title


def day(when: date) -> str:
    """Spell the month, since 03/04 is another day in another country."""
    return f"{when.day} {when:%B %Y}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def places(ranks: Sequence[int]) -> str:
    """Return a client's best and worst rank as one text."""
    best, worst = ranks
    return f"{best}" if best == worst else f"{best}–{worst}"


def describe_test_set(valuation: Valuation) -> str | None:
    if not (test_set := valuation.test_set):
        return None
    classes = [f"{count:,} of class {label}" for label, count in test_set["classes"].items()]
    text = counted(test_set["rows"], "row") + (f" ({listed(classes, 6)})" if classes else "")
    return f"{text}, tested in {test_set['folds']} folds" if test_set["folds"] > 1 else text


def describe_game(valuation: Valuation) -> str:
    """State the conventions that contributions depend on."""
    settings, name = valuation.settings, valuation.utility
    conventions = " ".join(f"--{key} {settings[key]}" for key in ("checkpoint", "empty") if key in settings)
    label = f"{name}, negated" if is_negated(name) else name
    return (
        f"Utility ({label}): {valuation.grand_utility:.4g} with all clients, {valuation.empty_utility:.4g} "
        f"with none{conventions and f' ({conventions})'}."
    )


def number_format(largest: float) -> str:
    return "{:z,.4f}" if 0.005 <= largest < 1e9 or largest == 0 else "{:z.3e}"


def plain_format(largest: float) -> str:
    """Return a format for readers to whom 4.1e-03 means nothing. It has more decimals in its place."""
    if not 1e-9 <= largest < 1e15:
        return number_format(largest)
    decimals = 2 if largest >= 100 else max(4, 2 - math.floor(math.log10(largest)))
    return f"{{:z,.{decimals}f}}"
