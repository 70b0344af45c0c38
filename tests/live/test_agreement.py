"""A live federation gives what the same rows give when they are pooled."""

import numpy as np
import pytest
from torch import nn

import flce
from flce.audit.detectors.screening import value_and_screen
from flce.audit.verify.contributions import check_contributions
from flce.core.progress import Progress
from flce.core.tasks import METRICS
from flce.live.protocol.messages import unpack
from flce.live.server.clients import LiveClients
from flce.settings import Settings
from tests.live.sites import meet, write_files

QUICK = {"rounds": 4, "lr": 0.05, "threads": 1}


def both(files, data=None, **settings):
    data, settings = data or {}, QUICK | settings
    pooled = flce.load_table(files, target="y", **(data or {"weighting": "rows"}))
    return flce.estimate(meet(files, **data), **settings), flce.estimate(pooled, **settings)


def assert_alike(live, pooled):
    assert live.contributions == pytest.approx(pooled.contributions, abs=1e-5)
    for name, column in pooled.record.columns.items():
        if name not in ("seconds", "trained"):
            np.testing.assert_allclose(live.record.columns[name], column, atol=1e-5, err_msg=name)
    for name, curve in pooled.record.curve.items():
        np.testing.assert_allclose(live.record.curve[name], curve, atol=1e-5)
    assert np.ptp(list(pooled.contributions.values())) > 1e-4


@pytest.mark.parametrize("task", METRICS)
@pytest.mark.parametrize("test", ["rows", "site", "server"])
def test_every_metric_of_every_coalition_is_the_pooled_one(task, test):
    (held,) = write_files(task, {"held": 70}, seed=1)
    data = {"test": held} if test == "server" else {"weighting": test}
    live, pooled = both(write_files(task), data, utility="r2" if task == "regression" else "log-loss")
    assert_alike(live, pooled)
    assert (live.by_site is None) == (test == "server")


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "fedadam", "repeats": 3},
        {"strategy": "fedmedian", "checkpoint": "best"},
        {"strategy": "krum", "local_epochs": 2},
        {"strategy": "fedprox", "strategy_options": {"mu": 1, "stragglers": 0.5}},
        {"strategy": "fedrandom", "repeats": 2},
        {"client_fraction": 0.5, "selection": "contribution"},
        {"clip_norm": 0.1, "noise_multiplier": 0.1},
        {"method": "tmc-shapley", "budget": 5},
        {"method": "least-core"},
        {"method": "multi-round", "repeats": 2},
        {"method": "one-round"},
        {"utility": "cosine-gradient", "repeats": 2},
        {"utility": "parameter-distance", "repeats": 2},
    ],
    ids=str,
)
def test_methods_strategies_and_utilities_work_alike(settings):
    assert_alike(*both(write_files(), **{"utility": "log-loss", **settings}))


def partly_frozen(n_features):
    frozen = nn.Linear(n_features, 200).requires_grad_(False)
    return nn.Sequential(frozen, nn.ReLU(), nn.Linear(200, 1, bias=False), nn.BatchNorm1d(1))


@pytest.mark.slow
def test_a_users_model_trains_alike_and_its_frozen_weights_stay_where_they_are():
    files, model = write_files(), f"{__name__}:partly_frozen"
    live = meet(files, {path.stem: {"allow_model": model} for path in files})
    settings = QUICK | {"model": model, "utility": "log-loss", "lr": 0.01}
    pooled = flce.load_table(files, target="y", weighting="rows")
    assert_alike(flce.estimate(live, **settings), flce.estimate(pooled, **settings))
    stacks = [
        stack for _, sent, _ in live.connection.transport.messages for stack in unpack(sent)[1].values()
    ]
    assert {stack.shape[1] for stack in stacks} == {200 + 2 + 3}


@pytest.mark.parametrize("task", METRICS)
@pytest.mark.parametrize("checkpoint", ["last", "best"])
@pytest.mark.slow
def test_all_seeds_the_curve_and_the_flags_share_one_pass_over_the_rounds(task, checkpoint):
    files = write_files(task)
    settings = Settings.parse(QUICK | {"rounds": 12, "repeats": 2, "checkpoint": checkpoint})
    valuation, screening = value_and_screen(meet(files), settings, Progress())
    assert valuation.traffic["exchanges"] <= 2 + 12 + 2
    _, expected = value_and_screen(flce.load_table(files, target="y", weighting="rows"), settings, Progress())
    # Only pooled rows can be compared, and only live clients are given permuted models.
    assert (screening.flags, screening.notes[2:]) == (expected.flags, expected.notes[1:])
    assert screening.effects["1"] == pytest.approx(expected.effects["1"], abs=1e-5)


def test_a_client_with_flipped_labels_is_flagged():
    files = write_files(sizes={"north": 300, "south": 300, "east": 300})
    text = files[2].read_text()
    files[2].write_text(text.replace("well", "was ill").replace(",ill", ",well").replace("was ", ""))
    (held,) = write_files(sizes={"held": 200}, seed=1)
    _, screening = value_and_screen(meet(files, test=held), Settings.parse(QUICK), Progress())
    assert [(flag.client, flag.kind) for flag in screening.flags] == [("east", "harmful")]


def test_a_second_run_trains_nothing_and_an_edited_file_trains_again():
    files = write_files()
    first, second = (flce.estimate(meet(files), **QUICK) for _ in range(2))
    assert (first.trained, second.trained, second.traffic["exchanges"]) == (7, 0, 2)
    assert second.contributions == first.contributions
    files[0].write_text(files[0].read_text().replace("ill", "well", 5))
    assert flce.estimate(meet(files), **QUICK).trained == 4  # The coalitions that hold it.


def test_a_costly_model_gets_three_coalitions_a_client_in_two_passes(monkeypatch):
    monkeypatch.setattr("flce.live.server.costs.AFFORDABLE_BYTES", 1)
    live = meet(write_files(sizes={f"c{i}": 40 + 10 * i for i in range(6)}))
    valuation = flce.estimate(live, **QUICK, utility="log-loss")
    assert (valuation.method, valuation.evaluations) == ("surrogate-shapley", 18)
    assert valuation.traffic["exchanges"] == 2 + 2 * (4 + 1)
    assert len(valuation.by_site) == 6
    checks = check_contributions(valuation, LiveClients(live).profiles())
    assert [check.status for check in checks] == ["passed"]


def test_the_cost_is_told_before_any_training_and_is_near_the_truth(caplog):
    caplog.set_level("INFO", "flce")
    told = []
    live = meet(write_files(), meddle=lambda node, request, reply: told.append(caplog.text))
    valuation = flce.estimate(live, rounds=20, repeats=2, threads=1)
    assert "about 22 more exchanges" in told[6]  # Describing and preparing took three messages each.
    assert "Client 'north' makes about 200 passes over its 135 rows" in told[6]
    assert valuation.traffic["exchanges"] == 2 + 21
    assert 150 < valuation.traffic["clients"]["north"]["models_trained"] <= 200


def test_a_utility_that_reads_rows_is_refused():
    with pytest.raises(flce.InputError, match="stay at their sites"):
        flce.estimate(meet(write_files()), utility="volume")
