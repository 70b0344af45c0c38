"""Warnings about users' tables: what was left out, and what looks like a slip but may be meant."""

import logging
from collections.abc import Mapping

import numpy as np

from flce.data.columns import FEW, Variable
from flce.data.encoding import Table
from flce.data.tables import ASKED

log = logging.getLogger("flce")


def warn_of_slips(table: Table) -> None:
    target, clients = table.target, table.clients or {}
    parts = {f"client {name!r}": rows for name, rows in clients.items()} or {"the table": table.rows}
    parts |= {} if table.test is None else {"the test set": table.test}
    for feature in table.features:
        if feature.kind == "ignored" and feature.reason != ASKED:
            log.warning("Column %r is left out: %s.", feature.name, feature.reason)
        elif feature.kind == "category" and (where := _spelled_apart(feature, parts)):
            log.warning(
                "No label that %s has in column %r occurs elsewhere. If they mean the same, spell them "
                "alike, and save all files in one encoding.",
                *(where, feature.name),
            )
    if unlabelled := target.missing.sum():
        log.warning("Rows left out because they have no %r: %d.", target.name, unlabelled)
    if target.levels and (counts := np.bincount(target.values[~target.missing])).min() == 1:
        log.warning("Only one row has the class %r. Is it mistyped?", target.levels[counts.argmin()])
    lone = [name for name, rows in clients.items() if len(rows) == 1]
    if 0 < len(lone) <= len(clients) / 2:
        log.warning("Only one row has the client %r. Is it mistyped?", lone[0])


def _spelled_apart(feature: Variable, parts: Mapping[str, np.ndarray]) -> str | None:
    """Return a part with several labels that are all its own, as with Y and N beside yes and no."""
    if len(parts) < 2 or len(feature.levels) > 2 * FEW:
        return None
    held = np.zeros((len(parts), len(feature.levels) + 1), bool)
    for labels, rows in zip(held, parts.values(), strict=True):
        labels[feature.values[rows]] = True
    held = held[:, :-1]  # The last column stands for missing.
    apart = (held.sum(axis=1) > 1) & ~(held & (held.sum(axis=0) > 1)).any(axis=1) & ~held.all(axis=1)
    return list(parts)[np.flatnonzero(apart)[-1]] if apart.any() else None
