"""Flower's own strategies and loops, driven in this process by a stand-in for the network."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import flce
from flce.core.errors import InputError
from flce.flower import record
from flce.recording import open_recording
from tests.recordings import DATA, TEST, accuracy, draw, initial, linear, local_model

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
pytest.importorskip("flwr", reason="needs the flower extra")

from flwr import app, common, server
from flwr.server import strategy as legacy
from flwr.serverapp import strategy as current
from flwr.supercore.task_identity import TaskIdentity

NODES = dict(enumerate({**DATA, "d": draw(30, 5), "e": draw(50, 6)}.items(), start=901))
ADAPTIVE = {"eta": 0.2, "tau": 0.01}
STRATEGIES = {
    "FedAvg": {},
    "FedProx": {"proximal_mu": 0.1},
    "FedAvgM": {"server_momentum": 0.7, "server_learning_rate": 0.8},
    "FedAdagrad": ADAPTIVE,
    "FedAdam": {**ADAPTIVE, "beta_1": 0.5, "beta_2": 0.8},
    "FedYogi": {**ADAPTIVE, "beta_1": 0.5, "beta_2": 0.8},
    "FedMedian": {},
    "FedTrimmedAvg": {"beta": 0.3},
    "Krum": {},
}


@pytest.fixture(autouse=True)
def task(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)


def as_record(model):
    return app.ArrayRecord({name: app.Array(array) for name, array in model.items()})


def run_current(strategy, rounds=3, model=None, trouble=None, claims=None, nodes=NODES):
    """`trouble` maps (round, name) to "fail" or "late"; `claims` maps a node to the name that it sends."""

    def replies(messages):
        for message in sorted(messages, key=lambda m: -m.metadata.dst_node_id):
            node = message.metadata.dst_node_id
            name, data = nodes[node]
            fate = (trouble or {}).get((message.content["config"]["server-round"], name))
            if message.metadata.message_type != "train" or fate == "late":
                continue
            if fate == "fail":
                yield app.Message(app.Error(0, "out of memory"), reply_to=message)
                continue
            local = local_model(
                {key: array.numpy() for key, array in message.content["arrays"].items()}, *data
            )
            content = {
                "arrays": as_record(local),
                "metrics": app.MetricRecord({"num-examples": len(data[1])}),
            }
            if (claim := (claims or {}).get(node, name)) is not None:
                content["flce"] = app.ConfigRecord({"client-name": claim})
            yield app.Message(app.RecordDict(content), reply_to=message)

    grid = SimpleNamespace(
        get_node_ids=lambda: list(nodes), send_and_receive=lambda messages, timeout: replies(messages)
    )
    result = strategy.start(grid, as_record(model or initial()), rounds)
    return {name: array.numpy() for name, array in result.arrays.items()}


def run_legacy(strategy, failing=()):
    def proxy(node, name, data):
        def fit(instructions, timeout, group_id):
            if (group_id, name) in failing:
                raise TimeoutError
            model = dict(zip(initial(), common.parameters_to_ndarrays(instructions.parameters), strict=True))
            local = common.ndarrays_to_parameters(list(local_model(model, *data).values()))
            return common.FitRes(
                common.Status(common.Code.OK, ""), local, len(data[1]), {"client-name": name}
            )

        return SimpleNamespace(cid=str(node), fit=fit)

    clients = server.SimpleClientManager()
    for node, (name, data) in NODES.items():
        clients.register(proxy(node, name, data))
    loop = server.Server(client_manager=clients, strategy=strategy)
    loop.fit(num_rounds=3, timeout=None)
    return dict(zip(initial(), common.parameters_to_ndarrays(loop.parameters), strict=True))


def legacy_strategy(name, **options):
    start = common.ndarrays_to_parameters(list(initial().values()))
    return getattr(legacy, name)(initial_parameters=start, fraction_evaluate=0, **options)


def check_valuation(final, method="multi-round", replayed=True):
    valuation = flce.estimate(open_recording("run", model=linear), method=method)
    assert sum(valuation.contributions.values()) == pytest.approx(accuracy(final) - accuracy(initial()))
    assert (valuation.diagnostics["replay_gap"] < 1e-3) == replayed
    return valuation


def presence():
    history = open_recording("run")
    return [
        {client for client, there in zip(history.clients, r.present, strict=True) if there} for r in history
    ]


@pytest.mark.parametrize(
    ("name", "options"),
    [*STRATEGIES.items(), ("MultiKrum", {"num_nodes_to_select": 2})],
)
def test_a_current_strategy_trains_to_the_same_bits_and_is_replayed(name, options):
    trouble = {(2, "a"): "fail", (3, "b"): "late"}
    plain = run_current(getattr(current, name)(**options), trouble=trouble)
    final = run_current(record(getattr(current, name)(**options), "run", test=TEST), trouble=trouble)
    np.testing.assert_equal(final, plain)
    assert list(check_valuation(final).contributions) == ["a", "b", "d", "e", "liar"]


@pytest.mark.parametrize(
    ("name", "options"),
    [*STRATEGIES.items(), ("Krum", {"num_clients_to_keep": 2})],
)
def test_a_legacy_strategy_trains_as_before_and_is_replayed(name, options):
    plain = run_legacy(legacy_strategy(name, **options), failing=[(2, "a")])
    final = run_legacy(record(legacy_strategy(name, **options), "run", test=TEST), failing=[(2, "a")])
    for key in final:  # Replies arrive in any order, so Flower's own sums differ in the last bit.
        np.testing.assert_allclose(final[key], plain[key], atol=1e-5)
    check_valuation(final)
    assert ["a" in names for names in presence()] == [True, False, True]


@pytest.mark.parametrize("method", ["multi-round", "one-round"])
def test_a_round_in_which_everyone_fails_changes_nothing(method):
    trouble = {(2, name): "fail" for name, _ in NODES.values()}
    check_valuation(run_current(record(current.FedAdam(), "run", test=TEST), trouble=trouble), method)
    assert [len(names) for names in presence()] == [5, 0, 5]


def test_legacy_rounds_that_are_rejected_or_skipped_are_empty():
    strategy = legacy_strategy("FedAvg", accept_failures=False)
    configure = strategy.configure_fit
    strategy.configure_fit = lambda number, *rest: [] if number == 1 else configure(number, *rest)
    check_valuation(run_legacy(record(strategy, "run", test=TEST), failing=[(2, "a")]))
    assert [len(names) for names in presence()] == [0, 0, 5]


def test_a_restarted_server_continues_the_recording_and_names_outlast_node_ids():
    middle = run_current(record(current.FedAdam(), "run", test=TEST))
    renumbered = {node + 50: client for node, client in NODES.items()}
    final = run_current(record(current.FedAdam(), "run"), model=middle, nodes=renumbered)
    assert len(check_valuation(final).contributions) == 5 and len(presence()) == 6
    with pytest.raises(InputError, match="after round 6"):
        run_current(record(current.FedAdam(), "run"))


def test_nodes_are_named_by_the_server_then_by_themselves_then_by_id():
    claims = {901: "vouched", 902: 0, 903: 0, 904: None, 905: "anything"}
    run_current(record(current.FedAvg(), "run", names={905: "vouched"}), claims=claims)
    assert presence() == [{"vouched (901)", "0", "0 (903)", "904", "vouched"}] * 3


@pytest.mark.parametrize(
    ("names", "claim", "second", "advice"),
    [
        ({901: "North"}, "North", "North (7)", "add this node id to `names`"),
        ({901: "North"}, None, "7", "add this node id to `names`"),
        (None, None, "7", "have it send its name as 'client-name'"),
        ({901: "North", 7: "North"}, None, "North", None),
    ],
)
def test_a_client_that_reconnects_is_one_client_or_the_warning_says_what_to_do(
    names, claim, second, advice, caplog
):
    names, claims = names and {**names, 902: "b"}, {901: claim, 7: claim}
    strategy = record(current.FedAvg(), "run", names=names)
    middle = run_current(strategy, claims=claims, nodes={901: NODES[901], 902: NODES[902]})
    run_current(strategy, model=middle, claims=claims, nodes={7: NODES[901], 902: NODES[902]})
    warnings = [message for message in caplog.messages if message.startswith("Node 7 ")]
    assert [advice in message for message in warnings] == [True] * (advice is not None)
    assert presence()[-1] == {second, "b"}
    assert ("'North' and 'North (7)' may be one client" in caplog.text) == (second == "North (7)")


def test_a_wrapped_strategy_is_recorded_under_a_stated_assumption(caplog):
    private = current.DifferentialPrivacyServerSideFixedClipping(current.FedAvg(), 0.0, 0.05, 5)
    check_valuation(run_current(record(private, "run", test=TEST)), replayed=False)
    assert "DifferentialPrivacyServerSideFixedClipping), and assumes" in caplog.text


def test_options_that_flce_would_refuse_do_not_stop_the_run():
    run_current(record(current.FedAdam(eta=0.0), "run", test=TEST))
    assert open_recording("run").diagnostics["strategy_assumed"]


def test_a_subclass_keeps_its_own_loop_even_if_that_changes_the_model(caplog):
    class Shrinking(current.FedAvg):
        def start(self, grid, arrays, rounds):
            first = super().start(grid, arrays, 1).arrays
            return super().start(grid, as_record({k: a.numpy() / 2 for k, a in first.items()}), rounds - 1)

    strategy = Shrinking()
    assert record(strategy, "run", test=TEST) is strategy
    check_valuation(run_current(strategy))
    assert [len(names) for names in presence()] == [5, 0, 5, 5] and "Nobody is credited" in caplog.text


def test_a_failure_to_write_stops_the_recording_but_not_the_training(caplog):
    Path("run/round-000002.npy").mkdir(parents=True)
    np.testing.assert_equal(run_current(record(current.FedAvg(), "run")), run_current(current.FedAvg()))
    assert "Recording stopped after round 1" in caplog.text and len(presence()) == 1


def test_only_a_strategy_can_be_recorded():
    for wrong in (current.FedAvg, "fedavg"):
        with pytest.raises(InputError, match="not a Flower strategy"):
            record(wrong, "run")
