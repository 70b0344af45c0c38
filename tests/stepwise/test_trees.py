"""Bagged XGBoost, against the library used by hand and against Flower's own joining of trees."""

import json

import numpy as np
import pytest

import flce
from flce.live.protocol.messages import Reply, pack, unpack
from flce.settings import Settings
from flce.sources.open import open_source
from tests.live.sites import meet, write_files

xgboost = pytest.importorskip("xgboost", reason="needs the trees extra")
QUICK = {"model": "xgboost", "rounds": 3, "threads": 1}


def fitted(task, coalition, **settings):
    federation = flce.load_table(write_files(task), target="y")
    evaluator = open_source(federation, Settings(**QUICK | settings)).learners[0].evaluator
    (model,) = models = evaluator.fit(np.array([coalition]))
    members = [
        federation.clients[m.name] for m, is_in in zip(evaluator.members, coalition, strict=True) if is_in
    ]
    outputs = evaluator.group.model.predict(models, federation.test.features)[0]
    return federation.test.features, members, model, outputs


@pytest.mark.parametrize(
    ("task", "parameters"),
    [
        ("binary", {"objective": "binary:logistic", "base_score": 0.5, "min_child_weight": 1.25}),
        (
            "multiclass",
            {"objective": "multi:softprob", "num_class": 3, "base_score": 0, "min_child_weight": 2.5},
        ),
        ("regression", {"base_score": 0, "min_child_weight": 5}),
    ],
)
def test_one_client_gets_plain_xgboost_in_its_json_form(task, parameters):
    test, (rows,), model, outputs = fitted(task, [False, True, False], local_epochs=2)
    plain = xgboost.train(parameters, xgboost.DMatrix(rows.features, rows.targets), 6)
    loaded = xgboost.Booster(model_file=bytearray(model.tobytes()))
    for booster in (plain, loaded):
        np.testing.assert_allclose(
            outputs.squeeze(), booster.inplace_predict(test, predict_type="margin"), atol=1e-5
        )


def test_several_clients_get_what_flower_joins_with_learning_rates_by_their_rows():
    flower = pytest.importorskip("flwr.serverapp.strategy.strategy_utils", reason="needs the flower extra")
    test, members, _, outputs = fitted("binary", [True] * 3)
    joined, n_rows = b"", sum(map(len, members))
    for _ in range(3):
        sent = joined
        for rows in members:
            parameters = {"objective": "binary:logistic", "base_score": 0.5, "min_child_weight": 1.25}
            parameters["eta"] = 0.3 * len(rows) / n_rows
            matrix = xgboost.DMatrix(rows.features, rows.targets)
            grown = xgboost.train(parameters, matrix, 1, xgb_model=bytearray(sent) or None)
            joined = flower.aggregate_bagging(
                joined, bytes(grown[grown.num_boosted_rounds() - 1 :].save_raw("json"))
            )
    expected = xgboost.Booster(model_file=bytearray(joined)).inplace_predict(test, predict_type="margin")
    np.testing.assert_allclose(outputs[:, 0], expected, atol=1e-5)


@pytest.mark.slow
def test_pooled_rows_rehearse_the_live_figures():
    files = write_files()
    settings = QUICK | {"utility": "log-loss", "repeats": 2, "model_options": {"subsample": 0.8}}
    live = flce.estimate(meet(files, {path.stem: {"min_label_rows": 5} for path in files}), **settings)
    pooled = flce.estimate(flce.load_table(files, target="y", weighting="rows"), **settings)
    assert live.contributions == pytest.approx(pooled.contributions, abs=1e-9)
    assert live.traffic["exchanges"] == 2 + 3 + 1 and np.ptp(live.record.by_repeat, axis=0).all()


def test_a_site_sends_no_leaf_of_fewer_rows_than_its_floor():
    with pytest.raises(flce.InputError, match=r"'south'.*no leaf of under 8 rows.*min_child_weight=2"):
        flce.estimate(meet(write_files(), {"south": {"min_label_rows": 8}}), **QUICK)


@pytest.mark.parametrize(
    ("field", "value"), [("left_children", 0), ("split_indices", 99), ("split_conditions", "x")]
)
def test_a_malformed_tree_reaches_no_other_site(field, value):
    def spoil(name, request, reply):
        header, arrays = unpack(reply)
        if name == "south" and "0.trees" in arrays:
            (stack,) = arrays.values()
            model = json.loads(stack[0].tobytes().rstrip(b"\0"))
            model["learner"]["gradient_booster"]["model"]["trees"][0][field][0] = value
            text = json.dumps(model).encode().ljust(stack.shape[1], b"\0")
            return pack(Reply.model_validate(header), {"0.trees": np.frombuffer(text, np.uint8)[None]})
        return None

    with pytest.raises(flce.InputError, match="Client 'south' sent a malformed reply: its trees"):
        flce.estimate(live := meet(write_files(), meddle=spoil), **QUICK)
    assert live.connection.exchanges == 3
