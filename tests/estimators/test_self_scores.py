"""The formulas, on numbers worked out by hand, and the methods that simulate them."""

import numpy as np
import pytest

import flce
from flce.extensions.secure_scores import reports as self_scores
from flce.extensions.secure_scores.reports import Reports, shares, value_reports
from flce.pipelines.cli import run
from flce.recording import Recorder, open_recording
from tests.recordings import write_recording


def reports(alone, without, before=0.0, after=1.0, clients=None):
    clients = np.arange(len(alone)) if clients is None else np.array(clients, dtype=int)
    return Reports(clients, before, after, np.array(alone, dtype=float), np.array(without, dtype=float))


ROUND = reports([0.7, 0.6, 0.4], [0.6, 0.8, 1.0], before=0.5, after=0.9)


@pytest.mark.parametrize(
    ("formula", "scores", "expected_shares"),
    [
        (self_scores.include_one_in, [0.2, 0.1, -0.1], [2 / 3, 1 / 3, 0]),
        (self_scores.leave_one_out, [0.3, 0.1, -0.1], [3 / 4, 1 / 4, 0]),
        (self_scores.fair_private, [0.25, 0.1, -0.1], [5 / 7, 2 / 7, 0]),
        # v(W) - a = (0.2, 0.3, 0.5) and b - v(w) = (0.1, 0.3, 0.5),
        # so 4B = (0.8, 0.7, 0.5), 4G = (0.8, 0.6, 0.4).
        (self_scores.everybody_else, [1.6 / 8, 1.3 / 8, 0.9 / 8], [16 / 38, 13 / 38, 9 / 38]),
    ],
)
def test_one_round(formula, scores, expected_shares):
    assert formula(ROUND) == pytest.approx(scores)
    assert shares(formula(ROUND), ROUND) == pytest.approx(expected_shares)


def test_everybody_else_floors_each_term_before_adding_them():
    # B = (1 - 1.5, 1 - 0.2) and G = (0.3, -0.4).
    assert self_scores.everybody_else(reports([0.2, 1.5], [-0.4, 0.3])) == pytest.approx([0.15, 0.4])


@pytest.mark.parametrize(
    ("alone", "without", "expected"),
    [([-3, 1], [0, 3], [1, 0]), ([-3, 1], [2, 3], [0, 1]), ([-3, -1], [2, 3], [0, 0])],
    ids=["leave-one-out", "include-one-in", "nothing"],
)
def test_fair_private_falls_back_when_no_mean_is_positive(alone, without, expected):
    assert value_reports([reports(alone, without)], 2, "fair-private").values.tolist() == expected


@pytest.mark.parametrize("lie", [-1e90, 0.0, 1e90])
@pytest.mark.parametrize("liar", range(3))
def test_a_clients_own_report_never_enters_its_everybody_else_score(liar, lie):
    lying = np.arange(3) == liar
    told = reports(np.where(lying, lie, ROUND.alone), np.where(lying, -lie, ROUND.without), 0.5, 0.9)
    unchanged = self_scores.everybody_else(told) == self_scores.everybody_else(ROUND)
    assert unchanged.tolist() == lying.tolist()


def test_a_client_that_sends_zeros_gets_nothing_by_fair_private_but_a_quarter_by_everybody_else():
    worth = np.array([0.75, 0.25, 0.0])
    additive = [reports(worth, 1 - worth)]
    assert value_reports(additive, 3, "fair-private").values == pytest.approx(worth)
    assert value_reports(additive, 3, "everybody-else").values == pytest.approx([7 / 16, 5 / 16, 4 / 16])


def test_rounding_does_not_win_a_round_that_nobody_helped():
    lost = reports([-0.6, -0.5 + 1e-8], [-0.5, -0.6 - 1e-8], before=-0.5, after=-0.6)
    assert value_reports([lost], 2, "fair-private").values.tolist() == [0, 0]


@pytest.mark.parametrize("method", ["fair-private", "everybody-else"])
@pytest.mark.parametrize(("after", "share"), [(0.8, 1), (0.2, 0)])
def test_a_lone_client_gets_the_round_if_it_gained(method, after, share):
    assert value_reports([reports([after], [0.5], 0.5, after)], 1, method).values.tolist() == [share]


@pytest.mark.parametrize("method", ["fair-private", "everybody-else"])
def test_rounds_count_alike_and_the_absent_get_nothing(method):
    rounds = [
        reports([0.75, 0.25], [0.25, 0.75], clients=[2, 0]),
        reports([], []),
        reports([0.05, 0.05], [0.05, 0.05], after=0.1, clients=[0, 1]),
    ]
    estimate = value_reports(rounds, 4, method)
    assert estimate.values == pytest.approx([3 / 8, 2 / 8, 3 / 8, 0])
    np.testing.assert_allclose(estimate.by_round, [[0.25, 0, 0.75, 0], [0] * 4, [0.05, 0.05, 0, 0]])
    assert estimate.diagnostics == {"rounds_shared": 2}


def one_number(result=4.0, evaluate=lambda arrays: arrays["x"][0] ** 2):
    """From 1, the weighted updates are 1/4 * 8, 1/2 * 2 and 0. Squared, a = (9, 4, 1) and b = (4, 9, 16)."""
    replies = {"a": (9.0, 10), "b": (3.0, 20), "idle": (1.0, 10)}
    recorder = Recorder("one", {"x": np.ones(1)}, strategy="fedavg")
    recorder.add_round(
        {n: ({"x": np.array([x])}, rows) for n, (x, rows) in replies.items()}, {"x": np.array([result])}
    )
    return open_recording("one", evaluate=evaluate)


@pytest.mark.parametrize(
    ("method", "options", "scores"),
    [
        ("fair-private", {}, [10, 5, 0]),
        ("fair-private", {"terms": "include-one-in"}, [8, 3, 0]),
        ("fair-private", {"terms": "leave-one-out"}, [12, 7, 0]),
        ("everybody-else", {}, [(27 + 23) / 8, (22 + 18) / 8, (19 + 11) / 8]),
    ],
)
def test_the_simulation_does_not_renormalise_the_weights(method, options, scores, caplog):
    valuation = flce.estimate(one_number(), method=method, method_options=options)
    assert valuation.record.by_round[0] == pytest.approx(scores)
    assert list(valuation.contributions.values()) == pytest.approx(np.divide(scores, sum(scores)))
    assert "weighted mean" not in caplog.text


def test_a_server_that_does_not_average_gets_a_warning(caplog):
    flce.estimate(one_number(result=3.0), method="fair-private")
    assert "not the weighted mean of the clients' models, first in round 1" in caplog.text


def test_a_score_that_is_not_finite_names_the_client():
    recording = one_number(evaluate=lambda arrays: np.nan if arrays["x"][0] == 3 else arrays["x"][0])
    with pytest.raises(flce.InputError, match="'a' in round 1"):
        flce.estimate(recording, method="everybody-else")


@pytest.mark.parametrize("method", ["fair-private", "everybody-else"])
def test_a_simulated_result_is_verified_only_with_its_recording(method, flce_json):
    write_recording("rounds", schedule=[("a", "b", "liar"), (), ("a", "liar"), ("b",)])
    source = "--recording rounds --model tests.recordings:linear"
    result = flce_json(f"estimate {source} --method {method} --utility log-loss --no-tracking --output out")
    assert sum(result["contributions"].values()) == pytest.approx(1)
    assert run(["verify", "out"]) == 1
    assert flce_json(f"verify out {source}")["verified"]
