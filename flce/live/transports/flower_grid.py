"""The server's transport in a Flower app: the grid of a ServerApp."""

import logging
import time
from collections.abc import Mapping

from flwr.app import Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from flce.core.errors import InputError
from flce.live.protocol.transport import NoReply, Transport
from flce.live.transports.flower_envelope import MESSAGE_TYPE, unwrap, wrap

POLL_SECONDS = 0.25
ROLL_CALL_SECONDS = 2
"""How often an exchange asks which nodes are still online."""
CLOCK_SECONDS = 300
"""How far Flower lets a site's clock differ. Messages live that much longer than the timeout."""
OFFLINE = NoReply("went offline")
log = logging.getLogger("flce")


class GridTransport(Transport):
    def __init__(self, grid: Grid, n_sites: int, patience: float) -> None:
        """The first call of `nodes` waits up to `patience` seconds for `n_sites` to be online."""
        self._grid, self._n_sites, self._patience = grid, n_sites, patience
        self._has_gathered = False

    def nodes(self) -> list[str]:
        nodes = sorted(self._online()) if self._has_gathered else self._gather()
        self._has_gathered = True
        return nodes

    def exchange(
        self, requests: Mapping[str, bytes], timeout: float, most_bytes: int
    ) -> dict[str, bytes | NoReply]:
        """Flower reads a whole reply before it shows any of it, so `most_bytes` saves nothing here."""
        deadline, joined = time.monotonic() + timeout, self._online()
        replies: dict[str, bytes | NoReply] = dict.fromkeys(requests.keys() - joined.keys(), OFFLINE)
        nodes = [node for node in requests if node in joined]
        messages = [
            Message(wrap(requests[node]), int(node), MESSAGE_TYPE, ttl=timeout + CLOCK_SECONDS)
            for node in nodes
        ]
        # Flower gives no id for a message that it refuses, or none at all if it refuses them together.
        ids = zip(self._grid.push_messages(messages), nodes, strict=False)
        waiting = {message_id: node for message_id, node in ids if message_id}
        for node in set(nodes) - set(waiting.values()):
            replies[node] = NoReply("could not be sent its message, which the SuperLink refused")
        online, called = joined, time.monotonic()
        while waiting and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            # This comes first, so that a site which replies and then leaves is heard.
            if time.monotonic() >= called + ROLL_CALL_SECONDS:
                online, called = self._online(), time.monotonic()
            for reply in self._grid.pull_messages(list(waiting)):
                if sender := waiting.pop(reply.metadata.reply_to_message_id, None):
                    replies[sender] = _read(reply)
            # A site that has joined again keeps its node id, but has forgotten what it was asked.
            for message_id, node in list(waiting.items()):
                if online.get(node) != joined[node]:
                    replies[waiting.pop(message_id)] = OFFLINE
        return replies | dict.fromkeys(waiting.values(), NoReply(f"did not answer within {timeout:g} s"))

    def _online(self) -> dict[str, str]:
        """Return when each node that is online joined."""
        return {str(node.node_id): node.last_activated_at for node in self._grid.get_nodes()}

    def _gather(self) -> list[str]:
        deadline, announced = time.monotonic() + self._patience, None
        while len(nodes := sorted(self._online())) < self._n_sites:
            if time.monotonic() > deadline:
                raise InputError(
                    f"Only {len(nodes)} of {self._n_sites} sites joined within {self._patience:g} s. "
                    "Have the others run flce join, and start the run again."
                )
            if len(nodes) != announced:
                log.info("Waiting for %d sites: %d online.", self._n_sites, announced := len(nodes))
            time.sleep(POLL_SECONDS)
        if len(nodes) > self._n_sites:
            raise InputError(
                f"{len(nodes)} nodes are online, but the app is for {self._n_sites} sites. Stop those that "
                f"do not belong, or run the app with --run-config sites={len(nodes)}. A node that was killed "
                "counts as online for a minute."
            )
        return nodes


def _read(reply: Message) -> bytes | NoReply:
    if not reply.has_error():
        return unwrap(reply) or NoReply("sent a reply that is not flce's")
    if reply.error.code == ErrorCode.NODE_UNAVAILABLE:
        return OFFLINE
    reason = (reply.error.reason or "")[:300]
    return NoReply(f"failed with Flower's error {reply.error.code}, {reason!r}")
