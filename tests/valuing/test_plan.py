"""What flce does when it is given nothing but data. Other tests switch the plan off, to be quick."""

import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import flce
from flce.core.progress import Progress
from flce.core.shares import pot_shares
from flce.data.federation import Deal
from flce.pipelines.cli import run
from flce.settings import Settings
from flce.valuing import plan as planning
from flce.valuing.plan import make_plan
from flce.valuing.precision import moved_by_seeds
from flce.valuing.repeats import FOLDS_ALLOWANCE
from tests.federations import make_federation
from tests.live.sites import meet, write_files

pytestmark = pytest.mark.usefixtures("planned")
QUICK = {"rounds": 4, "lr": 0.05, "threads": 1}
FILES = "--data north.csv --data south.csv --data east.csv --target y --rounds 4 --lr 0.05"


def held_out(sizes=(300, 200, 150), task="binary", **options):
    clients = make_federation(task, sizes).clients
    return flce.load_arrays(
        {name: (rows.features, rows.targets) for name, rows in clients.items()}, **options
    )


def start(subject, **settings):
    first = make_plan(subject, Settings(**settings), Progress()).settings
    return first.dealt_folds, first.repeats, first.method, first.budget


def shares(valuation):
    return pot_shares(np.array([*valuation.contributions.values()]))


def test_a_seed_s_figures_are_the_mean_over_its_own_folds():
    federation = held_out()
    found = flce.estimate(federation, repeats=2, seed=3, **QUICK)
    by_hand = [
        [*flce.estimate(fold, precision="off", seed=seed, cache=False, **QUICK).contributions.values()]
        for seed in (3, 4)
        for fold in federation.dealer(Deal(5, seed)).folds
    ]
    np.testing.assert_allclose(
        found.record.by_repeat, np.reshape(by_hand, (2, 5, 3)).mean(axis=1), atol=1e-12
    )
    assert (found.test_set["rows"], found.test_set["folds"]) == (650, 5)
    assert found.data["rows"] == {"c0": 300, "c1": 200, "c2": 150}


def test_another_seed_moves_little_of_the_pot_and_far_less_than_without_a_plan():
    def moved(**settings):
        one, other = (flce.estimate(held_out(seed=s), seed=s, **QUICK, **settings) for s in (0, 500))
        return np.abs(shares(one) - shares(other)).sum() / 2

    assert moved() < 0.03 < moved(precision="off")


def test_the_forecast_of_what_other_seeds_would_move_is_what_they_move():
    rng, valuation = np.random.default_rng(0), flce.estimate(held_out(), repeats=2, **QUICK)
    runs = rng.normal([5, 3, 2], 0.5, (400, 50, 3))
    object.__setattr__(valuation.record, "by_repeat", runs[0])
    paid = pot_shares(runs.mean(axis=1))
    assert moved_by_seeds(valuation) == pytest.approx(
        np.abs(paid[1:] - paid[:-1]).sum(axis=1).mean() / 2, rel=0.2
    )


def test_the_test_rows_noise_is_that_of_all_rows_however_they_are_dealt():
    """A model that is right on a share p of n rows has an accuracy whose variance is p (1 − p) / n."""
    ratios = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        features = np.sign(rng.normal(size=(1_000, 1)))
        rows = features, ((features[:, 0] > 0) ^ (rng.random(1_000) < 0.2)).astype(int)
        for options in ({}, {"weighting": "rows"}):
            federation = flce.load_arrays({"all": rows}, **options)
            found = flce.estimate(federation, model=LogisticRegression(), empty="zero", repeats=3, threads=1)
            ratios.append(np.sum(found.record.test_noise.deviations[0] ** 2) / (0.2 * 0.8 / 1_000))
    assert np.mean(ratios) / FOLDS_ALLOWANCE**2 == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(
    ("subject", "settings", "expected"),
    [
        (held_out, {}, (5, 4, "shapley", None)),
        (held_out, {"repeats": 2}, (5, 2, "shapley", None)),
        (held_out, {"budget": 6}, (5, 4, "surrogate-shapley", 6)),
        (held_out, {"method": "least-core"}, (5, 4, "least-core", None)),
        (held_out, {"method": "multi-round"}, (None, 4, "multi-round", None)),
        (held_out, {"utility": "cosine-gradient"}, (None, 4, "shapley", None)),
        (lambda: held_out(folds=3), {}, (3, 4, "shapley", None)),
        (make_federation, {}, (None, 4, "shapley", None)),
        (lambda: held_out([60] * 15), {}, (5, 4, "surrogate-shapley", 90)),
        (held_out, {"hidden": 8_192, "rounds": 1_000}, (5, 4, "shapley", None)),
        (held_out, {"hidden": 8_192, "rounds": 10_000}, (5, 3, "shapley", None)),
        (held_out, {"hidden": 8_192, "rounds": 100_000}, (None, 1, "shapley", None)),
    ],
)
def test_options_fix_their_part_and_costly_models_start_smaller(subject, settings, expected):
    assert start(subject(), **settings) == expected


def test_plentiful_rows_are_tested_on_a_tenth(monkeypatch):
    monkeypatch.setattr(planning, "SCARCE_ROWS", 500)
    assert start(held_out())[:2] == (None, 4)


@pytest.mark.parametrize("settings", [{"precision": "off"}, {"utility": "data-quantity"}], ids=str)
def test_nothing_is_planned_if_it_is_switched_off_or_nothing_trains(settings):
    found = flce.estimate(held_out(), **settings)
    assert (found.settings["repeats"], found.settings.get("dealt_folds"), found.evaluations) == (1, None, 7)


def test_given_utilities_are_asked_for_once():
    asked = []
    flce.estimate(lambda coalition: asked.append(coalition) or len(coalition), clients=["a", "b", "c"])
    assert len(asked) == 8


def test_a_comparison_keeps_the_settings_that_it_names():
    found = flce.compare(held_out(), ["shapley"], other_seeds=False, flags=False, **QUICK).valuations[
        "shapley"
    ]
    assert (found.settings["repeats"], found.test_set["folds"]) == (1, 1)


def test_the_work_ends_at_its_limit_and_says_how_to_go_on(monkeypatch, caplog):
    monkeypatch.setattr(planning, "USUAL_POINTS", 0.01)
    federation = held_out()
    a_minute = (
        planning.first_source(federation, Settings(**QUICK), Progress()).learners[0].evaluator.models_a_minute
    )
    monkeypatch.setattr(planning, "MINUTES_TO_REFINE", 6.5 * 5 * 7 / a_minute)
    with caplog.at_level(logging.INFO, "flce"):
        found = flce.estimate(federation, **QUICK)
    assert caplog.messages[0].startswith("Plan: shapley with 7 coalitions, on 5 folds that are dealt afresh")
    assert "140 models" in caplog.messages[0] and "up to 210 models" in caplog.messages[0]
    assert found.settings["repeats"] == 6 and "ended at its limit" in found.uncertainty["summary"][-1]


def test_rows_without_a_signal_are_given_up_on_and_unfit_to_pay_by():
    rng = np.random.default_rng(0)
    noise = flce.load_arrays({name: (rng.normal(size=(100, 3)), rng.integers(2, size=100)) for name in "ab"})
    found = flce.estimate(noise, **QUICK)
    assert not found.fit_to_pay and found.settings["repeats"] < planning.USUAL_MOST_REPEATS


def test_a_class_that_the_hold_out_misses_is_still_tested():
    rng = np.random.default_rng(0)
    targets = (np.arange(200) < 8).astype(int)
    rows = {name: (rng.normal(size=(200, 2)) + 3 * targets[:, None], targets) for name in "ab"}
    missed = next(f for seed in range(99) if not (f := flce.load_arrays(rows, seed=seed)).test.targets.any())
    found = flce.estimate(missed, repeats=3, **QUICK)
    assert found.utility == "average-precision" and found.test_set["classes"]["1"] == 16
    assert flce.report(found, missed, pot=10, withhold_flagged=True).payouts


@pytest.mark.parametrize(
    "options",
    [
        "--method surrogate-shapley --budget 6 --repeats 3",
        "--method shard-shapley --method-option shard_rows=60 --repeats 2",
        "--more-data --explain-by ward --owner both=north,east --repeats 2",
        "--folds 3 --group patient --weighting site --repeats 2",
    ],
)
def test_a_planned_result_is_verified_against_its_data(options, flce_json):
    write_files()
    found = flce_json(f"estimate {FILES} {options} --pot 100 --statements --output out --no-tracking")
    assert found["test_set"]["rows"] == 300 and found["settings"]["dealt_folds"]
    assert json.loads(Path("out/valuation.json").read_text())["fit_to_pay"] == found["fit_to_pay"]
    checks = flce_json("verify out --data north.csv --data south.csv --data east.csv")["checks"]
    assert {check["status"] for check in checks} == {"passed"}


def test_the_command_line_and_python_make_the_same_plan(flce_json):
    federation = flce.load_table(write_files(), target="y")
    found = flce_json(f"estimate {FILES} --no-flags --no-tracking --no-cache")
    assert flce.estimate(federation, **QUICK).contributions == found["contributions"]


def test_the_terminal_leads_with_the_amounts_and_one_sentence(capsys):
    write_files(sizes={"north": 500, "south": 400, "east": 300})
    assert run([*f"estimate {FILES} --pot 100 --output out --no-tracking --threads 1".split()]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if line]
    assert lines[0].split()[:2] == ["Client", "Payout"]
    assert [line.split()[0] for line in lines[2:]] == [
        "north",
        "south",
        "east",
        "Every",
        "Fingerprint:",
        "Report:",
    ]
    assert pd.read_csv("out/payouts.csv").fit_to_pay.all()


@pytest.mark.parametrize("options", [{"group": "patient"}, {"explain_by": "ward"}], ids=str)
def test_live_sites_give_the_pooled_figures(options):
    files, settings = write_files(), QUICK | {"repeats": 3}
    pooled = flce.estimate(flce.load_table(files, target="y", weighting="rows", **options), **settings)
    with meet(files, **options) as sites:
        live = flce.estimate(sites, **settings)
    assert live.contributions == pytest.approx(pooled.contributions, abs=1e-9)
    assert live.uncertainty["counted"] == pytest.approx(pooled.uncertainty["counted"], abs=0.3)
    assert live.traffic["exchanges"] <= 2 + 2 + 4 + 2


@pytest.mark.parametrize(
    ("policy", "folds", "repeats"),
    [
        ({"max_passes": 560}, 5, 4),
        ({"max_passes": 300}, 5, 3),
        ({"max_passes": 30}, 1, 1),
        ({"max_models": 70}, 1, 3),
    ],
)
def test_live_sites_with_caps_get_a_plan_that_they_can_bear(policy, folds, repeats):
    from flce.audit.detectors.screening import value_and_screen

    with meet(write_files(), {"south": policy}) as sites:
        found, screening = value_and_screen(sites, Settings(**QUICK), Progress())
    assert found.test_set["folds"] == folds and found.settings["repeats"] <= repeats
    assert len(screening.examined) == 3


def test_a_live_site_too_small_to_hide_its_test_rows_tests_none_in_any_fold():
    files = write_files(sizes={"north": 150, "south": 90, "east": 20})
    with meet(files, {"east": {"min_label_rows": 5}}) as sites:
        found = flce.estimate(sites, repeats=2, **QUICK)
    assert found.test_set["rows_by_site"] == {"north": 150, "south": 90}


@pytest.mark.parametrize(
    ("share", "utility"),
    [(0.5, "accuracy"), (0.34, "accuracy"), (0.33, "auc"), (0.88, "auc"), (0.04, "average-precision")],
)
def test_the_default_utility_follows_from_the_class_shares(share, utility):
    targets = (np.arange(300) < 300 * share).astype(int)
    rows = {name: (np.random.default_rng(0).normal(size=(300, 2)), targets) for name in "ab"}
    assert flce.estimate(flce.load_arrays(rows), repeats=1, rounds=1).utility == utility


def test_built_in_data_sets_have_the_conventions_of_all_data():
    found = flce.estimate(flce.load_dataset("tictactoe", clients=2), precision="off", rounds=2)
    assert (found.settings["empty"], found.settings["checkpoint"]) == ("constant", "last")
