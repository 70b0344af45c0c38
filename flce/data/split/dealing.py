"""Dealing all rows into folds afresh for each seed.

A client's rows lie in fixed packets, and a seed only chooses which fold tests each packet. So whatever a site
tells about any number of deals, no sum over less than a packet can be worked out from it. Each row also keeps
its block in every deal, so that the test rows' noise can be told from that of the dealing.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from flce.core.breakdown import FEWEST_BLOCK_ROWS, N_BLOCKS
from flce.core.errors import InputError
from flce.data.federation import Deal, Federation, Samples, Weighting
from flce.data.split.fold_assignment import NEVER, assign_folds, leave_each_client_rows, numbered
from flce.data.split.folds import as_folds, with_test_parts
from flce.data.split.sampling import DEAL_STREAM, generator

Fold = tuple[Samples, Samples]
"""The rows that a client trains on, and those that are tested."""


@dataclass(frozen=True, eq=False)
class Dealer:
    """Deals the rows of a federation whose test set flce held out."""

    federation: Federation
    read_rows: Callable[[], Mapping[str, Samples]]
    """Returns all rows by holder, whether they were held out or not. A holder need not be a client."""
    tested: Collection[str]
    """The holders whose rows are tested. The others leave a fold out too, so that all train on as much."""

    @cached_property
    def _rows(self) -> Mapping[str, Samples]:
        return self.read_rows()

    def __call__(self, deal: Deal) -> Federation:
        weighting = self.federation.weighting if self.federation.client_tests else None
        if weighting:
            dealt = {name: deal_at_site(rows, deal) for name, rows in self._rows.items()}
        else:
            dealt = _deal_for_server(self._rows, self.tested, deal)
        untested = {name: len(self._rows[name]) - sum(len(t) for _, t in own) for name, own in dealt.items()}
        return as_folds(
            self._fold({name: own[fold] for name, own in dealt.items()}, untested, weighting, deal)
            for fold in range(deal.folds)
        )

    def _fold(
        self, rows: Mapping[str, Fold], untested: dict[str, int], weighting: Weighting | None, deal: Deal
    ) -> Federation:
        tests = {name: rows[name][1] for name in self.tested}
        if not any(tests.values()):
            raise InputError(f"There are too few rows or groups for {deal.folds} folds. Use fewer --folds.")
        clients = {name: rows[name][0] for name in self.federation.clients}
        return with_test_parts(
            replace(self.federation, clients=clients, untested_rows=untested), tests, weighting
        )


def deal_at_site(rows: Samples, deal: Deal, fewest: int = FEWEST_BLOCK_ROWS, packing: int = 0) -> list[Fold]:
    """Deal the rows of a client that holds its own test rows, in packets of at least `fewest`.

    Groups may span sites and slices cut across packets, so with either, every seed has the same folds.
    `packing` chooses other packets. Sites must agree on each group's fold, so there it means a single block.
    """
    if len(rows) < deal.folds:
        return _split(rows, np.full(len(rows), NEVER), deal)
    if rows.groups is not None or rows.slices is not None:
        has_groups = rows.groups is not None
        (folds,) = assign_folds(
            [len(rows)], [rows.groups], 0 if has_groups else packing, deal.folds, sees_all=False
        )
        return _split(rows, folds, deal, np.zeros(len(rows), int) if has_groups and packing else None)
    folds, _, blocks = _deal(len(rows), deal, max(fewest, FEWEST_BLOCK_ROWS), packing)
    return _split(rows, folds, deal, blocks)


def _deal_for_server(
    holders: Mapping[str, Samples], tested: Collection[str], deal: Deal
) -> dict[str, list[Fold]]:
    """Each block gets about as many of each holder's rows, in each fold."""
    holders = dict(sorted(holders.items(), key=lambda item: (item[0] not in tested, item[1].digest)))
    groups = [rows.groups for rows in holders.values() if rows.groups is not None]
    if groups:
        distinct, members = numbered(groups)
        assigned, layers, _ = _deal(len(distinct), deal, 1)
        leave_each_client_rows(assigned, members, deal.folds)
        dealt = [(assigned[own], layers[own]) for own in members]
    else:
        dealt, first = [], 0
        for rows in holders.values():
            assigned, layers, _ = _deal(len(rows), deal, FEWEST_BLOCK_ROWS)
            dealt.append((assigned, first + layers if len(rows) >= deal.folds else layers))
            first += len(rows) // deal.folds
    return {
        name: _split(rows, folds, deal, layers % N_BLOCKS)
        for (name, rows), (folds, layers) in zip(holders.items(), dealt, strict=True)
    }


def _deal(count: int, deal: Deal, fewest: int, packing: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fold, layer and stack of so many rows or groups. Only the fold depends on the seed.

    A layer has a row for each fold, and any rows left over join the last. The layers are piled into stacks of
    at least `fewest`. A packet is one place in all the layers of a stack.
    """
    layers, places = np.divmod(generator(packing, count, DEAL_STREAM).permutation(count), deal.folds)
    layers = layers.clip(max=max(count // deal.folds - 1, 0))
    stacks = layers % np.clip(count // (deal.folds * fewest), 1, N_BLOCKS)
    in_order = np.tile(np.arange(deal.folds), (N_BLOCKS, 1))
    folds = generator(deal.seed, count, DEAL_STREAM, 1).permuted(in_order, axis=1)[stacks, places]
    return (folds if count > 1 else np.full(count, NEVER)), layers, stacks


def _split(rows: Samples, folds: np.ndarray, deal: Deal, blocks: np.ndarray | None = None) -> list[Fold]:
    training = replace(rows, slices=None)
    test = rows if blocks is None else replace(rows, blocks=blocks, dealt_from=rows.digest)
    return [
        (training.take(np.flatnonzero(folds != fold)), test.take(np.flatnonzero(folds == fold)))
        for fold in range(deal.folds)
    ]
