"""Signs that a result, or a client, is one that the ledger already has under another name.

They stop a new entry, but are no rules of the file: what an earlier release booked must still verify.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from flce.audit.accounts import loosely
from flce.audit.ledger import Period


def same_data(new: Period, old: Period) -> str | None:
    """Say why two results seem to value the same data, if they do. Another seed or method changes little."""
    if _by_client(new, "contribution") == _by_client(old, "contribution"):
        return "its contributions are exactly the same"
    if new.rounds and old.rounds:
        first, last = max(new.rounds[0], old.rounds[0]), min(new.rounds[1], old.rounds[1])
        return f"both value the rounds {first:,} to {last:,}" if first <= last else None
    if new.data_digest and new.data_digest == old.data_digest:
        return "it values the same data"
    if all((rows := _by_client(new, "rows")).values()) and rows == _by_client(old, "rows"):
        return "it has the same clients, each with the same number of rows"
    return None


def same_name(new: Period, old: Period) -> str | None:
    """Say so if one name only adds to the other, or reorders it: 2026-Q1, Q1 2026 and 2026-Q1-final."""
    one, other = _words(new.period), _words(old.period)
    return "its name is nearly the same" if one and other and (one <= other or other <= one) else None


def respelled_clients(new: Period, earlier: Sequence[Period]) -> Iterator[tuple[str, str]]:
    """Yield each new client whose name is an absent one's but for case or spacing, with that name."""
    known = {client for period in earlier for client in period.clients}
    absent = {loosely(client): client for client in sorted(known - new.clients.keys())}
    for client in new.clients:
        if client not in known and loosely(client) in absent:
            yield client, absent[loosely(client)]


def _by_client(period: Period, figure: str) -> dict[str, float | None]:
    return {client: getattr(own, figure) for client, own in period.clients.items()}


def _words(name: str) -> Counter[str]:
    """A number stays with the letters before it, so that Y1-Q2 is not Y2-Q1."""
    plain = re.sub(r"(?<!\d)0+(?=\d)", "", unicodedata.normalize("NFKC", name).casefold())
    return Counter(re.findall(r"[a-z]+\d*|\d+|[^\W_]", plain))
