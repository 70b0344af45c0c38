"""Every pair of source and feature either gives the pooled answer, or is refused for its stated reason."""

import pytest

from flce.core.features import FEATURES, OFFERS, refusal
from tests.sources.pairs import OPTIONS, check_pair


def is_slow(kind, feature):
    is_served = not refusal(kind, feature)
    return ("live" in kind and "attack" in feature) or (is_served and ("live" in kind or feature == "tuning"))


PAIRS = [
    pytest.param(kind, feature, marks=[pytest.mark.slow] * is_slow(kind, feature))
    for kind in OFFERS
    for feature in FEATURES
    if feature != "cluster" or refusal(kind, feature)  # The cluster's tests walk the rest of that row.
]


@pytest.mark.parametrize(("kind", "feature"), PAIRS)
def test_a_source_gives_the_pooled_answer_or_its_reason(kind, feature):
    check_pair(kind, feature)


def test_every_feature_is_walked():
    assert OPTIONS.keys() == FEATURES.keys()
