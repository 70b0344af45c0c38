"""The weight that the server gave each saved model: from a table, or from the checkpoints themselves."""

import math
from collections.abc import Mapping
from pathlib import Path

from flce.core.errors import InputError, suggest
from flce.data.name_order import label_key
from flce.data.read.cells import spell, to_numbers
from flce.data.read.tables import read_table
from flce.extensions.checkpoints.names import SavedRun


def saved_weights(number: int, saved: Mapping[str, float | None]) -> dict[str, float]:
    """Return a round's weights by client, given the row count that each one's file holds."""
    counted = {name: rows for name, rows in saved.items() if rows is not None}
    for name in (name for name in saved if not 0 < counted.get(name, 0) < math.inf):
        raise InputError(
            f"The checkpoint of {name!r} in round {number} holds no positive row count. "
            "List every client's count with --rows."
        )
    return counted


def read_weights(path: Path, run: SavedRun) -> dict[tuple[int, str], float]:
    """Return a table's weights by round and client, checked against all files before any is opened."""
    table = read_table(path, expect=["client", "rows"])
    rounds: list[float | None] = [None] * len(table)
    for column in (column for column in table if label_key(column) == "round"):
        rounds = list(to_numbers(table[column], where=str(path)))
    listed: dict[tuple[float | None, str], float] = {}
    counts = to_numbers(table["rows"], where=str(path), decimal=table.attrs.get("decimal"))
    for number, name, count in zip(rounds, map(spell, table["client"]), counts, strict=True):
        if not 0 < count < math.inf:
            raise InputError(f"{path} gives {name!r} no positive number of rows. Correct it.")
        if listed.setdefault((number, label_key(name)), count) != count:
            raise InputError(f"{path} gives {name!r} two row counts. Keep one, or add a column `round`.")
    weights = {}
    for number, clients in run.clients.items():
        for name in clients:
            count = listed.get((number, label_key(name))) or listed.get((None, label_key(name)))
            if count is None:
                known = {client for _, client in listed} - {label_key(other) for other in clients}
                raise InputError(
                    f"{path} has no row count for {name!r} in round {number}. Add it under that name."
                    + f" {suggest(name, sorted(known))}" * bool(known)
                )
            weights[number, name] = float(count)
    return weights
