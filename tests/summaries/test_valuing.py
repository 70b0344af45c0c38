"""Summaries are valued as a plain refit of each coalition would be."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import flce
from flce.core.progress import Progress
from flce.data.federation import Samples
from flce.data.schema import Schema
from flce.scoring.metrics.brier import Brier
from flce.scoring.test_sets.at_server import ServerTestSet
from flce.settings import Settings
from flce.sources.open import open_source
from flce.summaries.settings import SummarySettings
from flce.summaries.site.exact import in_blocks
from flce.summaries.site.summarize import read_rows
from tests.summaries.sites import PLAN, patients, summary_of, write_plan

SIZES = {"north": 150, "south": 90, "east": 60}


def awkward_tables(task):
    """The sites differ in their labels and in what is missing, and the dose is far from 0."""
    tables = {name: patients(size, task=task) for name, size in SIZES.items()}
    tables = {name: table.assign(dose=table.dose + 1e6) for name, table in tables.items()}
    tables["north"].loc[::7, "dose"] = np.nan
    tables["north"].loc[::9, "ward"] = None
    tables["south"]["ward"] = tables["south"].ward.replace("c", "d")
    tables["east"]["age"] = np.nan
    return tables


def pooled_with_blocks(tables):
    """Return the rows as pandas encodes them, their targets, their sites and their blocks."""
    parts = []
    for name, table in tables.items():
        rows, blocks = in_blocks(read_rows(table, SummarySettings(target="y")))
        cells = {c.name: np.array(c.labels)[c.values] if c.labels else c.values for c in rows.columns}
        parts.append(pd.DataFrame(cells).assign(site=name, block=blocks))
    pooled = pd.concat(parts, ignore_index=True)
    numbers = pooled[["age", "dose"]]
    scores = ((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0)
    features = np.column_stack([scores, numbers.isna(), pd.get_dummies(pooled.ward)]).astype(float)
    return features, pooled.y, pooled.site.to_numpy(), pooled.block.to_numpy()


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_every_score_and_the_noise_of_the_test_rows_are_those_of_a_refit(task):
    tables = awkward_tables(task)
    summaries = {name: summary_of(table, min_label_rows=1) for name, table in tables.items()}
    clients = flce.load_summaries(summaries, as_is="ward")
    utility = "rmse" if task == "regression" else "brier"
    valuation = flce.estimate(clients, model_options={"penalty": 7}, utility=utility)
    found = valuation.utilities().set_index("members")
    features, y, sites, blocks = pooled_with_blocks(tables)
    y = (
        {"binary": y == "yes", "multiclass": pd.get_dummies(y)}.get(task, y)
        .to_numpy(float)
        .reshape(len(y), -1)
    )

    def score(errors):
        return -np.sqrt(errors.mean()) if task == "regression" else -errors.mean()

    errors = {}
    for members in (own for size in range(4) for own in combinations(SIZES, size)):
        errors[members] = own = np.empty(len(y))
        for tested in (blocks == block for block in range(3)):
            trained = np.isin(sites, members) & ~tested
            model = Ridge(alpha=7).fit(features[trained], y[trained]) if members else None
            predicted = (
                model.predict(features[tested]).reshape(-1, y.shape[1]) if model else y[tested].mean(axis=0)
            )
            own[tested] = np.square(predicted - y[tested]).sum(axis=1)
        for column, rows in {"utility": True, **{f"site:{name}": sites == name for name in SIZES}}.items():
            expected = np.mean([score(own[rows & (blocks == block)]) for block in range(3)])
            assert found[column][[members]].item() == pytest.approx(expected, rel=1e-9)
    if task != "regression":  # A mean over rows, so its variance is that of a stratified sample of blocks.
        by_block = pd.Series(errors[()] - errors[*SIZES]).groupby([sites, blocks]).sum().unstack() / len(y)
        deviations = valuation.record.test_noise.deviations[-1]
        assert deviations @ deviations == pytest.approx(3 * by_block.var(axis=1).sum(), rel=0.2)
        assert valuation.record.test_noise.degrees == 5  # Of 6, since the sites are unequal.


def test_a_coalitions_coefficients_are_those_of_ridge():
    tables = {name: patients(size, task="regression").drop(columns="ward") for name, size in SIZES.items()}
    clients = flce.load_summaries({n: summary_of(table, min_label_rows=1) for n, table in tables.items()})
    joint, pooled = clients.joint, pd.concat(tables)
    scores = (pooled - pooled.mean()) / pooled.std(ddof=0)
    model = Ridge(alpha=1).fit(scores.drop(index="east", columns="y"), scores.y.drop(index="east"))
    (found,) = joint.coefficients(np.array([[name != "east" for name in joint.names]]), penalty=1)
    np.testing.assert_allclose(found[:, 0], [model.intercept_, *model.coef_], atol=1e-10)


def test_neither_names_nor_order_change_a_result_and_seeds_deal_the_blocks(planned):
    summaries = [summary_of(patients(size)) for size in SIZES.values()]
    one = flce.estimate(flce.load_summaries(dict(zip("abc", summaries, strict=True))))
    other = flce.estimate(flce.load_summaries(dict(zip("xyz", summaries[::-1], strict=True))))
    assert [*one.contributions.values()] == pytest.approx([*other.contributions.values()][::-1], rel=1e-12)
    assert (one.kind, one.method, one.utility, one.settings["model"]) == (
        "summaries",
        "shapley",
        "brier",
        "linear",
    )
    assert one.settings["dealt_folds"] == 3 and np.ptp(one.record.by_repeat, axis=0).all()
    assert one.data["rows"] == {name: summary.n_rows for name, summary in zip("abc", summaries, strict=True)}


def test_many_sites_are_sampled_closely_and_without_a_false_warning(planned, caplog):
    sites = {f"s{i}": summary_of(patients(60 + 15 * i), min_label_rows=1) for i in range(13)}
    caplog.clear()
    sampled = flce.estimate(clients := flce.load_summaries(sites))
    assert (sampled.method, caplog.messages) == ("structured-shapley", [])
    exact = flce.estimate(clients, method="shapley", precision="off")
    assert all(low < exact.contributions[name] < high for name, (low, high) in sampled.intervals.items())


def test_wrong_labels_and_a_table_under_two_names_are_flagged():
    tables = {name: patients(600, seed) for seed, name in enumerate(["a", "b", "c", "flipped"])}
    for seed, table in enumerate(tables.values()):
        table[["u", "v", "w"]] = np.random.default_rng(seed).normal(size=(600, 3)).round(2)
    tables["flipped"]["y"] = tables["flipped"].y.map({"yes": "no", "no": "yes"})
    tables["twin"] = tables["c"][::-1]
    clients = flce.load_summaries({name: summary_of(table) for name, table in tables.items()})
    flags = flce.report(flce.estimate(clients), clients).flags
    assert {flag["client"]: flag["kind"] for flag in flags} == {
        "flipped": "harmful",
        "c": "shared rows",
        "twin": "shared rows",
    }


def test_the_order_that_sums_suggest_is_near_the_true_one():
    from sklearn.metrics import roc_auc_score

    table = patients(3_000)
    source = open_source(flce.load_summaries({"a": summary_of(table)}), Settings(), Progress())
    true = roc_auc_score(table.y == "yes", (table.age - 50) / 20 + table.dose + (table.ward == "b"))
    found = np.mean([learner.train_alone().on_test_rows for learner in source.learners])
    assert found == pytest.approx(true, abs=0.01)


def test_random_features_learn_what_no_line_can():
    tables = {name: patients(1_000, seed) for seed, name in enumerate("ab")}
    tables = {
        name: table.assign(y=np.where(table.dose.abs() > 0.7, "yes", "no")) for name, table in tables.items()
    }
    gains = []
    for count in (0, 15):
        plan = write_plan(PLAN.replace("min: -5, max: 5", "min: -3, max: 3") + f"random_features: {count}")
        valuation = flce.estimate(
            flce.load_summaries({n: summary_of(t, plan=plan) for n, t in tables.items()})
        )
        gains.append(1 - valuation.grand_utility / valuation.empty_utility)
    assert gains[0] < 0.02 and gains[1] > 0.3


@pytest.mark.parametrize("with_plan", [False, True])
def test_texts_are_valued_by_an_encoders_vectors(monkeypatch, with_plan):
    class Embedder:
        name, medium, digest = "words", "text", "0" * 64

        def embed(self, items):
            noise = np.array([np.random.default_rng([*item.encode()]).normal(size=40) for item in items])
            return (noise + 2 * np.array([["good" in item] for item in items])) / 2

    monkeypatch.setattr("flce.data.columns.inference.find_embedder", lambda name, medium: Embedder())
    plan = "{target: y, columns: {note: {embed: text}, y: {labels: [no, yes]}}}"
    settings = {"plan": write_plan(plan)} if with_plan else {"text": "note"}

    def summary(site, **more):
        notes = [f"{site} {row} {'good' if row % 2 else 'bad'}" for row in range(300)]
        return summary_of(
            pd.DataFrame({"note": notes, "y": ["no", "yes"] * 150}), encoder="words", **settings, **more
        )

    valuation = flce.estimate(flce.load_summaries({site: summary(site, dimensions=8) for site in "ab"}))
    assert valuation.grand_utility / valuation.empty_utility < 0.3
    with pytest.raises(flce.InputError, match="encoder differ between"):
        flce.load_summaries({"a": summary("a", dimensions=8), "b": summary("b", dimensions=9)})
    with pytest.raises(flce.InputError, match=r"would give some of them away.*--dimensions"):
        summary("a")


@pytest.mark.parametrize(
    ("outputs", "targets", "expected"),
    [
        (np.log([[3], [1]]), [1, 0], (0.25**2 + 0.5**2) / 2),
        (np.log([[2, 1, 1], [1, 1, 2]]), [0, 1], (0.375 + 0.875) / 2),
    ],
)
def test_the_brier_score_also_scores_rows(outputs, targets, expected):
    import torch

    classes = tuple("abc"[: max(2, outputs.shape[1])])
    schema = Schema("binary" if len(classes) == 2 else "multiclass", np.zeros((5, 1)), classes)
    test_set = ServerTestSet(schema, Samples(np.zeros((2, 1), np.float32), np.array(targets)), Brier())
    assert test_set.score(torch.tensor(outputs[None]).float())[0, 0, -1] == pytest.approx(-expected)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_the_kept_model_is_the_ridge_of_the_members_rows(task):
    tables = {name: patients(rows, task=task) for name, rows in {"a": 200, "b": 300, "new": 150}.items()}
    sites = flce.load_summaries({name: summary_of(rows, min_label_rows=1) for name, rows in tables.items()})
    valuation = flce.estimate(sites, applicant="new", model_options={"penalty": 1e-6})
    model, members = (
        flce.report(valuation, sites, keep_model=True).model,
        pd.concat([tables["a"], tables["b"]]),
    )
    features = pd.get_dummies(members.drop(columns="y"))
    expected = (
        Ridge(1e-6).fit(features, members.y == "yes" if task == "binary" else members.y).predict(features)
    )
    found = model.predict(members, {"probabilities": task == "binary"})
    if task == "binary":
        found, expected = found["yes"].to_numpy(), expected.clip(0.001, 0.999)
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_site_unlike_the_others_is_told_that_it_does_better_alone(advised):
    tables = {name: patients(rows, task="regression") for name, rows in {"a": 90, "b": 900, "c": 600}.items()}
    tables["c"]["dose"] *= -1
    sites = flce.load_summaries({name: summary_of(rows, min_label_rows=1) for name, rows in tables.items()})
    gain, low, high = flce.estimate(sites).gain_over_alone["c"]
    # The dose's weight is -1 here and 0.25 together, and the target's variance is about 3.
    assert low < -(1.25**2) / 3 < high < 0 and gain - low < 0.4
