"""What a comparison's page names, on tables whose answers can be read off."""

import re
from html import unescape

import pandas as pd
import pytest

from flce.pipelines.comparison.page import render_standings
from flce.pipelines.comparison.verdict import judge, over_data_sets


def standings(rows, measure="misallocated", margin=None):
    """`rows` has each method's score and seconds."""
    table = pd.DataFrame(
        [(name, *row) for name, row in rows.items()], columns=["method", measure, "cold_seconds"]
    )
    table = table.assign(
        control=table.method == "equal pay", pays_nobody=table.method == "idle", evaluations=1
    )
    if margin:
        table = table.assign(
            misallocated_low=table[measure] - margin, misallocated_high=table[measure] + margin
        )
    return table


def page(table):
    return render_standings(
        "", "", table, parts=pd.DataFrame(), parts_are_shares=True, links={}, method_links={}
    )


def card(table, name):
    text = re.search(rf'(?s)<div id="{name}">(.*?)</div>', page(table))[1]
    return " ".join(unescape(re.sub("<[^>]*>", "", text)).split())


def test_the_winners_and_the_unbeaten():
    rows = {"exact": (0, 9), "slower twin": (1e-12, 10), "good": (0.1, 3), "beaten": (0.2, 4)}
    rows |= {"equal pay": (0.3, 0), "guess": (0.5, 1), "worse guess": (0.6, 0.9), "idle": (1, 0.1)}
    table = standings(rows).assign(tied_with="equal pay; slower twin")
    assert judge(table).unbeaten == ["guess", "good", "exact"]
    assert card(table, "most-accurate") == (
        "Most accurate exact Pot misallocated 0.0%, in 9.00 s. Tied with slower twin."
    )
    assert card(table, "cheapest") == (
        "Cheapest guess Pot misallocated 50.0%, in 1.00 s. Tied with worse guess. "
        "It is no better than equal pay. The cheapest that is better is good."
    )


def test_without_exact_shapley_nothing_is_called_the_most_accurate():
    table = standings({"a": (0.2, 3), "b": (-0.1, 2), "unscored": (None, 1)}, "held_out_removal_gap")
    assert card(table, "most-accurate").startswith("Best by removal a Removal gap 0.2000")
    assert (judge(table).cheapest, judge(table).unbeaten) == ("unscored", ["b", "a"])
    costs = table.drop(columns="held_out_removal_gap")
    assert card(costs, "most-accurate").startswith("Most accurate Not known")
    assert card(costs, "cheapest") == "Cheapest unscored 1.00 s."


def test_a_campaign_ranks_by_the_mean_over_all_of_its_data_sets():
    tables = {
        "first": standings({"lucky": (0.05, 1), "a": (0.1, 2), "b": (0.2, 1), "c": (0.5, 1)}, margin=0.03),
        "second": standings({"b": (0.1, 3), "a": (0.24, 4), "c": (0.7, 2)}, margin=0.04),
        "no reference": standings({"c": (9, 0)}, "removal_gap"),
    }
    table, scores = over_data_sets(tables)
    assert list(scores) == ["first", "second"]
    assert list(table.method) == ["b", "a", "c", "lucky"]
    assert list(table.misallocated[:3]) == pytest.approx([0.15, 0.17, 0.6])
    assert (table.misallocated_low[0], table.misallocated_high[0]) == pytest.approx((0.125, 0.175))
    assert table[["rank_best", "rank_worst"]][:3].to_numpy().tolist() == [[1, 2], [1, 2], [3, 3]]
    verdict = judge(table)
    assert (verdict.most_accurate, verdict.tied, verdict.cheapest) == ("b", ["a"], "c")
    assert "not scored" in page(table)


def test_a_methods_name_stays_text():
    assert "<i>" not in page(standings({"<i>a": (0, 1), "<i>b": (0, 1)}).assign(tied_with="<i>b"))
