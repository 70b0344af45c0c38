"""A client as whatever trains its coalitions knows it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Member:
    name: str
    n_rows: int
    digest: str
    """A fingerprint of its training rows."""
    has_one_label: bool = False
    """Whether all its rows are known to have the same target."""
