"""How names are compared and sorted: those of clients, of labels and of the test set's slices."""

import math
import re
import unicodedata
from collections.abc import Iterable

EMPTY, OTHERS = "(missing)", "(others)"
"""The slices of rows without a value, and of rows with a rare one."""


def label_key(text: str) -> str:
    """Return a form of a label in which case, spacing and Unicode composition make no difference."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def natural_order(text: str) -> list[str | tuple[int, str]]:
    """A sort key under which c2 comes before c10."""
    pieces = re.split(r"([0-9]+)", text)
    return [(len(piece.lstrip("0")), piece.lstrip("0")) if i % 2 else piece for i, piece in enumerate(pieces)]


def in_reading_order(names: Iterable[str]) -> list[str]:
    """Sort slices: numbers and ranges by size, then labels, the pooled rest and the missing values."""

    def place(name: str) -> tuple[object, ...]:
        first = name.removeprefix("under ").partition(" ")[0]
        try:
            number = float(first.replace(",", ""))
        except ValueError:
            number = math.inf
        size = number if math.isfinite(number) else math.inf
        order = natural_order(name.casefold())
        return name == EMPTY, name == OTHERS, size, not name.startswith("under "), order, name

    return sorted(map(str, set(names)), key=place)


def slices_in_order(table: dict[str, dict[str, float]] | None) -> dict[str, dict[str, float]] | None:
    return table and {name: table[name] for name in in_reading_order(table)}


def as_words(text: str) -> str:
    """Return a text's words between spaces. In this form, the name `Site_07` is found in `site 7 (old)`."""
    words = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=\d),(?=\d{3})", "", label_key(text)))
    return f" {' '.join(word.lstrip('0') or '0' for word in words) or text} "
