"""Every pair of source and feature either gives the pooled answer, or is refused for its stated reason."""

from pathlib import Path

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


def manuals_table():
    def title(feature):
        return f"`{feature.title}`" if " " not in feature.title and "-" in feature.title else feature.title

    rows = [["Feature", *(kind.replace("table", "given utilities") for kind in OFFERS), "It needs"]]
    rows.append(["---"] * len(rows[0]))
    for name, feature in FEATURES.items():
        served = ["no" if refusal(kind, name) else "yes" for kind in OFFERS]
        rows.append([title(feature), *served, ", and ".join(feature.needs) or "nothing"])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def test_the_manual_shows_the_table():
    page = (Path(__file__).parents[2] / "docs" / "sources.md").read_text(encoding="utf-8")
    assert manuals_table() in page, f"Put this table in docs/sources.md:\n{manuals_table()}"
