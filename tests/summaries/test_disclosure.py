"""Each attack reads a row from bare sums, and none from a summary as flce writes it."""

import numpy as np
import pandas as pd
import pytest

import flce
from flce.summaries.settings import SummarySettings
from flce.summaries.site.exact import in_blocks
from flce.summaries.site.protection import protect
from flce.summaries.site.summarize import read_rows
from tests.summaries.attacks import forced_rows, isolated_rows
from tests.summaries.sites import PLAN, patients, summary_of, write_plan

VICTIM = 17


def with_a_rare_label(table):
    table.loc[VICTIM, "ward"] = "isolation"


def with_one_missing_number(table):
    table["pulse"] = np.where(table.index == VICTIM, np.nan, 60 + table.index % 23)


def with_a_column_that_one_row_fills(table):
    table["claim"] = np.where(table.index == VICTIM, 7_688, 0)


def with_labels_that_go_together_but_once(table):
    table["wing"] = table.ward.map({"a": "left", "b": "right", "c": "top"})
    table.loc[VICTIM, ["ward", "wing"]] = "b", "left"


def with_numbers_that_are_equal_but_once(table):
    table["age_at_entry"] = table.age - 3 * (table.index == VICTIM)


def with_columns_that_are_missing_together_but_once(table):
    table[["u", "v"]] = np.random.default_rng(1).normal(size=(len(table), 2)).round(2)
    table.loc[::4, ["u", "v"]] = table.loc[VICTIM, "u"] = np.nan


def with_a_rare_class(table):
    table.loc[VICTIM, "y"] = "died"


@pytest.mark.parametrize(
    "change",
    [
        with_a_rare_label,
        with_one_missing_number,
        with_a_column_that_one_row_fills,
        with_labels_that_go_together_but_once,
        with_numbers_that_are_equal_but_once,
        with_columns_that_are_missing_together_but_once,
        with_a_rare_class,
    ],
)
def test_no_mix_of_the_sums_gives_a_row(change):
    change(table := patients(300))
    read = {(row["age"], row["dose"]) for row in isolated_rows(summary_of(table, min_label_rows=1))}
    assert (table.age[VICTIM], table.dose[VICTIM]) in read
    protected = summary_of(table)
    assert isolated_rows(protected) == []
    assert protected.n_rows >= 299 and {"age", "dose", "ward = b"} <= set(map(str, protected.terms))
    assert "isolation" not in protected.as_text() and "died" not in protected.as_text()


def test_an_outlier_cannot_be_read_from_its_own_weight():
    table = patients(300).assign(bill=np.random.default_rng(2).uniform(50, 90, 300).round())
    table.loc[VICTIM, "bill"] = 1e6

    def guessed_age(summary):
        age, bill = (summary.terms.index((name, "number", "")) for name in ("age", "bill"))
        sums = summary.sums[summary.sums[:, bill, bill].argmax()]
        weights = sums[bill] + (summary.centre[bill] - 70) * sums[0]  # Each row weighs its bill less 70.
        return weights[age] / weights[0] + summary.centre[age]

    assert guessed_age(summary_of(table, min_label_rows=1)) == pytest.approx(table.age[VICTIM], abs=0.1)
    protected = summary_of(table)
    assert protected.n_rows >= 299 and protected.centre[2] < 90
    assert guessed_age(protected) != pytest.approx(table.age[VICTIM], abs=1)


def test_the_remainders_of_the_sums_do_not_show_the_labels_of_an_odd_number():
    table = patients(300).assign(pulse=60.0 + 2 * (np.arange(300) % 23))
    table.loc[VICTIM, ["pulse", "ward"]] = 71, "c"

    def odd_labels(summary):
        pulse = summary.terms.index(("pulse", "number", ""))
        sums = summary.sums[:, pulse] + summary.centre[pulse] * summary.sums[:, 0]
        odd = (sums % 2 == 1).any(axis=0)
        return [
            str(term)
            for term, is_odd in zip(summary.terms, odd, strict=True)
            if is_odd and term.column == "ward"
        ]

    assert odd_labels(summary_of(table, min_label_rows=1)) == ["ward = c"]
    assert odd_labels(summary_of(table)) == []


def label_table(n_rows, n_columns, seed):
    """Its labels are uneven and go together, as real ones do."""
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(n_rows, 1)) + rng.normal(size=(n_rows, n_columns + 1))
    table = pd.DataFrame(np.array([*"abc"])[np.digitize(hidden[:, 1:], [0.3, 1.5])]).add_prefix("c")
    return table.assign(y=np.where(hidden[:, 0] > 0, "yes", "no"))


def fewest_rows_behind_a_solved_row(table):
    summary, (rows, blocks) = summary_of(table), in_blocks(read_rows(table, SummarySettings(target="y")))
    columns, kept = protect(rows.columns, blocks, 5, None)
    told = zip(columns, summary.columns, strict=True)
    true = np.column_stack(
        [np.array([*c.labels, ""])[c.values] == label for c, own in told for label in own.labels]
    )
    solved = ((block, row[1:]) for block in range(3) for row in forced_rows(summary, block))
    return min(
        ((true[kept & (blocks == block)] == row).all(axis=1).sum() for block, row in solved), default=np.inf
    )


@pytest.mark.parametrize(("n_rows", "n_columns", "seed"), [(150, 3, 3), (240, 2, 4)])
def test_an_integer_program_finds_no_row_whose_labels_are_rare(n_rows, n_columns, seed, monkeypatch):
    table = label_table(n_rows, n_columns, seed)
    assert fewest_rows_behind_a_solved_row(table) >= 3
    # Though no count is small, the other rules alone would not have been enough.
    monkeypatch.setattr("flce.summaries.site.protection.forced", lambda labels: np.zeros(len(labels), bool))
    assert fewest_rows_behind_a_solved_row(table) == 1


@pytest.mark.parametrize("seed", range(4))
def test_no_count_in_the_file_or_by_subtraction_is_small(seed):
    rng = np.random.default_rng(seed)
    table = label_table(n_rows := 150 * (1 + seed), 2, seed).assign(
        town=np.minimum(rng.geometric(0.3, n_rows), 15).astype(str).astype(object) + "x",
        smoker=1.0 * (rng.random(n_rows) < 0.1),
        pulse=np.where(rng.random(n_rows) < 0.08, np.nan, rng.normal(size=n_rows)),
    )
    summary = summary_of(table)
    terms = np.eye(len(summary.terms)) + np.outer(summary.centre, np.eye(len(summary.terms))[0])
    sets = []
    for column in summary.columns:
        own = [
            terms[summary.terms.index(t)] for t in column.terms if (t.column, t.kind) != ("pulse", "number")
        ]
        sets += [*own, terms[0] - np.sum(own, axis=0)] if own else []
    counts = np.rint(np.array(sets) @ summary.sums @ np.array(sets).T)
    assert len(sets) > 6 and not np.isin(counts, [1, 2]).any()
    assert counts.diagonal(axis1=1, axis2=2).min() >= 5


def test_few_rows_are_not_summed_in_many_terms():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 2, (18, 20)) + rng.integers(0, 2, (18, 20))).add_prefix("x")
    table["y"] = rng.normal(size=18)
    bare = summary_of(table, min_label_rows=1)
    # Six rows span so little that the sums tell, of any candidate, whether it is one of them.
    rows = np.column_stack([np.ones(18), table[[str(term) for term in bare.terms[1:]]]]) - bare.centre
    spanned = [
        np.allclose(sums @ np.linalg.pinv(sums, 1e-9) @ row, row, atol=1e-5)
        for sums in bare.sums
        for row in rows
    ]
    assert np.reshape(spanned, (3, 18)).sum(axis=0).tolist() == [1] * 18
    with pytest.raises(flce.InputError, match="The sums of these 18 rows would give some of them away"):
        summary_of(table)
    wide = summary_of(pd.DataFrame(rng.normal(size=(150, 21)), columns=table.columns))
    assert wide.sums[:, 0, 0].min() >= 5 * len(wide.terms) > 25
    assert sum(column.kind == "withheld" for column in wide.columns) == 22 - len(wide.terms)


def test_numbers_in_few_rows_are_withheld_and_random_features_need_many_rows():
    table = patients(300)
    table[[f"x{i}" for i in range(8)]] = np.random.default_rng(0).normal(size=(300, 8))
    table["claim"] = np.where(table.index % 12 == 0, 1_000 + table.index**2, 0)
    assert [column.name for column in summary_of(table).columns if column.kind == "withheld"] == ["claim"]
    with pytest.raises(
        flce.InputError, match="20 random features could be solved for the rows, unless 1,200"
    ):
        summary_of(table, plan=write_plan(PLAN + "random_features: 20"))


def test_people_are_neither_named_nor_counted_twice():
    table = patients(600).assign(patient=[f"person {row // 6}" for row in range(600)])
    with pytest.raises(flce.InputError, match="Pass the column to --group"):
        summary_of(table)
    assert "person" not in summary_of(table, as_is="patient").as_text()
    assert summary_of(table, group="patient") == summary_of(table[::6].drop(columns="patient"))


def test_the_same_rows_in_any_order_give_the_same_file():
    table = patients(200)
    assert summary_of(table).as_text() == summary_of(table.sample(frac=1, random_state=0)).as_text()
