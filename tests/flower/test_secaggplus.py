"""Flower's own SecAgg+ workflow and mod, driven in this process by a stand-in for the network."""

import copy
import json
import os
import re
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import flce
from flce.extensions.secure_scores.flower_mod import QUERY, SCORES
from flce.flower import SelfScoringWorkflow, self_scoring_mod
from flce.pipelines.cli import run as run_command
from flce.recording import open_recording
from tests.recordings import DATA as THREE_CLIENTS
from tests.recordings import TEST, draw, initial, local_model

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
pytest.importorskip("flwr", reason="needs the flower extra")

from flwr import app, common, server
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.server.strategy import FedAvg, FedAvgM
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.supercore.task_identity import TaskIdentity

DATA = {**THREE_CLIENTS, "d": draw(30, 5)}
NODES = dict(enumerate(DATA, start=901))
EVERYONE = tuple(DATA)
QUANTISATION = 1e-3
"""SecAgg+ rounds each weight at random to about 1e-5 here, which moves a share by less than this."""


@pytest.fixture(autouse=True)
def task(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)


def score(arrays):
    weight, bias = arrays
    return -np.logaddexp(0, (TEST[0] @ weight[0] + bias) * (1 - 2 * TEST[1])).mean()


def named(arrays):
    return dict(zip(initial(), arrays, strict=True))


class Client(NumPyClient):
    def __init__(self, name):
        self.name = name

    def fit(self, parameters, config):
        data = DATA[self.name]
        return list(local_model(named(parameters), *data).values()), len(data[1]), {"client-name": self.name}


class Grid:
    """Runs each node's ClientApp. `silent` holds (name, round, step) for the messages that get no reply."""

    run = SimpleNamespace(run_id=1)

    def __init__(self, mods=None, silent=(), alter=lambda name, reply: None):
        self.silent, self.alter, self.requests, self.replies = silent, alter, [], []
        self.apps = {
            node: ClientApp(
                lambda context: Client(NODES[context.node_id]).to_client(),
                mods=(mods or {}).get(name, [secaggplus_mod, self_scoring_mod(score)]),
            )
            for node, name in NODES.items()
        }
        self.contexts = {node: app.Context(1, node, {}, app.RecordDict(), {}) for node in NODES}

    def get_node_ids(self):
        return list(NODES)

    def send_and_receive(self, messages, timeout=None):
        replies = []
        for message in map(copy.deepcopy, messages):
            node, protocol = message.metadata.dst_node_id, message.content.get("secaggplus_configs", {})
            self.requests.append(copy.deepcopy(message))
            if (NODES[node], int(message.metadata.group_id), protocol.get("stage", "scores")) in self.silent:
                continue
            try:
                replies.append(self.apps[node](message, self.contexts[node]))
                self.alter(NODES[node], replies[-1])
            except Exception as error:
                replies.append(app.Message(app.Error(2, str(error)), reply_to=message))
        self.replies += copy.deepcopy(replies)
        return replies


def secure_sum():
    return SecAggPlusWorkflow(num_shares=1.0, reconstruction_threshold=3, max_weight=100)


def train(grid, workflow=None, rounds=2, strategy=FedAvg, **options):
    workflow = workflow or SelfScoringWorkflow(secure_sum(), score, utility="log-loss")
    start = common.ndarrays_to_parameters(list(initial().values()))
    context = server.LegacyContext(
        app.Context(1, 0, {}, app.RecordDict(), {}),
        server.ServerConfig(rounds),
        strategy(fraction_evaluate=0, initial_parameters=start, **options),
    )
    DefaultWorkflow(fit_workflow=workflow)(grid, context)
    return workflow


def simulate(schedule, method="fair-private", **options):
    """Value the same training without secure aggregation, from a recording of it."""
    model = initial()
    recorder = flce.Recorder(folder := f"rounds-{len(list(Path().iterdir()))}", model, strategy="fedavg")
    for names in schedule:
        replies = {name: (local_model(model, *DATA[name]), len(DATA[name][1])) for name in names}
        models, rows = zip(*replies.values(), strict=True)
        model = {key: np.average([m[key] for m in models], axis=0, weights=rows) for key in model}
        recorder.add_round(replies, model)
    recording = open_recording(folder, evaluate=lambda arrays: score([arrays["weight"], arrays["bias"]]))
    return flce.estimate(recording, method=method, method_options=options)


def test_a_secure_run_equals_the_simulation(caplog):
    workflow = train(Grid(), rounds=3)
    for method, options in [
        ("fair-private", {}),
        ("fair-private", {"terms": "leave-one-out"}),
        ("everybody-else", {}),
    ]:
        found, expected = workflow.valuation(method, **options), simulate([EVERYONE] * 3, method, **options)
        assert found.contributions == pytest.approx(expected.contributions, abs=QUANTISATION)
        np.testing.assert_allclose(found.record.by_round, expected.record.by_round, atol=2e-5)
        assert found.grand_utility == pytest.approx(expected.grand_utility, abs=2e-5)
        assert found.empty_utility == pytest.approx(expected.empty_utility)
    amounts = flce.divide_pot(workflow.valuation(), 100).amounts
    assert (amounts["liar"], sum(amounts.values())) == (0, Decimal(100))
    (caveat,) = [record.message for record in caplog.records if record.name == "flce"]
    assert caveat.startswith("These figures come from the updates of one training.")


def test_the_server_receives_masked_numbers_and_scores_alone():
    train(grid := Grid(), rounds=1)
    assert not any(record for reply in grid.replies for record in reply.content.array_records.values())
    answers = [reply.content for reply in grid.replies if reply.metadata.message_type == QUERY]
    assert [{key: list(record) for key, record in answer.items()} for answer in answers] == [
        {SCORES: ["alone", "without", "after"]}
    ] * 4
    masked = [
        common.bytes_to_ndarray(array).ravel()
        for reply in grid.replies
        for array in reply.content.get("secaggplus_configs", {}).get("masked_params", [])
    ]
    # Unmasked, all are below 2**22. Masked, each is so with a chance of one in 1,024.
    assert len(numbers := np.concatenate(masked)) == 20
    assert np.median(numbers) > 2**22

    def shapes(replies):
        training = (reply.content for reply in replies if reply.metadata.message_type == "train")
        return sorted(sorted((key, sorted(record)) for key, record in sent.items()) for sent in training)

    train(plain := Grid(mods=dict.fromkeys(DATA, (secaggplus_mod,))), secure_sum(), rounds=1)
    assert shapes(grid.replies) == shapes(plain.replies)


def test_a_client_scores_an_update_only_once_and_then_forgets_it():
    train(grid := Grid(), rounds=1)
    (again,) = grid.send_and_receive([grid.requests[-1]])
    assert "no unscored update of round 1" in again.error.reason
    assert not any(context.state.array_records for context in grid.contexts.values())


@pytest.mark.parametrize("mistake", ["no secaggplus_mod", "wrong order", "no SecAggPlusWorkflow"])
def test_a_client_refuses_to_train_unmasked(mistake):
    mods = [self_scoring_mod(score), secaggplus_mod][: 1 + (mistake == "wrong order")]
    grid = Grid(mods=dict.fromkeys(DATA, mods))
    train(grid, DefaultWorkflow().fit_workflow if mistake == "no SecAggPlusWorkflow" else None, rounds=1)
    assert ["would not be masked" in reply.error.reason for reply in grid.replies] == [True] * 4


def test_a_client_that_drops_out_is_named_and_absent(caplog):
    valuation = train(Grid(silent={("b", 2, "collect_masked_vectors")}), rounds=3).valuation()
    expected = simulate([EVERYONE, ("a", "liar", "d"), EVERYONE])
    assert valuation.contributions == pytest.approx(expected.contributions, abs=QUANTISATION)
    assert "'b' dropped out of round 2" in caplog.text
    assert valuation.diagnostics["dropped_out"] == "'b' in round 2"


def reporting(**scores):
    def alter(name, reply):
        if name == "b" and SCORES in reply.content:
            kept = {**reply.content[SCORES], **scores}
            reply.content[SCORES] = app.MetricRecord({k: v for k, v in kept.items() if v is not None})

    return {"alter": alter}


def scoring(function):
    return {"mods": {"b": [secaggplus_mod, self_scoring_mod(function)]}}


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ({"silent": {("b", 1, "unmask"), ("b", 1, "scores")}}, "no scores in time"),
        ({"mods": {"b": [secaggplus_mod]}}, "lacks self_scoring_mod"),
        (scoring(lambda arrays: 1 / 0), "division by zero"),
        (scoring(lambda arrays: np.nan), "not finite"),
        (scoring(lambda arrays: -score(arrays)), "the same `score` and test set"),
        (reporting(alone=1e308), "not finite"),
        (reporting(without=None), "missing"),
        (reporting(without=[0.5]), "missing"),
    ],
)
def test_a_report_that_cannot_be_used_is_never_a_silent_zero(trouble, reason, caplog):
    workflow = train(Grid(**trouble), rounds=1)
    assert re.search(f"'b' trained in round 1, but gets nothing for it: .*{reason}", caplog.text)
    caplog.clear()
    valuation = workflow.valuation()
    assert "no usable scores: 'b' in round 1" in caplog.text
    assert valuation.diagnostics["missing_reports"] == "'b' in round 1"
    expected = simulate([EVERYONE]).record.by_round * [1, 0, 1, 1]
    np.testing.assert_allclose(valuation.record.by_round, expected, atol=2e-5)


def test_without_any_report_there_is_no_valuation():
    workflow = train(Grid(mods=dict.fromkeys(DATA, (secaggplus_mod,))), rounds=1)
    with pytest.raises(flce.InputError, match="No client has reported"):
        workflow.valuation()


def test_the_servers_names_win():
    names = dict(zip(NODES, ["North", "=1+1", "007", "Hôpital"], strict=True))
    workflow = train(
        Grid(silent={("d", 1, "collect_masked_vectors")}),
        SelfScoringWorkflow(secure_sum(), score, names=names),
    )
    assert set(workflow.valuation().contributions) == set(names.values())
    assert workflow.valuation().diagnostics["dropped_out"] == "'Hôpital' in round 1"


def test_a_server_that_does_not_average_gets_a_warning(caplog):
    train(Grid(), rounds=1, strategy=FedAvgM, server_learning_rate=0.5).valuation()
    assert "not the weighted mean" in caplog.text


def test_a_failing_score_raises_before_training_and_later_stops_only_the_scoring(caplog):
    with pytest.raises(flce.InputError, match="score is nan"):
        context = SimpleNamespace(state=app.RecordDict({"parameters": app.ArrayRecord()}))
        SelfScoringWorkflow(secure_sum(), lambda arrays: np.nan)(None, context)
    after_one = simulate([EVERYONE]).grand_utility
    failing = SelfScoringWorkflow(secure_sum(), lambda a: score(a) if score(a) < after_one + 1e-3 else np.nan)
    valuation = train(grid := Grid(), failing, rounds=3).valuation()
    assert grid.replies[-1].metadata.group_id == "3"
    assert len(valuation.record.by_round) == 1
    assert "Only the first 1 rounds are valued. Scoring stopped in round 2" in caplog.text


def test_mistakes_name_their_remedy():
    with pytest.raises(flce.InputError, match="Pass an instance"):
        SelfScoringWorkflow(SecAggPlusWorkflow, score)
    with pytest.raises(flce.InputError, match="must be a function"):
        self_scoring_mod(0.5)
    workflow = train(Grid(), rounds=1)
    with pytest.raises(flce.InputError, match="Choose from: fair-private, everybody-else"):
        workflow.valuation("shapley")
    with pytest.raises(flce.InputError, match="no option 'terms'"):
        workflow.valuation("everybody-else", terms="both")


@pytest.mark.parametrize("method", ["fair-private", "everybody-else"])
def test_a_troubled_run_is_reported_and_verified_and_a_changed_share_is_not(method, flce_json, capsys):
    halted = {(name, 2, "setup") for name in ("a", "b")}
    grid = Grid(silent={("b", 1, "scores"), *halted, ("d", 3, "collect_masked_vectors")})
    flce.save_valuation(train(grid, rounds=3).valuation(method), "out")
    saved = json.loads(Path("out/valuation.json").read_bytes())
    flce.save_valuation(flce.load_valuation("out"), "forged")

    assert run_command(["report", "out", "--pot", "100", "--json"]) == 0
    assert sum(map(Decimal, json.loads(capsys.readouterr().out)["payouts"].values())) == 100
    page = Path("out/report.html").read_text("utf-8")
    assert "nobody can check" in page
    assert "missing_reports" in page
    statuses = {check["name"]: check["status"] for check in flce_json("verify out")["checks"]}
    assert (statuses["Contributions"], statuses["Payouts"]) == ("passed", "passed")

    saved["contributions"]["liar"] += 1e-6
    Path("forged/valuation.json").write_text(json.dumps(saved))
    assert run_command(["verify", "forged"]) == 1
    assert "contributions['liar']" in capsys.readouterr().out
