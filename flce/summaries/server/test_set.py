"""One block of each site as a test set, which scores linear models by their coefficients."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flce.core.breakdown import Breakdown
from flce.core.digests import digest
from flce.scoring.metrics.brier import Brier
from flce.scoring.metrics.regression import R2, RootMeanSquaredError
from flce.scoring.sums.sums import Sums
from flce.scoring.sums.targets import TargetSummary
from flce.scoring.test_sets.test_set import TestSet
from flce.summaries.file.summary import BLOCKS
from flce.summaries.server.clients import SummaryClients
from flce.summaries.server.ridge import FoldSums, squared_errors

MOST_SITES = 200
"""Among more, no model is scored on each site's own rows: that grows with the square of their number."""
MOST_STRATA = 8
"""Beyond this, sites share the entries of their blocks. Sites are independent, so their deviations add."""
SMALL_STEP = 1e-6


class SummedTestSet(TestSet):
    """After the deviations of the rows' blocks, the `breakdown` has one for each draw of further noise.

    That shows how the sites' own noise moved the scores, in training and in testing, by chance and by design.
    """

    weighting = "rows"

    def __init__(self, clients: SummaryClients) -> None:
        super().__init__(clients.schema, None)
        joint, (tested,) = clients.joint, clients.tested
        self._metrics = [Brier()] if clients.schema.classes else [R2(), RootMeanSquaredError()]
        self.metrics, self.rows = tuple(metric.name for metric in self._metrics), []
        self.sums, self._noisier = joint.fold(tested), joint.noisier_folds(tested)
        self.digest, test = digest(joint.digest, tested.tolist()), self.sums.test
        self.rows_by_site = dict(zip(joint.names, np.rint(test[:, 0, 0]).astype(int).tolist(), strict=True))
        total = test.sum(axis=0, keepdims=True)
        if clients.schema.classes:
            self.targets = TargetSummary(clients.count_classes(total[:, 0]), False)
        else:
            self.targets = TargetSummary(total[:, [0, 0, -1], [0, -1, -1]], True)

        block_rows, sites = joint.sums[:, :, 0, 0], joint.names if len(test) <= MOST_SITES else ()
        rows, first, second = test[: len(sites), [0, 0, -1], [0, -1, -1]].T
        is_constant = second - first**2 / rows <= 1e-12 * second
        self._undefined = np.outer(is_constant, [metric.needs_two_targets for metric in self._metrics])
        # A block pulls away from the score on all blocks, since that of its own fold has moved with it.
        by_site = (BLOCKS,) * len(sites) * clients.scores_sites_apart
        if by_site:
            weights = _block_weights(block_rows, tested, len(sites)) / (~self._undefined[:, 0]).sum()
            usual = joint.sums.mean(axis=1).repeat(BLOCKS, axis=0)
        else:
            weights = _block_weights(block_rows, tested, min(len(test), MOST_STRATA))
            usual = joint.sums.sum(axis=0).mean(axis=0, keepdims=True)
        pulled, self._n_usual = np.tensordot(weights, test, 1), len(usual)
        self._sets = np.concatenate([total, test[: len(sites)], usual, usual + SMALL_STEP * pulled])
        n_blocks = len(pulled) + len(self._noisier)
        degrees = min(_degrees(block_rows.sum(axis=1)), len(self._noisier) or n_blocks)
        self.breakdown = Breakdown(
            sites, n_blocks, (), (), n_blocks - degrees, self.digest, joint.digest, by_site
        )

    def entries(self, fit: Callable[[FoldSums], np.ndarray]) -> np.ndarray:
        """Return (models, entries, metrics) for the coefficients that `fit` finds from a fold's sums."""
        first_block = self.breakdown.at_blocks.start
        found = self._scores(fit(self.sums), self._sets)
        scores, by_site, usual, pulled = np.split(
            found, [1, first_block, first_block + self._n_usual], axis=1
        )
        entries = [scores, np.where(self._undefined, np.nan, by_site), (pulled - usual) / SMALL_STEP]
        noisier = (self._scores(fit(sums), sums.test.sum(axis=0, keepdims=True)) for sums in self._noisier)
        return np.hstack([*entries, *((own - scores) / np.sqrt(len(self._noisier)) for own in noisier)])

    def constant_scores(self, only: str | None = None) -> np.ndarray:
        return np.asarray(self.entries(FoldSums.best_constant)[0])

    def score(self, outputs: Any) -> np.ndarray:
        raise NotImplementedError("There are no rows to have outputs for. Use `entries`.")

    def _scores(self, coefficients: np.ndarray, sets: np.ndarray) -> np.ndarray:
        scale = self.schema.target_scale
        sums: Sums = {
            "rows": sets[None, :, 0, 0],
            "target": scale * sets[None, :, 0, -1],
            "target_squared": scale**2 * sets[None, :, -1, -1],
            "squared": scale**2 * squared_errors(coefficients, sets),
        }
        return np.stack([metric.score(sums) for metric in self._metrics], axis=2)


def _block_weights(block_rows: np.ndarray, tested: np.ndarray, n_strata: int) -> np.ndarray:
    """Return (blocks, sites): what each site's tested rows add to each deviation.

    Over all folds together, that compares each block with its part of the whole site, as a jackknife does.
    """
    n_sites = len(tested)
    contrasts = np.eye(BLOCKS)[tested] - block_rows / block_rows.sum(axis=1, keepdims=True)
    in_stratum = np.arange(n_sites) % n_strata == np.arange(n_strata)[:, None]
    return np.asarray(
        (in_stratum[:, None] * contrasts.T).reshape(-1, n_sites) * np.sqrt(BLOCKS / (BLOCKS - 1))
    )


def _degrees(site_rows: np.ndarray) -> int:
    """Return Satterthwaite's degrees of freedom, which are few if one site has most of the rows."""
    rows = np.bincount(np.arange(len(site_rows)) % MOST_STRATA, site_rows)
    return round((BLOCKS - 1) * rows.sum() ** 2 / np.square(rows).sum())
