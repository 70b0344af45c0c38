"""The test set of a federation whose rows are all in this process."""

from flce.data.federation import Federation
from flce.scoring.metrics.metric import Metric
from flce.scoring.test_sets.at_server import ServerTestSet
from flce.scoring.test_sets.at_sites import SiteTestSet
from flce.scoring.test_sets.test_set import TestSet


def make_test_set(federation: Federation, extra: Metric | None = None) -> TestSet:
    """Return the test set of a federation that has test rows. `extra` is scored beside the usual metrics."""
    if federation.client_tests:
        return SiteTestSet.of_rows(federation.schema, federation.client_tests, federation.weighting, extra)
    assert federation.test is not None, "A utility that needs a test set is refused without one."
    return ServerTestSet(federation.schema, federation.test, extra)
