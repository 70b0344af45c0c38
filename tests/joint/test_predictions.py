"""The stored model predicts what a model that is fitted on all rows without flce would."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import flce
from flce.core.progress import Progress
from flce.data.federation import Samples
from flce.joint.stored import _load_pyfunc, from_files
from flce.learners.catalogue import choose_learner
from flce.settings import Settings
from flce.sources.open import clients_of
from tests import recordings
from tests.joint.models import NETS, chances, clinics, reported

UNPENALISED = {"model_options": {"penalty": 1e-8}}


def design(table):
    gaps = {"dose": table["dose"].fillna(0), "gap": table["dose"].isna()}
    return pd.get_dummies(table[["age", "ward"]].assign(**gaps), drop_first=True).astype(float)


@pytest.mark.parametrize("held_out", [{}, {"folds": 3}, {"latest": "day"}, {"clients": 3}], ids=str)
def test_a_regression_is_that_of_all_rows_however_they_were_held_out(held_out):
    _, table = clinics("regression")
    table["day"] = pd.date_range("2020-01-01", periods=len(table)).astype(str)
    data = table if "clients" in held_out else {"a": table[::2], "b": table[1::2]}
    model = reported(flce.load_table(data, target="y", **held_out), model="linear", **UNPENALISED).model
    expected = LinearRegression().fit(design(table), table["y"]).predict(design(table))
    assert model.predict(table) == pytest.approx(expected, abs=1e-3)


def test_the_users_own_test_set_and_an_applicant_stay_out():
    files, table = clinics("regression")
    federation = flce.load_table(files[:2], target="y", test=files[2])
    result = reported(federation, model="linear", applicant="south", **UNPENALISED)
    expected = LinearRegression().fit(design(table)[:150], table["y"][:150]).predict(design(table))
    assert result.model.predict(table) == pytest.approx(expected, abs=1e-3)
    assert "all 150 rows of north. It leaves out the applicant south." in result.to_html()


def test_a_raw_table_is_read_as_the_training_rows_were():
    _, table = clinics("multiclass")
    raw = table.assign(site=np.where(table.index % 2, "odd", "even"), dose=table["dose"].fillna(-999))
    raw["age"] *= np.where(raw["site"] == "odd", 12, 1)
    raw["ward"] = raw["ward"].replace("a", "acute")
    recode = [{"column": "ward", "labels": {"acute": "a"}}, {"site": "odd", "column": "age", "divide_by": 12}]
    federation = flce.load_table(raw, target="y", client_column="site", missing="-999", recode=recode)
    model = reported(federation, model="logistic", model_options={"penalty": 1e-3}).model

    plain = LogisticRegression(C=1e3, solver="newton-cholesky").fit(design(table), table["y"])
    found = model.predict(raw, params={"probabilities": True})
    assert found[plain.classes_].to_numpy() == pytest.approx(plain.predict_proba(design(table)), abs=0.01)
    assert (model.predict(raw) == found.idxmax(axis=1)).all()

    respelled = table.drop(columns=["y", "patient"]).iloc[:, ::-1].astype(str).assign(note="any")
    respelled = respelled.assign(ward=table["ward"].str.upper()).rename(columns={"age": " AGE"})
    assert chances(model, respelled) == pytest.approx(found.to_numpy(), abs=1e-6)
    assert chances(model, table[3:4].to_dict("records")) == pytest.approx(found[3:4].to_numpy(), abs=1e-6)
    assert len(model.predict({"dose": [None, 1], "age": [None, 50], "ward": [None, "unseen"]})) == 2
    for rows, message in (
        (table.drop(columns="age"), "no column 'age', which the model reads"),
        (table.assign(age="old"), "holds 'old' in row 0"),
        (table[:0], "no rows"),
    ):
        with pytest.raises(flce.InputError, match=message):
            model.predict(rows)


def test_codes_keep_their_meaning_in_any_spelling():
    _, table = clinics()
    table = table.assign(ward=table["ward"].map({"a": "007", "b": "w", "c": "x"}), y=table["y"].eq("ill"))
    model = reported(flce.load_table(table, target="y", clients=2), model="logistic").model
    row = {"dose": 0.0, "age": 50}
    as_text, as_number, unseen = (chances(model, [row | {"ward": ward}]) for ward in ("007", 7, 8))
    assert as_text == pytest.approx(as_number) and as_text != pytest.approx(unseen, abs=0.01)
    assert model.predict(table).dtype == bool


@pytest.mark.parametrize("name", ["mlp", "nets:Net", "nets:Adapted", "xgboost"])
def test_the_stored_model_is_the_one_that_the_engine_trains_on_all_rows(name, importable):
    importable("nets", NETS)
    files, table = clinics()
    federation, settings = flce.load_table(files, target="y"), {"model": name, "rounds": 2}
    reported(federation, "result", **settings)
    found = chances(_load_pyfunc("result/model"), table)

    everything = flce.load_table(files, target="y", hold_out=False, encoding_from=federation)
    rows = replace(federation.test, features=np.vstack([own.features for own in everything.clients.values()]))
    clients = clients_of(replace(everything, test=federation.test))
    learner, grand = choose_learner(clients, Settings.parse(settings), Progress()), np.ones((1, 3), bool)
    if name == "xgboost":
        import xgboost

        booster = xgboost.Booster(model_file="result/model/trees.json")
        assert booster.inplace_predict(rows.features) == pytest.approx(found[:, 1], abs=1e-6)
        logits = learner.evaluator.group.model.predict(learner.evaluator.fit(grand), rows.features)
    else:
        rows = replace(rows, targets=np.zeros(len(table), np.int64))
        with torch.no_grad():
            params = learner.evaluator.coordinator.play_all(grand)
            logits = learner.evaluator.client_group.engine.predict(params, rows).numpy()
    assert found[:, 1] == pytest.approx(expit(logits).ravel(), abs=1e-5)
    assert chances(_load_pyfunc("result/model"), table[:1]) == pytest.approx(found[:1], abs=1e-6)

    if name == "nets:Adapted":
        assert Path("result/model/weights.safetensors").stat().st_size < 1000
        importable("nets", NETS.replace("SCALE = 2.0", "SCALE = 3.0"))
        with pytest.raises(flce.InputError, match="other layers or frozen weights"):
            _load_pyfunc("result/model")


def with_own_encoding(last):
    columns = (OneHotEncoder(handle_unknown="ignore"), ["ward"]), (SimpleImputer(), ["dose", "age"])
    return make_pipeline(make_column_transformer(*columns), last)


@pytest.mark.parametrize(
    ("task", "last"),
    [("regression", LinearRegression()), ("multiclass", RidgeClassifier()), ("binary", LogisticRegression())],
)
def test_a_pipeline_gets_the_users_own_table(task, last):
    files, table = clinics(task)
    result = reported(flce.load_table(files, target="y"), model=with_own_encoding(last))
    new = table.iloc[:, ::-1].assign(ward=table["ward"].replace("b", "unseen"))
    expected = with_own_encoding(last).fit(table, table["y"]).predict(new)
    assert list(result.model.predict(new)) == pytest.approx(list(expected), abs=1e-6)
    assert b"Secret" not in b"".join(result._result.model.files.values())


@pytest.mark.parametrize("name", ["xgboost:XGBClassifier", "lightgbm:LGBMClassifier", "forest"])
def test_trees_are_stored_with_their_categories_and_the_order_of_the_labels(name):
    pytest.importorskip(name.partition(":")[0] if ":" in name else "sklearn")
    _, table = clinics()
    table["y"] = np.where(table["ward"] == "b", "ill", "well")
    options = {"n_estimators": 12} | ({"enable_categorical": True} if "XGB" in name else {})
    federation = flce.load_table(table, target="y", clients=2, positive="ill", as_is="all")
    chosen = name if ":" in name else RandomForestClassifier
    model = reported(federation, model=chosen, model_options=options).model
    rows = table[table["ward"] != "a"]
    assert (model.predict(rows) == rows["y"]).all()
    assert (model.predict(rows, params={"probabilities": True}).idxmax(axis=1) == rows["y"]).all()
    assert len(model.predict(rows.assign(ward="unseen"))) == len(rows)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda n_features: torch.nn.Linear(n_features, 1), "no other program can import"),
        (make_pipeline(FunctionTransformer(lambda rows: rows), LogisticRegression()), "no other program can"),
        (KNeighborsClassifier(), "contains the clients' rows"),
    ],
)
def test_a_model_that_cannot_be_stored_is_left_out_with_the_reason(model, reason, keeping):
    federation = flce.load_table(clinics()[0], target="y")
    result = reported(federation, "result", keep_model=None, model=model, model_input="encoded", rounds=1)
    with pytest.raises(flce.InputError, match=reason):
        _ = result.model
    assert "holds no model" in result.to_html() and not Path("result/model").exists()
    if "rows" in reason:
        assert reported(federation, model=model).model


@pytest.mark.parametrize("name", ["mlp", LinearRegression])
def test_a_vertical_model_takes_the_joined_table(name):
    rng = np.random.default_rng(0)
    first, second, third = rng.normal(size=(3, 200))
    people, outcome = np.arange(200) * 7, 100 + 5 * first - 3 * second + third
    tables = {
        "shop": pd.DataFrame({"id": people, "score": first * 10, "y": outcome}),
        "bank": pd.DataFrame({"id": people, "score": second, "debt": third}),
    }
    recode = {"site": "shop", "column": "score", "divide_by": 10}
    federation = flce.load_vertical(tables, key="id", target="y", recode=recode)
    model = reported(federation, model=name, **({"rounds": 30} if name == "mlp" else {})).model
    joined = pd.DataFrame({"debt": third, "shop: score": first * 10, "bank: score": second})
    assert np.abs(model.predict(joined) - outcome).mean() < (0.5 if name == "mlp" else 1e-6)
    settings = {"rounds": 10} if name == "mlp" else {}
    model = reported(federation, model=name, applicant="bank", **settings).model
    assert np.abs(model.predict(joined[["shop: score"]]) - (100 + 5 * first)).mean() < 1


def test_arrays_give_amounts_in_their_units_and_frames_go_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["p", "q"])
    amounts = np.column_stack([100 + 10 * frame["p"], -5 + 0.1 * frame["q"]])
    clients = {name: (frame[start::2], amounts[start::2]) for start, name in enumerate("ab")}
    model = reported(flce.load_arrays(clients), rounds=30).model
    assert (np.abs(model.predict(frame[["q", "p"]]) - amounts).mean(axis=0) < [1, 0.01]).all()
    assert model.predict(frame.to_numpy()) == pytest.approx(model.predict(frame))


def test_masks_and_tokens_get_a_class_at_each_position(importable):
    importable("nets", NETS)
    rng = np.random.default_rng(0)
    images = rng.choice([-1.0, 1.0], (60, 1, 3, 4))
    masks = (images[:, 0] > 0).astype(int)
    federation = flce.load_arrays({"a": (images[:30], masks[:30]), "b": (images[30:], masks[30:])})
    model = reported(federation, model="nets:masks", lr=0.5, rounds=6).model
    assert np.array_equal(model.predict(images), masks)
    with pytest.raises(flce.InputError, match=r"shape \(rows, 1, 3, 4\)"):
        model.predict(images[0])

    ids = rng.integers(5, size=(60, 4))
    rows = {"input_ids": ids, "mask": np.ones_like(ids), "labels": (ids + 1) % 5}
    halves = {name: {key: field[at::2] for key, field in rows.items()} for at, name in enumerate("ab")}
    model = reported(flce.load_arrays(halves, task="tokens"), model="nets:Words", lr=0.5, rounds=8).model
    assert np.array_equal(
        model.predict({key: field[:, :3] for key, field in rows.items()}), rows["labels"][:, :3]
    )


def test_built_in_images_are_given_as_raw_pixels(monkeypatch):
    pixels, labels = np.repeat([100, 150], 40).astype(np.uint8), np.repeat([0, 1], 40)
    rows = Samples(np.tile(pixels[:, None, None, None], (1, 1, 2, 2)), labels)
    monkeypatch.setattr("flce.data.builtin.images.load_images", lambda _: (rows, rows, ("dark", "light")))
    model = reported(flce.load_dataset("mnist", clients=2), model="logistic").model
    assert model.predict(rows.features[[0, -1]]).tolist() == ["dark", "light"]


def test_survival_gives_the_log_of_the_relative_hazard():
    rng = np.random.default_rng(0)
    dose = rng.normal(5, 2, 1500)
    table = pd.DataFrame(
        {"dose": dose, "days": rng.exponential(np.exp(-0.5 * dose)), "died": np.arange(1500) % 50 > 0}
    )
    model = reported(flce.load_table(table, target="died", time="days", clients=2), model="cox").model
    assert np.diff(model.predict({"dose": [4, 5]})) == pytest.approx([0.5], abs=0.05)


def test_a_recording_gives_its_last_global_model():
    last, (features, _) = recordings.write_recording("rounds"), recordings.TEST
    recording = flce.open_recording("rounds", model=recordings.linear)
    model = flce.report(flce.estimate(recording), recording, keep_model=True).model
    assert chances(model, features)[:, 1] == pytest.approx(expit(features @ last["weight"][0] + last["bias"]))
    bare = flce.open_recording("rounds")
    with pytest.raises(flce.InputError, match="Add --model"):
        _ = flce.report(flce.estimate(bare), bare, keep_model=True).model


@pytest.mark.parametrize("kind", ["torch", "stepwise"])
def test_the_first_format_still_loads(kind):
    """The weights of both were chosen to compute 100 + 10 × (2 × (dose − 1) / 2 + 3 × [ward is b])."""
    folder = Path(__file__).parents[1] / "fixtures" / "model-1" / kind
    rows = pd.DataFrame({"ward": ["a", "b", "b"], "dose": [3, 5, -999]})
    assert _load_pyfunc(str(folder)).predict(rows) == pytest.approx([120, 170, 130])
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    newer = files["flce-model.json"].replace(b'"format": 1', b'"format": 2', 1)
    for change, message in (
        ({"flce-model.json": newer}, "newer flce"),
        ({"weights.safetensors": b""}, "damaged"),
    ):
        with pytest.raises(flce.InputError, match=message):
            from_files(files | change)
