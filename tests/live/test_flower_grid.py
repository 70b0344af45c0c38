"""The server's transport, against a grid that misbehaves."""

import logging

import pytest

from tests.live.flower import FakeGrid, quick_flower  # noqa: F401  isort: skip

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode

import flce
from flce.core.errors import InputError
from flce.live.connect import open_live
from flce.live.protocol.transport import NoReply
from flce.live.transports.flower_grid import GridTransport
from flce.pipelines.deployment.flower_apps import client_app
from tests.live.sites import make_site, write_files

FIRST, SECOND = 2**63, 2**63 + 1


def exchange(grid, timeout=30):
    transport = GridTransport(grid, 2, 1)
    return transport.exchange(dict(zip(transport.nodes(), [b"One", b"Two"], strict=True)), timeout, 100)


def second_site(behaviour):
    """Return a grid whose first site answers, and whose second does `behaviour(grid, message)`."""
    grid = FakeGrid([bytes.upper] * 2, lambda to, message: behaviour(grid, message) if to == SECOND else None)
    return grid


def test_each_node_gets_its_own_bytes_and_replies_may_come_in_any_order():
    assert exchange(FakeGrid([bytes.upper, bytes.lower])) == {str(FIRST): b"ONE", str(SECOND): b"two"}


def test_bytes_that_take_several_of_flowers_chunks_arrive_whole():
    request = bytes(range(251)) * 50_000
    transport = GridTransport(FakeGrid([lambda sent: sent[::-1]]), 1, 1)
    assert transport.exchange({str(FIRST): request}, 30, 2**30) == {str(FIRST): request[::-1]}


def test_it_waits_for_all_sites_once_and_says_so(caplog):
    grid = FakeGrid([bytes.upper] * 3)
    everyone, counts = grid.get_nodes(), iter([0, 1, 1, 3, 2])
    grid.get_nodes = lambda: everyone[: next(counts)]
    transport = GridTransport(grid, 3, 30)
    with caplog.at_level(logging.INFO, "flce"):
        assert [len(transport.nodes()), len(transport.nodes())] == [3, 2]
    assert caplog.messages == ["Waiting for 3 sites: 0 online.", "Waiting for 3 sites: 1 online."]


@pytest.mark.parametrize(("n_sites", "message"), [(4, "Only 3 of 4 sites"), (2, "3 nodes are online")])
def test_another_number_of_sites_is_not_valued(n_sites, message):
    with pytest.raises(InputError, match=message):
        GridTransport(FakeGrid([bytes.upper] * 3), n_sites, 0.01).nodes()


def leave(grid, message):
    del grid.joined[SECOND]
    return False


def rejoin(grid, message):
    grid.joined[SECOND] = "later"
    return False


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        (leave, "went offline"),
        (rejoin, "went offline"),
        (lambda _, sent: Message(Error(ErrorCode.NODE_UNAVAILABLE), reply_to=sent), "went offline"),
        (
            lambda _, sent: Message(Error(2, "\x1b[2J"), reply_to=sent),
            r"failed with Flower's error 2, '\x1b[2J'",
        ),
        (lambda _, sent: Message(RecordDict(), reply_to=sent), "sent a reply that is not flce's"),
    ],
)
def test_a_fault_is_reported_for_its_node_alone(behaviour, reason):
    assert exchange(second_site(behaviour)) == {str(FIRST): b"ONE", str(SECOND): NoReply(reason)}


def test_a_silent_node_runs_into_the_timeout():
    replies = exchange(second_site(lambda *_: False), timeout=0.2)
    assert replies == {str(FIRST): b"ONE", str(SECOND): NoReply("did not answer within 0.2 s")}


def test_a_node_that_replies_and_then_leaves_is_heard():
    assert exchange(second_site(lambda grid, _: leave(grid, _) or None))[str(SECOND)] == b"TWO"


def test_messages_that_the_superlink_refuses_are_not_waited_for():
    grid = FakeGrid([bytes.upper] * 2)
    grid.push_messages = lambda messages: []
    assert ["refused" in reply.reason for reply in exchange(grid).values()] == [True, True]


def test_a_plain_supernode_is_told_to_use_flce_join():
    reply = exchange(second_site(lambda _, message: client_app()(message, None)))[str(SECOND)]
    assert "Start it with flce join" in reply.reason


@pytest.mark.parametrize("new_id", [SECOND, SECOND + 7], ids=["with its key", "as a new node"])
def test_a_site_that_is_restarted_in_a_round_changes_nothing(new_id):
    files, asked = write_files(), []

    def restart_once(node_id, message):
        asked.append(node_id)
        if node_id == SECOND and asked.count(SECOND) == 4:
            del grid.joined[SECOND]
            grid.joined[new_id], grid.answerers[new_id] = "later", make_site(files[1]).answer
            return False
        return None

    grid = FakeGrid([make_site(file).answer for file in files], restart_once)
    settings = {"rounds": 3, "lr": 0.05, "threads": 1, "utility": "log-loss"}
    live = flce.estimate(open_live({"target": "y"}, GridTransport(grid, 3, 1)), **settings)
    pooled = flce.estimate(flce.load_table(files, target="y", weighting="rows"), **settings)
    assert grid.joined[new_id] == "later"
    assert live.contributions == pytest.approx(pooled.contributions, abs=1e-5)
