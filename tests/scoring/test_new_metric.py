"""A file in the folder of metrics, such as brier.py or a new one, gives a utility for every source."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss

import flce
from flce.data.federation import join_rows
from flce.recording import Recorder, open_recording
from flce.scoring import metrics
from flce.scoring.metrics.catalogue import all_metrics, is_negated
from tests.federations import make_federation
from tests.live.sites import meet, write_files

UNSURE = """
from flce.scoring.metrics.metric import RowMetric


class Unsure(RowMetric):
    name = reads = "unsure"
    meaning = "the part of the rows that it does not get right by a logit of 5, with a minus sign"
    tasks = ("binary",)

    def by_row(self, outputs):
        return outputs.values[:, 0] * (2 * outputs.targets - 1) < 5

    def further_constants(self, usual):
        return 10 * usual.sign()
"""
FEDERATION = make_federation(test_rows=90)
TEST = FEDERATION.test
AT_SITES = replace(
    FEDERATION,
    client_tests=dict(zip(FEDERATION.names, map(TEST.take, np.split(np.arange(90), 3)), strict=True)),
)
SHARE = TEST.targets.mean()


@pytest.fixture(autouse=True)
def unsure(tmp_path, monkeypatch):
    (folder := tmp_path / "metrics").mkdir()
    (folder / "unsure.py").write_text(UNSURE)
    monkeypatch.setattr(metrics, "__path__", [*metrics.__path__, str(folder)])
    all_metrics.cache_clear()
    yield
    sys.modules.pop("flce.scoring.metrics.unsure", None)
    all_metrics.cache_clear()


def own_brier(logits, targets):
    return -brier_score_loss(targets, logits.sigmoid(), pos_label=1)


def test_it_has_a_sign_and_is_refused_for_other_tasks():
    assert is_negated("brier")
    with pytest.raises(flce.InputError, match="does not suit this task"):
        flce.estimate(make_federation("regression"), utility="brier")


def test_pooled_and_at_sites_it_equals_scikit_learns():
    expected = flce.estimate(FEDERATION, metric=own_brier, rounds=3, threads=1)
    for federation in (FEDERATION, AT_SITES):
        found = flce.estimate(federation, utility="brier", rounds=3, threads=1)
        assert found.contributions == pytest.approx(expected.contributions, abs=1e-6)
        assert found.empty_utility == pytest.approx(-SHARE * (1 - SHARE))
        for label, parts in expected.by_class.items():
            assert found.by_class[label] == pytest.approx(parts, abs=1e-6)


def test_live_sites_score_it_as_the_same_rows_pooled():
    files, settings = write_files(), {"utility": "brier", "rounds": 2, "threads": 1, "checkpoint": "best"}
    pooled = flce.estimate(flce.load_table(files, target="y", weighting="rows"), **settings)
    assert flce.estimate(meet(files), **settings).contributions == pytest.approx(
        pooled.contributions, abs=1e-5
    )


@pytest.mark.parametrize("federation", [FEDERATION, AT_SITES], ids=["server", "sites"])
def test_a_fitted_model_is_scored_by_it(federation):
    rows = join_rows(FEDERATION.clients.values())
    chances = LogisticRegression().fit(rows.features, rows.targets).predict_proba(TEST.features)[:, 1]
    found = flce.estimate(federation, model=LogisticRegression(), utility="brier", threads=1)
    assert found.grand_utility == pytest.approx(-brier_score_loss(TEST.targets, chances), abs=1e-4)


@pytest.mark.parametrize("federation", [FEDERATION, AT_SITES], ids=["server", "sites"])
def test_a_metric_can_name_its_own_best_constant(federation):
    found = flce.estimate(federation, utility="unsure", rounds=1, threads=1)
    assert found.empty_utility == pytest.approx(-min(SHARE, 1 - SHARE))


def test_a_recording_is_scored_by_it():
    model = torch.nn.Linear(4, 1)
    recorder = Recorder("run", model.state_dict(), strategy="fedavg", test=(TEST.features, TEST.targets))
    torch.nn.init.constant_(model.weight, 0.5)
    recorder.add_round({name: (model.state_dict(), 1) for name in "ab"}, model.state_dict())
    found = flce.estimate(open_recording("run", model=model), utility="brier", method="multi-round")
    expected = own_brier(model(torch.tensor(TEST.features))[:, 0].detach(), TEST.targets)
    assert found.grand_utility == pytest.approx(expected, abs=1e-6)
