"""The form of a valuation's advice. A figure is in the utility's unit, unless it is a share of the pot."""

from typing import TypedDict

Ranged = list[float]
"""A value, and the low and the high end of its 95% interval."""


class Choice(TypedDict):
    """The coalition that looked best on half of the test rows."""

    members: list[str]
    gain: Ranged
    """What its model scores above that of all clients, on the other half."""
    advised: bool
    """Whether that gain is clearly above 0."""


class BetterFederation(TypedDict):
    overall: Choice
    by_member: dict[str, Choice]
    """On each member's own test rows, among the coalitions that hold it."""


class Admission(TypedDict):
    """What admitting an applicant changes. Both sides are scored on the same test rows."""

    name: str
    score_before: float
    score_after: float
    gain: Ranged
    gain_by_member: dict[str, Ranged]
    """On each member's own test rows."""
    shares_before: dict[str, Ranged]
    shares_after: dict[str, Ranged]


class Forecast(TypedDict):
    """What twice a member's rows would add, if the others' stayed as they are."""

    score: Ranged
    share: Ranged | None
    """None unless the method is a Shapley value."""
