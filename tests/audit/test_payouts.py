import shlex
from dataclasses import replace
from decimal import Decimal, localcontext
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flce
from flce.audit.money import parse_money
from flce.audit.payouts import divide_pot, shares_of
from flce.pipelines.cli import run


def paid(contributions, pot):
    return {client: str(amount) for client, amount in divide_pot(contributions, pot).amounts.items()}


def valuation_of(values, margins=None):
    additive = flce.estimate(len, clients=values, method="individual")
    intervals = margins and {c: (value - margins[c], value + margins[c]) for c, value in values.items()}
    return replace(additive, contributions=values, intervals=intervals)


def test_a_sum_of_zero_is_never_divided_by():
    assert paid({"a": 0.2, "b": -0.2}, 100) == {"a": "100.00", "b": "0.00"}


def test_when_nothing_was_gained_nothing_is_paid_and_the_values_are_kept(capsys):
    Path("game.csv").write_text("coalition,utility\na,-0.1\nb,-0.3\na+b,-0.4\n")
    assert run(shlex.split("estimate --utilities game.csv --pot 100 --no-tracking --output out")) == 0
    assert "gain nothing" in capsys.readouterr().out
    assert "nothing was gained" in Path("out/report.html").read_text(encoding="utf-8")
    valuation = flce.load_valuation("out")
    assert valuation.contributions == pytest.approx({"a": -0.1, "b": -0.3})
    assert paid(valuation, 100) == {"a": "0.00", "b": "0.00"}


def test_rounding_error_does_not_win_the_pot():
    assert paid(valuation_of({"a": 0.1 + 0.2 - 0.3, "b": 0.0}), 5) == {"a": "0.00", "b": "0.00"}


def test_spare_cents_go_to_the_largest_remainder_and_then_by_name():
    assert paid({"c": 1, "b": 1, "a": 1}, 100) == {"c": "33.33", "b": "33.33", "a": "33.34"}
    assert paid({"a": 1, "b": 2}, "0.01") == {"a": "0.00", "b": "0.01"}


@given(
    st.dictionaries(st.text(), st.floats(-1e300, 1e300), min_size=1, max_size=12), st.integers(1, 10**15 - 1)
)
def test_payouts_add_up_stay_within_a_cent_and_ignore_order(contributions, cents):
    contributions["sure"] = max(map(abs, contributions.values())) or 1.0
    pot = Decimal(cents) / 100
    with localcontext(prec=3):
        amounts = divide_pot(contributions, pot).amounts
    assert sum(amounts.values()) == pot
    assert amounts == divide_pot(dict(reversed(contributions.items())), pot).amounts
    counted = {c: Fraction(v if v > 1e-12 * contributions["sure"] else 0) for c, v in contributions.items()}
    for client, amount in amounts.items():
        assert abs(Fraction(amount) * 100 - cents * counted[client] / sum(counted.values())) < 1


@pytest.mark.parametrize(
    "typed",
    [
        *("1234500", "1234500.0", "1,234,500", "1.234.500", "1.234.500,00", "1 234 500", "12,34,500"),
        *(
            "$1,234,500.00",
            "€ 1\u202f234\u202f500,0",
            "1'234'500 CHF",
            "US$1234500",
            " 1_234_500 ",
            "1.2345e6",
        ),
        *(1234500, 1234500.0, np.float64(1234500), Decimal("1234500.000"), Decimal("1.2345E+6")),
    ],
)
def test_amounts_as_people_type_them(typed):
    assert str(parse_money(typed).amount) == "1234500.00"


@pytest.mark.parametrize(("typed", "amount"), [("10,000", "10000.00"), ("12,5", "12.50"), (".5", "0.50")])
def test_a_comma_is_read_by_the_digits_after_it(typed, amount):
    assert str(parse_money(typed).amount) == amount


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "-5",
        "0",
        "0,000",
        "nan",
        "inf",
        "10k",
        "5 MIO",
        "1.000",
        "0.001",
        "12.345",
        "1,2,3",
        "1,000,50",
        "1e99",
        True,
    ],
)
def test_a_bad_amount_is_refused(typed):
    with pytest.raises(flce.InputError, match="pot"):
        parse_money(typed)


@pytest.mark.parametrize("name", ["estimate", "compare"])
def test_a_bad_amount_is_refused_before_any_work(flce_error, name):
    assert "Bad pot 'lots'" in flce_error(f"{name} --data absent.csv --target y --pot lots")
    assert not Path("mlflow.db").exists()


@pytest.mark.parametrize("contributions", [{}, {"a": float("nan")}, {"a": "x"}, {1: 1, "1": 2}, [1, 2]])
def test_bad_contributions_are_refused(contributions):
    with pytest.raises(flce.InputError):
        divide_pot(contributions, 1)


def test_an_interval_worked_by_hand():
    # a is low when b is high: 2 / (2 + 2). It is high when b is at zero: the whole pot.
    intervals = divide_pot(valuation_of({"a": 3.0, "b": 1.0}, {"a": 1.0, "b": 1.0}), 100).intervals
    assert intervals == {"a": (50, 100), "b": (0, 50)}
    assert divide_pot(valuation_of({"a": 3.0, "b": 1.0}), 100).intervals is None


@pytest.mark.parametrize("fixed_total", [False, True])
def test_intervals_cover_the_true_share(fixed_total):
    rng, truth, clients = np.random.default_rng(0), np.array([5.0, 3.0, 1.5, 0.5]), "abcd"
    noise = rng.normal(0, 0.3, (300, 4))
    noise -= fixed_total * noise.mean(axis=1, keepdims=True)
    base, margin, hits = valuation_of(dict.fromkeys(clients, 1.0)), 1.96 * noise.std(), []
    for values in (dict(zip(clients, row, strict=True)) for row in truth + noise):
        intervals = {client: (value - margin, value + margin) for client, value in values.items()}
        found = shares_of(replace(base, contributions=values, intervals=intervals)).intervals.values()
        hits += [low <= share <= high for (low, high), share in zip(found, truth / 10, strict=True)]
    assert 0.95 <= np.mean(hits) < 1


def test_estimate_and_compare_print_decimal_strings(gloves, flce_json, capsys):
    assert gloves["payouts"] == {"a": "20.00", "b": "20.00", "c": "80.00"}
    Path("run.yaml").write_text("utilities: gloves.csv\npot: 60.60\nmethods: [shapley, least-core]")
    results = flce_json("compare --config run.yaml --no-tracking")["results"]
    assert {result["method"]: result["payouts"] for result in results} == {
        "shapley": {"a": "10.10", "b": "10.10", "c": "40.40"},
        "least-core": {"a": "0.00", "b": "0.00", "c": "60.60"},
    }
    assert run(["estimate", "--utilities", "gloves.csv", "--pot", "6000", "--no-tracking"]) == 0
    printed = capsys.readouterr().out
    assert "4,000.00" in printed
    assert "A negative contribution counts as zero" in gloves["payout_rule"]
