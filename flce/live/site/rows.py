"""A site's encoded rows in one fold: what it says of them, and the parts of them that it will train on."""

import math
from functools import cached_property

import numpy as np

from flce.core.digests import digest
from flce.core.errors import Refusal
from flce.core.user_code import resolve
from flce.data.cheats import claimed_rows
from flce.data.federation import Samples
from flce.data.profiles import ClientSummary, summarise_client
from flce.data.schema import Schema
from flce.data.split.portions import Portion, Shard, take_portion
from flce.data.split.repeated_rows import distinct_rows, row_keys
from flce.live.protocol.messages import Holdings, TestSets
from flce.live.protocol.settings import SitePolicy
from flce.models.fingerprint import source_digest
from flce.scoring.sites.divided_rows import DividedRows
from flce.scoring.sites.divisions import BlockPlan, SiteTestRows

MOST_FILLING = 1_000
"""A shard is filled up by repeating rows, at most so many times."""


class SiteRows:
    def __init__(
        self,
        rows: Samples,
        test: Samples | None,
        schema: Schema,
        blocks: BlockPlan,
        policy: SitePolicy,
        summary: ClientSummary | None,
        is_first: bool,
    ) -> None:
        """`summary` is that of the first fold. It stands for all, whose own could be subtracted from it."""
        if len(rows) < policy.min_label_rows:
            raise Refusal("It has so few rows that a summary would give them away.")
        self.schema, self._rows, self._policy = schema, rows, policy
        self.test = DividedRows(test, schema, blocks, policy.min_label_rows) if test else None
        self.summary = summary = summary or summarise_client(rows, schema, fewest_rows=policy.min_label_rows)
        self.holdings = Holdings(
            n_rows=claimed_rows(len(rows), rows.cheat),
            n_distinct_rows=claimed_rows(len(np.unique(row_keys(rows))), rows.cheat),
            rows_digest=_digest(rows, policy),
            test_digest=test.digest if test else None,
            n_test_rows=len(test) if test else 0,
            test_sums=self.test.described.summary.sums.tolist() if self.test else [],
            test_sets=_test_sets(self.test.described) if self.test else None,
            label_shares=summary.label_shares if policy.label_counts else None,
            mean_row=summary.mean_row if policy.label_counts and is_first else None,
            is_noisy=bool(policy.noise),
            models={name: source_digest(resolve("model", name)) for name in policy.allow_model},
        )

    def share_of(self, portion: Portion) -> float:
        """Return the share of the training rows that a portion holds. Refuse one that is too small."""
        if portion is None:
            return 1
        n_rows = portion.rows_of(len(self._rows))
        if n_rows < (fewest := self._policy.min_part_rows):
            raise Refusal(f"It trains on no fewer than {fewest:,} of its rows, and was asked for {n_rows:,}.")
        if isinstance(portion, Shard):
            most = math.ceil(2 * self.holdings.n_rows / portion.rows)
            if not portion.number < portion.count <= most or portion.rows > MOST_FILLING * len(self._rows):
                raise Refusal("It was asked for more or larger shards than its rows fill. Lower shard-rows.")
        return n_rows / len(self._rows)

    def training_rows(self, portion: Portion) -> Samples:
        drops_repeats = isinstance(portion, Shard) and not portion.keep_repeats
        return take_portion(self._distinct_rows if drops_repeats else self._rows, portion)

    @cached_property
    def _distinct_rows(self) -> Samples:
        return distinct_rows(self._rows)


def _digest(rows: Samples, policy: SitePolicy) -> str:
    return digest(rows.digest, policy.clip, policy.noise) if policy.clip else rows.digest


def _test_sets(described: SiteTestRows) -> TestSets:
    sets, targets = described.breakdown, described.summary_by_set.by_set.tolist()
    return TestSets(
        n_blocks=sets.n_blocks,
        slices=list(sets.slices),
        targets=targets,
        digest=sets.digest,
        dealt_from=sets.dealt_from,
    )
