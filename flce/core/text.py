"""Phrases that many messages share."""

import re
from collections.abc import Sequence


def listed(items: Sequence[str], most: int, *, total: int | None = None) -> str:
    """Name the first few items, as in "a, b and 3 more". Give `total` if `items` are only the first ones."""
    more = (len(items) if total is None else total) - most
    return ", ".join(items[:most]) + (f" and {more:,} more" if more > 0 else "")


def printable(text: str) -> str:
    """Spell out control characters, with which a name or a site's message could redraw the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def as_option(setting: str) -> str:
    """Spell a setting as on the command line: `local_epochs` is --local-epochs, and `from_` is --from."""
    return "--" + setting.rstrip("_").replace("_", "-")
