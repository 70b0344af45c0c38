"""A user's model scores as it does when it is fitted on the same table by hand."""

import logging
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, RidgeClassifier
from sklearn.metrics import accuracy_score, log_loss, r2_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import flce
from flce.evaluators.fitted import model_input

xgboost, lightgbm = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")
FEW = {"n_estimators": 8, "n_jobs": 1}
QUIET = FEW | {"verbose": -1}
QUICK = {"method": "individual", "threads": 1}


def loans(n_rows=600):
    rng = np.random.default_rng(0)
    income, debt, region = (
        rng.integers(10, 99, n_rows),
        rng.integers(0, 50, n_rows),
        rng.integers(0, 12, n_rows),
    )
    job = rng.choice(["clerk", "nurse", "smith"], n_rows)
    risk = income / 20 - debt / 10 + 2 * (region % 2) + (job == "nurse") + rng.normal(size=n_rows)
    return pd.DataFrame(
        {
            "income": income,
            "debt": debt,
            "region": region,
            "job": job,
            "zone": np.array(["NA", "007", "a", "A"])[region % 4],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(income, "D"),
            "kind": pd.Categorical(job, ["smith", "nurse", "clerk"]),
            "savings": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows)),
            "note": [f"case {i} {'sound' if r > 1 else 'shaky'}" for i, r in enumerate(risk)],
            "repaid": (risk > 1.5).astype(int),
            "verdict": np.where(risk > 1.5, "good", "bad"),
            "grade": np.digitize(risk, [0, 2]),
            "cost": np.exp(risk / 3).round(2),
            "claims": rng.poisson(np.exp(risk / 4)),
        }
    )


def with_columns(*steps, last=None):
    return make_pipeline(make_column_transformer(*steps), last or LogisticRegression(tol=1e-9, max_iter=999))


def years(days):
    return (days - pd.Timestamp("2024-01-01")) / pd.Timedelta(days=365)


DATES = make_column_selector(dtype_include="datetime")
WORDS = make_column_selector(dtype_exclude="number")
CASES = {
    "monotone": (xgboost.XGBClassifier(monotone_constraints=(1, 0), **FEW), "income debt", "repaid"),
    "by position": (
        with_columns((StandardScaler(), [0]), (OneHotEncoder(), [2])),
        "income debt job",
        "verdict",
    ),
    "by name": (with_columns((FunctionTransformer(np.log), ["income"])), "income debt job", "verdict"),
    "by type": (with_columns((OneHotEncoder(), WORDS)), "income job", "repaid"),
    "as written": (with_columns((OneHotEncoder(), WORDS)), "income zone", "repaid"),
    "dates": (
        with_columns((FunctionTransformer(years), DATES), ("passthrough", ["debt"])),
        "debt day",
        "repaid",
    ),
    "text": (with_columns((CountVectorizer(), "note")), "income note", "verdict"),
    "codes": (lightgbm.LGBMClassifier(categorical_feature=[1], **QUIET), "income region", "repaid"),
    "categories": (xgboost.XGBClassifier(enable_categorical=True, **FEW), "kind income", "grade"),
    "gaps": (HistGradientBoostingClassifier(max_iter=8), "savings income kind", "verdict"),
    "weights": (RidgeClassifier(class_weight={"good": 5, "bad": 1}), "income debt", "verdict"),
    "counts": (MultinomialNB(), "region debt income", "grade"),
    "distances": (KNeighborsClassifier(), "cost income", "verdict"),
    "gamma": (lightgbm.LGBMRegressor(objective="gamma", **QUIET), "income debt", "cost"),
    "tweedie": (xgboost.XGBRegressor(objective="reg:tweedie", **FEW), "income debt", "cost"),
    "poisson": (PoissonRegressor(solver="newton-cholesky", tol=1e-9), "income debt", "claims"),
}


def split(table):
    return {"a": table[:200], "b": table[200:400]}, table[400:]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_the_score_of_all_clients_is_that_of_a_fit_by_hand(case):
    model, columns, target = CASES[case]
    columns, table = columns.split(), loans()
    clients, test = split(table[[*columns, target]])
    classifies = is_classifier(model)
    task = {} if classifies else {"task": "regression"}
    utility = "r2" if not classifies else "log-loss" if hasattr(model, "predict_proba") else "accuracy"
    federation = flce.load_table(
        clients, test=test, target=target, positive="bad" if "dist" in case else None, **task
    )
    found = flce.estimate(federation, model=model, utility=utility, **QUICK).grand_utility
    fitted = clone(model).fit(table[columns][:400], table[target][:400])
    if utility == "log-loss":
        by_hand = -log_loss(test[target], fitted.predict_proba(test[columns]))
    else:
        by_hand = (accuracy_score if classifies else r2_score)(test[target], fitted.predict(test[columns]))
    assert found == pytest.approx(by_hand, abs=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", ["monotone", "by position", "by name", "dates", "codes", "gaps", "gamma"])
def test_a_vertical_federation_scores_as_a_fit_by_hand_on_the_joined_table(case):
    model, columns, target = CASES[case]
    columns, table = columns.split(), loans().rename_axis("person").reset_index()
    held = {"z": columns[:1], "a": columns[1:]}
    tables = {"z": table[["person", *held["z"]]][::-1], "a": table[["person", *held["a"], target]]}
    tables["z"] = tables["z"].iloc[30:-30] if case in ("monotone", "gaps") else tables["z"]
    if case == "dates":  # A client needs a column that flce itself would use.
        held, tables = {"z": columns}, {"z": table[["person", *columns]], "a": table[["person", target]]}
    federation = flce.load_vertical(tables, key="person", target=target, test=table[["person"]][400:])
    utility = "log-loss" if is_classifier(model) else "r2"
    found = flce.estimate(federation, model=model, utility=utility, method="shapley", threads=1)
    joined = tables["a"].merge(tables["z"], how="left", on="person")[columns]

    def by_hand(features):
        fitted = clone(model).fit(features[:400], table[target][:400])
        if utility == "r2":
            return fitted.score(features[400:], table[target][400:])
        return -log_loss(table[target][400:], fitted.predict_proba(features[400:]))

    assert found.grand_utility == pytest.approx(by_hand(joined), abs=1e-4)
    if case in ("monotone", "codes"):  # The settings must still mean the same columns for one client alone.
        alone = found.utilities().set_index("members").loc[[("a",)], "utility"].item()
        assert alone == pytest.approx(by_hand(joined.assign(income=0)), abs=1e-4)


def test_the_forms_of_the_table_are_tried_once_for_all_seeds_and_folds(planned, monkeypatch):
    monkeypatch.setattr(model_input, "_small_problem", tried := Mock(wraps=model_input._small_problem))
    federation = flce.load_table(loans(200)[["income", "savings", "repaid"]], target="repaid", clients=2)
    found = flce.estimate(federation, model=DecisionTreeClassifier(max_depth=2), repeats=2, **QUICK)
    assert found.settings["dealt_folds"] == 5 and tried.call_count == 1
    flce.estimate(federation, model=LogisticRegression, repeats=2, **QUICK)  # It takes no gaps.
    assert tried.call_count == 2


def test_files_folds_and_arrays_give_the_same_columns(planned):
    model, table = CASES["monotone"][0], loans()[["income", "debt", "repaid"]]
    clients, test = split(table)
    for name, rows in clients.items():
        rows.to_csv(f"{name}.csv", index=False)

    def pair(rows):
        return rows[["income", "debt"]], rows.repaid

    federations = (
        flce.load_table(clients, test=test, target="repaid"),
        flce.load_table([Path("a.csv"), Path("b.csv")], test=test, target="repaid"),
        flce.load_arrays({name: pair(rows) for name, rows in clients.items()}, test=pair(test)),
    )
    first, *others = (
        flce.estimate(each, model=model, repeats=1, **QUICK).grand_utility for each in federations
    )
    assert others == pytest.approx([first, first])
    dealt = flce.estimate(flce.load_table(clients, target="repaid"), model=CASES["by name"][0], repeats=2)
    assert dealt.settings["dealt_folds"] == 5 and dealt.grand_utility > 0.6


def test_codes_that_the_user_calls_categories_are_never_taken_for_amounts():
    table = loans()[["region"]].assign(y=lambda rows: rows.region % 2)
    federation = flce.load_table(table, target="y", categorical="region", clients=2)
    assert flce.estimate(federation, model=LogisticRegression, **QUICK).grand_utility == 1


def test_other_units_are_not_taken_from_the_cache():
    table, model = loans()[["income", "cost", "verdict"]], KNeighborsClassifier()
    small, large = (
        flce.estimate(flce.load_table(rows, target="verdict", clients=2), model=model, **QUICK)
        for rows in (table, table.assign(cost=1024 * table.cost))
    )
    assert small.grand_utility < large.grand_utility


def test_a_model_that_needs_numbers_gets_flces_encoding(caplog):
    caplog.set_level(logging.INFO, "flce")
    federation = flce.load_table(loans()[["income", "job", "savings", "repaid"]], target="repaid", clients=2)
    found, encoded = (
        flce.estimate(federation, model=LogisticRegression, model_input=form, cache=False, **QUICK)
        for form in ("table", "encoded")
    )
    assert found.contributions == encoded.contributions
    assert "does not take the table as it is" in caplog.text


@pytest.mark.parametrize(
    ("columns", "cause"), [("note income debt", "takes columns by their position"), ("income job", "Fitting")]
)
def test_a_model_that_speaks_of_columns_never_gets_other_ones(columns, cause):
    federation = flce.load_table(loans()[[*columns.split(), "repaid"]], target="repaid", clients=2)
    with pytest.raises(flce.InputError, match=cause):
        flce.estimate(federation, model=with_columns((StandardScaler(), [0, 1])), **QUICK)


@pytest.mark.parametrize("kind", ["flip-labels", "random-data", "replicate"])
def test_a_simulated_attack_reaches_the_model(kind):
    federation = flce.load_table(loans()[["income", "debt", "repaid"]], target="repaid", clients=2)
    honest, attacked = (
        flce.estimate(each, model=KNeighborsClassifier, utility="auc", **QUICK).contributions["c0"]
        for each in (federation, flce.attack(federation, kind, ratio=0.8))
    )
    assert attacked != honest


@pytest.mark.parametrize("lacking", [0, 1, 2])
@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBClassifier(objective="multi:softprob", num_class=3, **FEW),
        lightgbm.LGBMClassifier(class_weight={0: 1, 1: 1, 2: 2}, **QUIET),
        make_pipeline(StandardScaler(), xgboost.XGBClassifier(**FEW)),
    ],
)
def test_a_coalition_that_lacks_a_class_is_valued(model, lacking):
    clients, test = split(loans()[["income", "debt"]].assign(grade=lambda t: np.digitize(t.income, [40, 70])))
    clients["a"] = clients["a"][clients["a"].grade != lacking]
    federation = flce.load_table(clients, test=test, target="grade")
    found = flce.estimate(federation, model=model, utility="accuracy", empty="zero", **QUICK)
    assert 0.9 < found.contributions["a"] / (test.grade != lacking).mean() <= 1
