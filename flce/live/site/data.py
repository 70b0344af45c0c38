"""A site's file: how it is described, encoded and dealt into folds, without any sum over too few rows.

The floor of `min_label_rows` must also hold for the differences between sums. So the columns are summed only
once, over the first fold's training rows. The target is summed over the sets of two divisions, the hold-out
and the dealt packets, and the site takes packets that no combination with the hold-out can undercut. For the
joint model it trains on all rows, but tells no summary or score of them.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from flce.core.errors import Refusal
from flce.data.federation import Deal, Samples
from flce.data.limits import MAX_FOLDS
from flce.data.profiles import ClientSummary
from flce.data.read.image_folders import held_out_folder
from flce.data.settings import TableSettings
from flce.data.sites.table import SiteTable
from flce.data.split.crossing import fewest_singled_out
from flce.data.split.dealing import Fold, deal_at_site
from flce.live.protocol.messages import MOST_DEALS, MOST_ID_COLUMNS, Request, StackTask, holdings_digest
from flce.live.protocol.settings import SitePolicy
from flce.live.site.rows import SiteRows
from flce.live.site.simulated_attacks import SiteAttack

PACKINGS = 20
"""How many ways to pack its rows a site tries. The first nearly always keeps the floor."""
log = logging.getLogger("flce")


class SiteFile:
    def __init__(self, path: Path, test: Path | None, reading: dict[str, Any], policy: SitePolicy) -> None:
        """`reading` holds table settings that are particular to this site's files, such as `encoding`."""
        self.path, self.test, self.policy = path, test or held_out_folder(path), policy
        self._reading, self._tables = reading, lru_cache(maxsize=2)(self._read)

    def describe(self, request: Request) -> dict[str, Any]:
        """Return the fields of the reply. A new valuation begins, so the file is read anew."""
        self._tables.cache_clear()
        policy, tables = self.policy, self.tables(request, request.hold_out)
        limits = policy.min_label_rows, policy.label_counts, policy.share_groups
        first = tables[0].describe(*limits)
        others = [
            first.model_copy(update={"n_test_rows": table.n_test_rows})
            if policy.min_label_rows > 1
            else table.describe(*limits)
            for table in tables[1:]
        ]
        parted = dict(islice(tables[0].parted_ids().items(), MOST_ID_COLUMNS))
        return {"description": first, "other_descriptions": others, "parted_ids": parted}

    def tables(self, request: Request, hold_out: bool) -> list[SiteTable]:
        """Return the table in each fold.

        The site's own encoder stands in for any that is named, and its codes for missing add to the server's.
        """
        reading = dict(self._reading)
        reading["missing"] = (*request.table.get("missing", ()), *reading.get("missing", ()))
        if (encoder := request.table.get("encoder")) is None:
            reading.pop("encoder", None)
        elif "encoder" not in reading and encoder not in self.policy.allow_encoder:
            raise Refusal(f"It does not allow the encoder {encoder}. It can join with --allow-encoder.")
        return self._tables(
            TableSettings.parse(request.table | reading), request.seed, hold_out, request.folds
        )

    def _read(self, settings: TableSettings, seed: int, hold_out: bool, folds: int | None) -> list[SiteTable]:
        policy = self.policy
        read = partial(SiteTable, self.path, settings, seed=seed, test=self.test, private=policy.private)
        whole = cache(partial(read, hold_out=False))
        if not (hold_out and policy.label_counts):
            if hold_out and self.test:
                log.warning("%s is not used: scores would tell the counts of its classes.", self.test)
            return [whole()] * (folds or 1)
        if self.test and (folds or settings.latest):
            raise Refusal("It has its own test file, so --folds and --latest cannot apply. Leave them out.")
        tables = read(hold_out=True, folds=folds).in_each_fold()
        if policy.min_label_rows > 1 and tables[0].explains_by_an_id():
            raise Refusal("It does not name its test rows by an ID. Choose another column for --explain-by.")
        if too_few := [table for table in tables if 0 < table.n_test_groups < policy.min_label_rows]:
            log.warning(
                "Scores on %d test %s would give them away, so this site scores no models. "
                "Add rows, or lower --min-label-rows%s.",
                *(too_few[0].n_test_groups, "groups" if settings.group else "rows"),
                " or --folds" if folds else "",
            )
            # The other folds go too: their summaries, taken from that of all rows, would leave this one's.
            return [whole()] * len(tables)
        return tables


class EncodedFile:
    """A site's rows under one request's encodings: in the folds that it described, and in any deal."""

    def __init__(self, file: SiteFile, request: Request, attack: SiteAttack | None) -> None:
        if not len(request.encodings) == len(request.blocks) == (request.folds or 1):
            raise Refusal("The request lacks an encoding.")
        self.request, self._file, self._attack = request, file, attack
        self._fewest = file.policy.min_label_rows
        self._summary: ClientSummary | None = None
        self.described = self._encode(file.tables(request, request.hold_out))
        self.folds = self.described if request.is_tested else self._encode(file.tables(request, False))
        self.digest = holdings_digest([fold.holdings for fold in self.folds])
        self.dealt, self._packing = lru_cache(MOST_DEALS)(self._deal), cache(self._find_packing)

    def rows_for(self, task: StackTask) -> SiteRows:
        if task.is_joint:
            return self._undivided
        folds = self.dealt(task.deal) if task.deal else self.folds
        if task.fold >= len(folds):
            raise Refusal("It was asked about a fold that it does not have.")
        return folds[task.fold]

    def _encode(self, tables: Sequence[SiteTable]) -> list[SiteRows]:
        pairs, edges = enumerate(zip(tables, self.request.encodings, strict=True)), self.request.edges
        return [
            self._rows(*table.encode(own, edges), fold, is_first=not fold) for fold, (table, own) in pairs
        ]

    def _rows(
        self, rows: Samples, test: Samples | None, fold: int = 0, *, is_first: bool = False
    ) -> SiteRows:
        """`fold` picks the request's encoding and blocks. One that `is_first` tells its mean row."""
        request, policy = self.request, self._file.policy
        encoding, blocks = request.encodings[fold], request.blocks[fold]
        if self._attack:
            rows, test = self._attack.alter(rows, test, encoding, request.seed)
        made = SiteRows(rows, test, encoding.model_schema, blocks, policy, self._summary, is_first)
        self._summary = made.summary
        return made

    @cached_property
    def _all_rows(self) -> Samples:
        request = self.request
        table = self._file.tables(request, request.hold_out and request.is_tested)[0]
        return table.encode_all(request.encodings[0], request.edges)

    @cached_property
    def _undivided(self) -> SiteRows:
        return self._rows(replace(self._all_rows, slices=None), None)

    def _deal(self, deal: Deal) -> list[SiteRows]:
        is_random = not (self._file.test or self.request.table.get("latest"))
        if not (is_random and 2 <= deal.folds <= MAX_FOLDS and deal.seed >= 0):
            raise Refusal("It cannot deal its rows into such folds.")
        rows, packing = self._all_rows, self._packing(deal.folds)
        folds = deal_at_site(rows, deal, self._fewest, packing or 0)
        if min(len(kept) for kept, _ in folds) < self._fewest:
            return [self._undivided] * deal.folds
        return [self._rows(kept, None if packing is None else test) for kept, test in folds]

    def _find_packing(self, n_folds: int) -> int | None:
        """Return the first way to pack the rows that keeps the floor, or None if the site cannot score."""
        request, rows = self.request, self._all_rows
        lacks_slices = request.table.get("explain_by") and rows.slices is None
        if not (request.hold_out and request.is_tested and self._file.policy.label_counts) or lacks_slices:
            return None
        for packing in range(PACKINGS):
            if self._keeps_floor(deal_at_site(rows, Deal(n_folds, 0), self._fewest, packing)):
                return packing
        log.warning(
            "Sums over folds of so few rows would give some away, so this site scores no models in them. "
            "Add rows, or lower --min-label-rows."
        )
        return None

    def _keeps_floor(self, folds: Sequence[Fold]) -> bool:
        sizes = [len(test if test.groups is None else np.unique(test.groups)) for _, test in folds]
        if min(sizes) < self._fewest or min(len(kept) for kept, _ in folds) < self._fewest:
            return False
        if self._fewest == 1:
            return True
        rows, dealt = self._all_rows, [self._rows(*fold) for fold in folds]
        groups = rows.groups if rows.slices is None else None
        return fewest_singled_out(self._sets(self.described), self._sets(dealt), groups) >= self._fewest

    def _sets(self, folds: Sequence[SiteRows]) -> np.ndarray:
        """Number, for each row, the smallest set that these folds sum it in. Untested rows form one set."""
        sets, origins = np.full(len(self._all_rows), -1), self._all_rows.origins
        for test in filter(None, (fold.test for fold in folds)):
            assert origins is not None and test.rows.origins is not None
            sets[np.searchsorted(origins, test.rows.origins)] = sets.max() + 1 + test.cells
        return sets
