"""Which client each Flower node is. Node ids are random, and change when a client reconnects."""

import logging
from collections.abc import Mapping

log = logging.getLogger("flce")

NAME_KEY = "client-name"
"""Clients send their name under this key: in a ConfigRecord or, under the legacy API, in fit's metrics."""


class NodeNames:
    """Names the nodes of one run. The names that the server was given win over those that clients send."""

    def __init__(self, given: Mapping[int | str, str] | None) -> None:
        self._given = {str(node): str(name) for node, name in (given or {}).items()}
        self._last_node: dict[str, str] = {}
        self._warned: set[tuple[str, str]] = set()

    def assign(self, sent: Mapping[str, object]) -> dict[str, str]:
        """Name one round's nodes. Of nodes that claim one name, the one that last had it keeps it."""
        claims = {node: node if name in (None, "") else str(name) for node, name in sent.items()}
        claims |= self._given
        nodes: dict[str, str] = {}
        for node in sorted(sent, key=lambda n: (self._last_node.get(claims[n]) != n, n)):
            name = claims[node]
            if name in nodes or (node not in self._given and name in self._given.values()):
                name = f"{name} ({node})"
            if name in nodes:
                name = f"{name} ({node})"
            self._warn_of_name(node, claims[node], name)
            self._last_node[name] = node
            nodes[name] = node
        return {node: name for name, node in nodes.items()}

    def last_known(self, node: str) -> str:
        """Return the name of a node that did not reply, or its id if it never had one."""
        earlier = next((name for name, holder in self._last_node.items() if holder == node), node)
        return self._given.get(node, earlier)

    def _warn_of_name(self, node: str, claim: str, name: str) -> None:
        """Say, once, where one client may be counted as two. Anyone can send a name, so none are merged."""
        if self._given and node not in self._given:
            problem = "is not in `names`"
            remedy = "add this node id to `names`, under that client's name, when you next start the server"
        elif name != claim:
            problem, remedy = "has the same name as another in its round", "stop its old node"
        elif name == node and node not in self._given:
            problem, remedy = "sends no name", f"have it send its name as {NAME_KEY!r} from now on"
        else:
            return
        if (node, name) not in self._warned:
            self._warned.add((node, name))
            log.warning(
                "Node %s %s, and is recorded as a client of its own, %r. A client that reconnects gets a new "
                "node id: if this is one, add up its contributions under both names, and %s.",
                *(node, problem, name, remedy),
            )
