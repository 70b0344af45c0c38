"""The test set of a federation whose rows are all in this process."""

from flce.data.federation import Federation
from flce.scoring.metrics.metric import Metric
from flce.scoring.test_sets.at_server import ServerTestSet
from flce.scoring.test_sets.at_sites import SiteTestSet
from flce.scoring.test_sets.test_set import TestSet


def make_test_set(federation: Federation, extra: Metric | None = None) -> TestSet | None:
    """Return None if the federation has no test rows. `extra` is scored beside the usual metrics."""
    if federation.client_tests:
        return SiteTestSet.of_rows(federation.schema, federation.client_tests, federation.weighting, extra)
    return ServerTestSet(federation.schema, federation.test, extra) if federation.test else None
