"""A noisy summary depends on the rows only through answers whose noise covers any one row."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import flce
from flce.core.shares import pot_shares
from flce.summaries.site.mechanism import DELTA, Mechanism, epsilon_of, rho_of
from flce.summaries.site.noisy import noisy_summary
from flce.summaries.site.record import read_record
from tests.summaries.sites import PLAN, patients, planned_rows, rehearsed, summary_of, write_plan

pytest.importorskip("opendp")
RICH_PLAN = PLAN.replace("{labels: [no, yes]}", "{min: -9, max: 9}") + "random_features: 3"


class Silent:
    """Stands in for the source of noise, and adds none."""

    def normal(self, exact, deviation):
        return exact


class Replaying(Mechanism):
    """Keeps the exact answers, and gives the noisy ones of an earlier run if there was one."""

    def __init__(self, earlier=None):
        super().__init__(3, np.random.default_rng(0))
        self.earlier, self.exact, self.given = earlier, [], []

    def products(self, *question):
        self.exact.append(Mechanism(3, Silent()).products(*question)[0])
        answer = super().products(*question)
        self.given.append(self.earlier.given[len(self.given)] if self.earlier else answer)
        return self.given[-1]


@pytest.mark.parametrize("epsilon", [0.1, 3, 8])
def test_the_budget_meets_the_exact_bound_for_gaussian_noise(epsilon):
    shift = np.sqrt(2 * rho_of(epsilon))  # Balle and Wang (2018), theorem 8.
    delta = ndtr(shift / 2 - epsilon / shift) - np.exp(epsilon) * ndtr(-shift / 2 - epsilon / shift)
    assert DELTA / 30 < delta <= DELTA
    assert epsilon_of([rho_of(epsilon)]) == pytest.approx(epsilon)


@pytest.mark.parametrize(("plan", "task"), [(PLAN, "binary"), (RICH_PLAN, "regression")])
@pytest.mark.parametrize(
    "extra", [(1e9, -1e9, "c"), (np.nan, np.nan, "unheard of"), (0, 5, None), (50, 0, "a")]
)
def test_one_more_row_of_any_kind_moves_all_answers_together_within_the_budget(plan, task, extra):
    table = patients(500, task=task)
    table.loc[::3, "dose"] = np.nan
    longer = pd.concat(
        [table, pd.DataFrame([[*extra, "no" if task == "binary" else 1e9]], columns=table.columns)]
    )
    first = Replaying()
    summary = noisy_summary(planned_rows(table, plan), first, np.random.default_rng(1))
    second = Replaying(first)
    # Given the same answers, the file is the same to the last letter: nothing else in it comes from the rows.
    assert (
        noisy_summary(planned_rows(longer, plan), second, np.random.default_rng(1)).as_text()
        == summary.as_text()
    )
    answers = zip(first.exact, second.exact, first.given, strict=True)
    rho = sum(np.square(one - other).sum() / (2 * deviation**2) for one, other, (_, deviation) in answers)
    assert 0 < rho <= first.spent <= rho_of(3)
    assert first.spent == pytest.approx(rho_of(3))


def test_opendp_adds_fresh_noise_of_the_stated_size_and_no_question_exceeds_the_budget():
    mechanism, rows = Mechanism(1), np.full((10, 40), 5.0)  # Each row is shortened to length 1.
    (one, deviation), (other, _) = (mechanism.products(rows, rows, 0.5) for _ in range(2))
    assert deviation == pytest.approx(1 / np.sqrt(rho_of(1)))
    assert (one - 10 / 40).std() == pytest.approx(deviation, rel=0.12) and (one != other).mean() > 0.99
    with pytest.raises(RuntimeError, match="more than the whole budget"):
        mechanism.products(rows, rows, 0.01)


def test_a_file_states_the_noise_that_its_sums_have():
    rows, noisy = planned_rows(patients(900)), Replaying()
    summary = noisy_summary(rows, noisy, np.random.default_rng(1))
    noisy.given[2:] = [
        (exact, given[1]) for exact, given in zip(noisy.exact[2:], noisy.given[2:], strict=True)
    ]
    bare = noisy_summary(rows, Replaying(noisy), np.random.default_rng(1))
    errors = ((summary.sums - bare.sums) / summary.deviations)[:, np.tri(len(bare.terms), dtype=bool)]
    assert errors.std() == pytest.approx(1, abs=0.2) and np.abs(errors).max() < 4


def test_under_a_plan_no_row_changes_how_another_is_read():
    table = patients(60).astype(str)
    table.loc[:1, "dose"] = "1,234", "1,5"
    with pytest.raises(flce.InputError, match=r"'1,234'\. Under a plan, numbers have no thousands mark"):
        planned_rows(table)


def test_intervals_count_the_noise_and_swamped_shares_are_unfit(planned):
    tables = {name: patients(size) for name, size in {"a": 4_000, "b": 2_000, "c": 1_500}.items()}
    plan = write_plan()
    bare = flce.estimate(flce.load_summaries({n: summary_of(t, plan=plan) for n, t in tables.items()}))
    shares, precisions = pot_shares(np.array([*bare.contributions.values()])), []
    for epsilon in (8, 2, 0.2):
        files = {name: rehearsed(table, epsilon, seed) for seed, (name, table) in enumerate(tables.items())}
        found = flce.estimate(flce.load_summaries(files), repeats=4)
        low, high = np.array([*found.uncertainty["shares"].values()]).T
        assert ((low <= shares) & (shares <= high)).all() and found.fit_to_pay == (epsilon > 1)
        assert found.data["epsilon"] == dict.fromkeys(tables, epsilon)
        precisions.append(found.uncertainty["precision"])
    assert precisions[0] < 2 and precisions[1] > 1.5 * precisions[0]
    assert "the noise added for privacy" in " ".join(found.uncertainty["summary"])


@pytest.mark.parametrize(("plan", "task"), [(PLAN, "binary"), (RICH_PLAN, "regression")])
def test_sites_that_noise_drowns_are_valued_without_error_or_flag(plan, task):
    exact = summary_of(patients(600, task=task), plan=write_plan(plan))
    drowned = {f"s{seed}": rehearsed(patients(20, task=task), 0.1, seed, plan) for seed in range(4)}
    clients = flce.load_summaries({"exact": exact, **drowned})
    valuation = flce.estimate(clients, repeats=2)
    assert not valuation.fit_to_pay and not flce.report(valuation, clients).flags


def test_a_site_answers_once_and_its_record_adds_up_what_it_spent(flce_error):
    patients(300).to_csv("north.csv", index=False)
    first = flce.summarize("north.csv", "north.json", plan=write_plan(), epsilon=3)
    assert f"ε = {epsilon_of([2 * rho_of(3)]):.3g} in all" in flce_error(
        "summarize --data north.csv --plan plan.yaml --epsilon 3 --output x.json"
    )
    assert not Path("x.json").exists()
    second = flce.summarize("north.csv", "x.json", plan="plan.yaml", epsilon=3, again=True)
    record = read_record(Path("north.summaries.jsonl"))
    assert [(each.digest, each.epsilon) for each in record] == [(first.digest, 3), (second.digest, 3)]
    assert first.digest != second.digest and json.loads(Path("x.json").read_text())["noise"]["epsilon"] == 3
    assert "cannot take back" in flce_error("summarize --data north.csv --target y --output y.json")


def test_a_trial_shows_the_cost_and_spends_nothing():
    costs = flce.try_epsilon(patients(900), [0.1, 8], plan=write_plan())
    assert costs["mean"][0.1] < 0.5 * costs["mean"][np.inf]
    assert costs["mean"][8] == pytest.approx(costs["mean"][np.inf], abs=0.03)
    assert [path.name for path in Path().iterdir()] == ["plan.yaml"]
