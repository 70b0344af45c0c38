"""A figure for each client and column, laid out as numbers or, when there are too many, as a picture."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from flce.audit.stored import Audit
from flce.core.valuation import Valuation
from flce.pipelines.outputs.formats import counted, places, plain_format
from flce.pipelines.outputs.valuation_files import round_numbers
from flce.pipelines.report.attendance import attendance_of

MOST_NUMBERS = 12
"""More clients or columns than this are shown as a picture."""
MOST_BARS = 6
"""A picture with more columns than this has shades in place of bars."""
MOST_SPANS = 10
"""More rounds than this are shown in groups."""


@dataclass(frozen=True)
class Grid:
    columns: Mapping[str, Mapping[str, float]]
    """By title, each client's figure. A client without one was absent."""
    n_clients: int
    captions: Mapping[str, str] = field(default_factory=dict)
    """A second line for some of the titles."""

    @property
    def style(self) -> Literal["numbers", "bars", "shades"]:
        if max(self.n_clients, len(self.columns)) <= MOST_NUMBERS:
            return "numbers"
        return "bars" if len(self.columns) <= MOST_BARS else "shades"

    @property
    def largest(self) -> float:
        return max((abs(value) for column in self.columns.values() for value in column.values()), default=0)

    @property
    def has_gaps(self) -> bool:
        return any(len(column) < self.n_clients for column in self.columns.values())

    @property
    def number(self) -> Callable[[float], str]:
        return plain_format(self.largest).format


def class_grid(valuation: Valuation) -> Grid | None:
    if not valuation.by_class:
        return None
    counts = valuation.test_set["classes"] if valuation.test_set else {}
    captions = {label: counted(count, "row") for label, count in counts.items()}
    return Grid(valuation.by_class, len(valuation.contributions), captions)


def slice_grid(valuation: Valuation) -> Grid | None:
    return Grid(valuation.slices, len(valuation.contributions)) if valuation.slices else None


def site_grid(valuation: Valuation, order: list[str]) -> Grid | None:
    """Columns come in the order of the rows, so that what a client did for itself is on the diagonal."""
    if not valuation.by_site:
        return None
    counts = valuation.test_set["rows_by_site"] if valuation.test_set else {}
    columns = {site: valuation.by_site[site] for site in order if site in valuation.by_site}
    captions = {site: counted(count, "row") for site, count in counts.items()}
    return Grid(columns | valuation.by_site, len(order), captions)


def round_grid(valuation: Valuation, audit: Audit) -> Grid | None:
    """Return the contributions by round or, if the method has none, the effects that the flags measured."""
    by_round, clients = valuation.record.by_round, list(valuation.contributions)
    if by_round is None:
        measured = audit.screening.effects if audit.screening else {}
        effects = {str(round_numbers(valuation, int(place))[-1]): own for place, own in measured.items()}
        return Grid(effects, len(clients)) if effects else None
    attendance = attendance_of(valuation, audit) or dict.fromkeys(
        round_numbers(valuation, len(by_round)), clients
    )
    numbers, size, columns = sorted(attendance), math.ceil(len(by_round) / MOST_SPANS), {}
    for first in range(0, len(by_round), size):
        span, sums = numbers[first : first + size], by_round[first : first + size].sum(axis=0).tolist()
        present = {client for number in span for client in attendance[number]}
        columns[places((span[0], span[-1]))] = {
            client: value for client, value in zip(clients, sums, strict=True) if client in present or value
        }
    return Grid(columns, len(clients))
