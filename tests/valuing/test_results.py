import json
from pathlib import Path

import pandas as pd
import pytest

import flce
from flce.valuing.saved import to_json
from tests.federations import make_federation

NAMES = ["Hôpital St-Jean (Paris)", "=1+1", "<b>x</b>", "007", "NA"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: flce.estimate(
            lambda c: len(c) ** 0.5 + ("NA" in c), clients=NAMES, method="tmc-shapley", budget=20
        ),
        lambda: flce.estimate(make_federation(), method="multi-round", rounds=2, repeats=2, threads=1),
    ],
)
def test_a_saved_valuation_opens_whole(make):
    valuation = make()
    flce.save_valuation(valuation, "saved")
    opened = flce.load_valuation("saved")
    assert to_json(opened.to_dict()) == to_json(valuation.to_dict())
    assert opened.intervals == valuation.intervals
    assert to_json(vars(opened.record)) == to_json(vars(valuation.record))
    pd.testing.assert_frame_equal(opened.utilities(), valuation.utilities())


def test_a_result_of_format_1_opens():
    valuation = flce.load_valuation(Path(__file__).parents[1] / "fixtures" / "valuation-1")
    assert valuation.contributions == pytest.approx({"007": 1 / 6, "NA": 1 / 6, "=1+1": 2 / 3})
    utilities = valuation.utilities()
    assert set(utilities.members[utilities.utility == 1]) == {
        ("007", "=1+1"),
        ("NA", "=1+1"),
        ("007", "NA", "=1+1"),
    }


def test_a_damaged_or_newer_result_is_refused():
    flce.save_valuation(flce.estimate(len, clients=["a", "b"]), "saved")
    Path("saved/utilities.parquet").write_bytes(b"PAR1")
    with pytest.raises(flce.InputError, match="whole valuation"):
        flce.load_valuation("saved")
    Path("saved/valuation.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(flce.InputError, match="newer flce"):
        flce.load_valuation("saved")
