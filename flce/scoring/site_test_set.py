"""Scoring models on the test rows that the clients hold."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from flce.data.federation import Samples, Weighting
from flce.federated.client_group import ClientGroup
from flce.federated.pooled_group import PooledGroup
from flce.scoring.divided_rows import Report, extra_metric
from flce.scoring.site_scores import SiteScores, SiteTestRows, hold_at_sites
from flce.scoring.test_set import TestSet

AskForReports = Callable[[Tensor, bool], Mapping[str, Report]]
"""From models, and whether sums are wanted, to each site's `DividedRows.report`."""


class SiteTestSet(TestSet):
    """Clients hold the test rows, and report only scores and sums."""

    def __init__(
        self,
        client_group: ClientGroup,
        sites: Mapping[str, SiteTestRows],
        weighting: Weighting,
        ask: AskForReports,
    ) -> None:
        self._client_group, self._ask = client_group, ask
        self._scores = scores = SiteScores(
            client_group.job.schema, extra_metric(client_group.job), sites, weighting
        )
        self.breakdown, self.digest, self.targets = scores.breakdown, scores.digest, scores.targets
        self.rows_by_site, self.floats_per_scoring = scores.rows_by_site, client_group.floats_per_scoring

    def score(self, params: Tensor) -> Tensor:
        tallies = self._client_group.tally(params, sums=self._scores.needs_sums)
        return torch.from_numpy(self._scores.from_tallies(tallies))

    def score_in_detail(self, params: Tensor, wanted: np.ndarray | None = None) -> Tensor:
        return torch.from_numpy(self._scores.from_reports(self._ask(params, self._scores.needs_sums)))

    def constant_scores(self) -> np.ndarray:
        return self._scores.constant_scores()

    def regression_concordance(self, params: Tensor) -> np.ndarray:
        """Average the sites' concordances by their pairs of rows: rows at two sites cannot be compared."""
        by_site, names = self._client_group.order_test_rows(params), self.breakdown.sites
        shares = np.ma.masked_invalid([by_site[name] for name in names])
        pairs = [self.rows_by_site[name] * (self.rows_by_site[name] - 1) for name in names]
        return np.asarray(np.ma.filled(np.ma.average(shares, axis=0, weights=pairs), np.nan))

    def claims(self, params: Tensor) -> dict[str, np.ndarray]:
        """Return what each site says of some models: see `SiteScores.claims`."""
        return self._scores.claims(self._ask(params, self._scores.needs_sums))


def pooled_site_test_set(
    clients: PooledGroup, tests: Mapping[str, Samples], weighting: Weighting
) -> SiteTestSet:
    """Return the test set of rows that are all in this process, and still count as each client's own."""
    divided, sites = hold_at_sites(tests, clients.job.schema, weighting)

    def ask(params: Tensor, sums: bool) -> dict[str, Report]:
        return {name: rows.report(clients.engine, params, sums=sums) for name, rows in divided.items()}

    return SiteTestSet(clients, sites, weighting, ask)
