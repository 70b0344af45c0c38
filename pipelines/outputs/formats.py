"""Numbers and conventions as text, for the terminal and the report alike."""

from decimal import Decimal

from flce.core.tasks import NEGATED
from flce.core.valuation import Valuation


def money(amount: str | Decimal) -> str:
    return f"{Decimal(amount):,.2f}"


def describe_game(valuation: Valuation) -> str:
    """State the conventions that contributions depend on."""
    settings, name = valuation.settings, valuation.utility
    conventions = " ".join(f"--{key} {settings[key]}" for key in ("checkpoint", "empty") if key in settings)
    label = f"{name}, negated" if name in NEGATED else name
    return (
        f"Utility ({label}): {valuation.grand_utility:.4g} with all clients, {valuation.empty_utility:.4g} "
        f"with none{conventions and f' ({conventions})'}."
    )


def number_format(largest: float) -> str:
    return "{:z,.4f}" if 0.005 <= largest < 1e9 or largest == 0 else "{:z.3e}"
