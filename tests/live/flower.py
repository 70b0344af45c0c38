"""A grid whose sites run in this process, behind the real node's handling of messages."""

import os

import pytest

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
pytest.importorskip("flwr", reason="needs the flower extra")

from flwr.app import Message
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.task_identity import TaskIdentity

from flce.live.transports import flower_grid as grid
from flce.live.transports import flower_node as node


@pytest.fixture(autouse=True)
def quick_flower(monkeypatch):
    """Stand in for the ServerApp's process, and poll without pauses."""
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    monkeypatch.setattr(grid, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(grid, "ROLL_CALL_SECONDS", 0)
    monkeypatch.setattr(node, "REJOIN_SECONDS", 0)


def deliver(message, answer):
    """Take a message apart as Flower does, have a node answer it, and put the reply together again."""
    parts = {key: part.deflate() for key, part in get_all_nested_objects(message).items()}
    pushed, sent = {}, []

    def send(reply, tree, seconds):
        sent.append(tree.object_id)
        return set(get_all_nested_objects(reply)), "session"

    fleet = node.Fleet(
        node_id=message.metadata.dst_node_id,
        receive=None,
        send=send,
        get_run=None,
        get_fab=None,
        pull_object=lambda run, key: parts[key],
        push_object=lambda run, session, key, content: pushed.update({key: content}),
        confirm_received=lambda run, key: None,
    )
    node.answer_message(fleet, 1, get_object_tree(message), answer)
    return inflate_object_from_contents(sent[0], pushed)


class FakeGrid:
    """`meddle(node id, message)` may return a Message to reply with, or False for no reply at all."""

    def __init__(self, answerers, meddle=lambda node_id, message: None):
        self.answerers, self.meddle = dict(enumerate(answerers, start=2**63)), meddle
        self.joined = dict.fromkeys(self.answerers, "at first")
        self._replies = {}

    def get_nodes(self):
        return [NodeInfo(node_id=node_id, last_activated_at=when) for node_id, when in self.joined.items()]

    def push_messages(self, messages):
        for message in messages:
            message.metadata.__dict__["_message_id"] = message.object_id
            node_id = message.metadata.dst_node_id
            if (reply := self.meddle(node_id, message)) is None:
                reply = deliver(message, self.answerers[node_id])
            if isinstance(reply, Message):
                self._replies[message.metadata.message_id] = reply
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids):
        return [self._replies.pop(key) for key in reversed(message_ids) if key in self._replies]
