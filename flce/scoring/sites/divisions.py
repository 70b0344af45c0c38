"""How a site divides its test rows into sets, and what the server learns of them."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flce.core.breakdown import FEWEST_BLOCK_ROWS, N_BLOCKS, Breakdown
from flce.data.federation import Samples, Weighting
from flce.data.name_order import OTHERS
from flce.data.schema import Schema
from flce.scoring.sums.row_sets import RowSets, assign_blocks
from flce.scoring.sums.targets import TargetSummary, summarise_targets

MOST_CLASS_SETS = 32
"""The counts by class grow with the square of the classes, so more classes get no parts."""


class BlockPlan(NamedTuple):
    """How many blocks the server would like from a site."""

    fewest: int = 2
    rows: int | None = None
    """If set, a site that has enough rows makes blocks of about this many."""


def plan_blocks(test_rows: Sequence[int], weighting: Weighting) -> BlockPlan:
    """Spread about `N_BLOCKS` blocks over sites with so many test rows, in proportion to their weight."""
    if weighting == "rows":
        return BlockPlan(rows=max(1, round(sum(test_rows) / N_BLOCKS)))
    return BlockPlan(max(2, math.ceil(N_BLOCKS / max(1, sum(map(bool, test_rows))))))


class SiteTestRows(NamedTuple):
    """All that the server knows of one site's test rows, apart from what depends on a model."""

    digest: str
    breakdown: Breakdown
    """It names the site's sets."""
    summary: TargetSummary
    """That of all its test rows."""
    summary_by_set: TargetSummary

    def targets(self, in_detail: bool) -> TargetSummary:
        """Return the summary of the sets that a report covers: all of them, or set 0 alone."""
        return self.summary_by_set if in_detail else self.summary

    def adds_up(self, schema: Schema, n_rows: int) -> bool:
        """Say whether the sets fit a site of so many test rows, in every way that it divides them."""
        sets = self.breakdown
        if not (self.summary.fits(schema, 1) and self.summary_by_set.fits(schema, sets.size)):
            return False
        rows = self.summary_by_set.rows_by_set
        ways = [rows[at] for at in (slice(1), sets.at_blocks, sets.at_classes, sets.at_slices)]
        return (
            all(way.sum() == n_rows for way in (self.summary.rows_by_set, *ways) if len(way))
            and rows[sets.at_blocks].min() > 0
            and len(set(sets.slices)) == len(sets.slices)
        )


def class_sets(schema: Schema) -> tuple[str, ...]:
    return schema.classes if len(schema.classes) <= MOST_CLASS_SETS else ()


def divide(
    rows: Samples, schema: Schema, plan: BlockPlan, fewest: int = 1
) -> tuple[RowSets, np.ndarray, SiteTestRows]:
    """Divide a site's test rows. Also return each row's cell, which is what a block and a slice share.

    No block holds under `fewest` groups, and no cell under `fewest` rows.
    """
    n_groups = len(rows) if rows.groups is None else len(np.unique(rows.groups))
    wanted = max(plan.fewest, round(len(rows) / plan.rows) if plan.rows else 0)
    n_blocks = max(1, min(wanted, N_BLOCKS, len(rows) // FEWEST_BLOCK_ROWS, n_groups // fewest))
    named = np.empty(0, str) if rows.slices is None else _without_small_slices(rows.slices, fewest)
    names, slices = np.unique(named, return_inverse=True)
    together = _packets(slices, rows.groups, fewest) if len(names) and fewest > 1 else rows.groups
    blocks = assign_blocks(len(rows), together, n_blocks) if rows.blocks is None else rows.blocks
    n_blocks, classes = int(blocks.max()) + 1, class_sets(schema)
    sets = RowSets(len(rows), [(blocks, n_blocks), (rows.targets, len(classes)), (slices, len(names))])
    # With the features in it, the digest cannot confirm a guess at each row's slice.
    content = hashlib.sha256(rows.features.tobytes() + np.append(blocks, slices).astype("<i8").tobytes())
    breakdown = Breakdown(
        (), n_blocks, classes, tuple(map(str, names)), 1, content.hexdigest(), rows.dealt_from
    )
    summaries = summarise_targets(rows.targets, schema), summarise_targets(rows.targets, schema, sets)
    cells = blocks + n_blocks * slices if len(names) else blocks
    return sets, cells, SiteTestRows(rows.digest, breakdown, *summaries)


def _packets(slices: np.ndarray, groups: np.ndarray | None, fewest: int) -> np.ndarray:
    """Cut each slice at random into packets of at least `fewest` groups, or leave it whole."""
    units, packets = assign_blocks(len(slices), groups, len(slices)), np.empty(len(slices), int)
    for number in range(slices.max() + 1):
        distinct, ranks = np.unique_inverse(units[slices == number])
        packets[slices == number] = number * len(slices) + ranks % max(1, len(distinct) // fewest)
    return packets


def _without_small_slices(slices: np.ndarray, fewest: int) -> np.ndarray:
    """Join the slices of under `fewest` rows, and the next smallest too if they are still too few."""
    names, counts = np.unique(slices, return_counts=True)
    if counts.min() >= fewest:
        return slices
    joined = (counts < fewest) | (names == OTHERS)
    if counts[joined].sum() < fewest:
        joined[np.where(joined, np.inf, counts).argmin()] = True
    return np.where(np.isin(slices, names[joined]), OTHERS, slices)
