"""A game from a user's own table of utilities."""

import hashlib
import json
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from flce.core.errors import InputError
from flce.core.game import MOST_CLIENTS, Game
from flce.core.text import listed

Row = tuple[str, list[str], float]
"""Where a coalition stands in its source, its members, and its utility."""

EXACT_MEMBERS = "members_json"
"""A column that a result's `utilities.csv` gains if `coalition` cannot spell every name: a JSON list."""
PREVIEW_ROWS = 5_000
"""A result's `utilities.csv` ends after so many rows."""


def read_utilities(
    source: str | Path | Mapping[Any, float], *, encoding: str = "utf-8", decimal: str | None = None
) -> "TableGame":
    """Return the game in a table with the columns `coalition` and `utility`, or in a mapping.

    A coalition is its members' names joined by `+`; a mapping's keys may also be tuples or frozensets of
    names. The empty coalition is blank, and worth 0 if absent. Other coalitions may be absent until a
    method asks for them. A result's own `utilities.csv` is such a table.
    """
    if isinstance(source, Mapping):
        rows = ((f"the key {key!r}", _names(key), _number(value)) for key, value in source.items())
        return TableGame(rows, "the mapping")
    if not isinstance(source, str | Path):
        raise InputError(f"Give the utilities as a path or a mapping, not {type(source).__name__}.")
    from flce.data.read.cells import to_numbers, to_text
    from flce.data.read.tables import read_table

    table = read_table(source, encoding=encoding, expect=("coalition", "utility"))
    utilities = to_numbers(table["utility"], where=str(source), decimal=decimal).tolist()
    exact = to_text(table[EXACT_MEMBERS]).tolist() if EXACT_MEMBERS in table else [""] * len(table)
    cells = zip(table.index, to_text(table["coalition"]).tolist(), exact, utilities, strict=True)
    rows = (
        (f"row {row}", _listed(text, cell, f"row {row} of {source}") if text else _names(cell), utility)
        for row, cell, text, utility in cells
    )
    series = [name for name in ("repeat", "round") if name in table and table[name].nunique() > 1]
    return TableGame(rows, str(source), series=series, cut="repeat" in table and len(table) == PREVIEW_ROWS)


def reads_back(name: str) -> bool:
    """Whether a client keeps this name when it is read from the column `coalition`."""
    return _names(name) == [name] and name.isprintable()


class TableGame(Game):
    """Looks utilities up by bit mask. The clients are in order of first appearance.

    For the messages, `series` names the columns that tell several games in one table apart, and `cut` says
    that the table looks like the first rows of a longer record.
    """

    def __init__(
        self, rows: Iterable[Row], where: str, *, series: Sequence[str] = (), cut: bool = False
    ) -> None:
        self._where, self._cut = where, cut
        self._utilities: dict[int, float] = {}
        bits: dict[str, int] = {}
        repeats = []
        for place, names, utility in rows:
            mask = 0
            for name in names:
                mask |= bits.get(name) or bits.setdefault(name, 1 << len(bits))
                if len(bits) > MOST_CLIENTS:
                    raise InputError(
                        f"There are over {MOST_CLIENTS:,} clients in {where}. Join members' names by +."
                    )
            if series and self._utilities.get(mask, utility) != utility:
                raise InputError(
                    f"{where} holds a game for each {' and '.join(series)}: {_spell(names)} has another "
                    f"utility in {place}. Keep the rows of one {' and one '.join(series)}, or average them "
                    "by coalition."
                )
            if problem := _problem(names, mask, utility, self._utilities.get(mask)):
                raise InputError(f"The coalition {_spell(names)} in {place} of {where} {problem}")
            if mask in self._utilities:
                repeats.append(f"{_spell(names)} in {place}")
            self._utilities[mask] = utility
        if not bits:
            raise InputError(f"No client is named in {where}. List coalitions such as A, B and A+B.")
        if repeats:
            logging.getLogger("flce").warning("Ignored repeats in %s: %s.", where, listed(repeats, 5))
        super().__init__(bits)
        self._utilities.setdefault(0, 0.0)
        self._check_spellings()
        if len(self._utilities) == 2**self.n_clients:
            self.affordable = len(self._utilities)

    @cached_property
    def digest(self) -> str:
        rows = [(hex(mask), utility) for mask, utility in sorted(self._utilities.items())]
        return hashlib.sha256(repr((self.clients, rows)).encode()).hexdigest()

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        masks = [int.from_bytes(row, "little") for row in np.packbits(coalitions, axis=1, bitorder="little")]
        utilities = np.array([self._utilities.get(mask, np.nan) for mask in masks], dtype=float)
        if np.isnan(utilities).any():
            raise self._missing(coalitions[np.isnan(utilities)])
        return utilities

    def _check_spellings(self) -> None:
        """Refuse `Alice` beside `alice`, unless a coalition holds both and so shows that they are two."""
        first: dict[str, int] = {}
        for i, client in enumerate(self.clients):
            j = first.setdefault(" ".join(client.casefold().split()), i)
            both = 1 << i | 1 << j
            if j != i and not any(mask & both == both for mask in self._utilities):
                raise InputError(
                    f"Both {self.clients[j]!r} and {client!r} appear in {self._where}. "
                    "Spell each client's name the same way throughout."
                )

    def _missing(self, coalitions: np.ndarray) -> InputError:
        some = listed([_spell(self.members(row)) for row in coalitions[:5]], 5, total=len(coalitions))
        message = f"There is no utility in {self._where} for {some}, which this valuation needs."
        if self._cut:
            return InputError(
                f"{message} A result's utilities.csv ends after {PREVIEW_ROWS:,} rows. For all of them, "
                "use flce.load_valuation(FOLDER).utilities() in Python."
            )
        # A typing error or a "Total" row makes a client that the fullest coalition lacks.
        fullest = max(self._utilities, key=int.bit_count)
        strays = [repr(client) for i, client in enumerate(self.clients) if not fullest >> i & 1]
        if strays and len(strays) < fullest.bit_count():
            return InputError(
                f"{message} The largest coalition lacks {listed(strays, 5)}: correct or remove what is not a "
                "client's name, or add the missing rows."
            )
        return InputError(f"{message} Add those rows, or choose a method that needs fewer.")


def _problem(names: list[str], mask: int, utility: float, earlier: float | None) -> str | None:
    if "" in names:
        return "has a blank name. Put one + between names, and none at either end."
    if mask.bit_count() < len(names):
        return "names a client twice. Name each member once."
    if not math.isfinite(utility):
        return "has no finite number as its utility. Give it one, or leave it out."
    if earlier is not None and earlier != utility:
        return f"has the utility {utility}, but {earlier} earlier on. Keep one of the two."
    return None


def _names(coalition: object) -> list[str]:
    if isinstance(coalition, str):
        return [name.strip() for name in coalition.split("+")] if coalition.strip() else []
    if isinstance(coalition, frozenset):
        return sorted(map(str, coalition))
    return [str(name) for name in coalition] if isinstance(coalition, Iterable) else [str(coalition)]


def _listed(text: str, coalition: str, place: str) -> list[str]:
    """Read a list of exact names. It must agree with `coalition`, or an edit to that would be ignored."""
    with suppress(ValueError, TypeError, RecursionError):
        names = json.loads(text)
        spellings = {"".join(spelt.split()).lstrip("'") for spelt in ("+".join(names), coalition)}
        if isinstance(names, list) and len(spellings) == 1:
            return names
    raise InputError(
        f"In {place}, {EXACT_MEMBERS} does not list the members of {coalition[:60]!r}. "
        f'Write them as ["A", "B"], or leave {EXACT_MEMBERS} blank.'
    )


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _spell(names: list[str]) -> str:
    return repr("+".join(names[:20]) + "+..." * (len(names) > 20))
