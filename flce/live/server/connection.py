"""Asking every client something and getting every answer, or an error that names the client."""

import logging
import time
from collections import Counter
from collections.abc import Mapping

import numpy as np
from pydantic import ValidationError

from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.live.protocol.messages import (
    MOST_HEADER_BYTES,
    Limits,
    OtherVersion,
    Reply,
    Request,
    own_version,
    pack,
    unpack,
)
from flce.live.protocol.transport import NoReply, Transport
from flce.live.server.journal import Journal

ATTEMPTS = 3
JOURNAL_SECONDS = 0.5
"""A quicker exchange is as quickly done again, and is not written to disk."""
SiteAnswer = tuple[Reply, dict[str, np.ndarray]]
log = logging.getLogger("flce")


def malformed(client: str, problem: object) -> InputError:
    return InputError(
        f"Client {client!r} sent a malformed reply: {problem}. Have it reinstall flce and rejoin."
    )


class Connection:
    """No call returns unless every client that was asked has answered: nobody is ever counted as absent."""

    def __init__(self, transport: Transport, timeout: float) -> None:
        self.transport, self._timeout = transport, timeout
        self.journal: Journal | None = None
        self.progress = Progress()
        self.limits: dict[str, Limits] = {}
        self.digests: dict[str, str] = {}
        """Those of the clients' holdings, once they are known."""
        self.exchanges = 0
        self.costs: dict[str, Counter[str]] = {}
        """By client: `bytes_to_client`, `bytes_from_client`, `models_trained` and `milliseconds`."""
        self._nodes: dict[str, str] = {}
        self._latest: Mapping[str, bytes] = {}
        self._warned: set[tuple[str, str]] = set()

    def meet(self, request: Request) -> dict[str, Reply]:
        """Ask every node, and learn from the replies which client each is."""
        message, nodes = pack(request), self.transport.nodes()
        self._nodes = {node: node for node in nodes}
        replies = self._exchange(dict.fromkeys(nodes, message), MOST_HEADER_BYTES)
        self._nodes, names = {}, {}
        for node in nodes:
            reply, _ = self._read(None, replies[node], node)
            if self._nodes.setdefault(reply.name, node) != node:
                raise InputError(f"Two clients are named {reply.name!r}. Have one join with another --name.")
            self.costs[reply.name] = Counter(
                bytes_to_client=len(message), bytes_from_client=len(replies[node])
            )
            names[reply.name] = reply
        return names

    def ask(
        self, requests: Mapping[str, bytes], most_bytes: int = MOST_HEADER_BYTES
    ) -> dict[str, SiteAnswer]:
        """Send each client its request, unless the journal has the reply from a run that was stopped."""
        self._latest = requests if self.journal else {}
        stored = {
            name: self.journal and self.journal.get(name, request) for name, request in requests.items()
        }
        started = time.perf_counter()
        fresh = self._exchange({name: requests[name] for name in requests if not stored[name]}, most_bytes)
        is_slow, answers = time.perf_counter() - started > JOURNAL_SECONDS, {}
        for name, request in requests.items():
            answers[name] = self._read(name, stored[name] or fresh[name], name)
            if name in fresh:
                spent = round(1000 * answers[name][0].seconds)
                self.costs[name].update(
                    bytes_to_client=len(request), bytes_from_client=len(fresh[name]), milliseconds=spent
                )
        if self.journal and is_slow:
            for name, reply in fresh.items():
                self.journal.put(name, requests[name], reply)
        self.progress.advance(1)
        return answers

    def reject(self, name: str) -> None:
        """Forget a client's latest reply, which failed a check, so that the next run asks again."""
        if self.journal and name in self._latest:
            self.journal.remove(name, self._latest[name])

    def _exchange(self, requests: Mapping[str, bytes], most_bytes: int) -> dict[str, bytes]:
        replies: dict[str, bytes] = {}
        for attempt in range(1, ATTEMPTS + 1):
            if not (missing := {self._nodes[name]: name for name in requests if name not in replies}):
                break
            self.exchanges += 1
            sent = {node: requests[name] for node, name in missing.items()}
            received = self.transport.exchange(sent, self._timeout, most_bytes)
            for node, name in missing.items():
                reply = received.get(node, NoReply("did not answer"))
                if isinstance(reply, NoReply):
                    if attempt == ATTEMPTS:
                        raise _unreachable(name, f"{reply.reason}, {ATTEMPTS} times")
                    log.warning("Client %r %s. Asking it again.", name, reply.reason)
                    self._find(name)
                elif len(reply) > most_bytes:
                    raise malformed(name, f"it has {len(reply):,} bytes, where at most {most_bytes:,} belong")
                else:
                    replies[name] = reply
        return replies

    def _find(self, name: str) -> None:
        """Wait until a client can be reached again. If it was restarted, it may be another node now."""
        deadline, asked = time.monotonic() + self._timeout, set(self._nodes.values())
        while self._nodes[name] not in (nodes := self.transport.nodes()):
            if time.monotonic() > deadline:
                raise _unreachable(name, f"has left, and did not come back within {self._timeout:g} s")
            if not (new := set(nodes) - asked):
                time.sleep(min(1, self._timeout / 10))
                continue
            asked |= new
            hello = dict.fromkeys(new, pack(Request(kind="hello")))
            for node, reply in self.transport.exchange(hello, self._timeout, MOST_HEADER_BYTES).items():
                claimed = None if isinstance(reply, NoReply) else self._read(None, reply, node)[0].name
                if claimed in self._nodes and self._nodes[claimed] not in nodes:
                    self._nodes[claimed] = node

    def _read(self, name: str | None, message: bytes, label: str) -> SiteAnswer:
        """Check a reply from the client `name`, or from a node whose client is not known yet."""
        try:
            header, arrays = unpack(message)
            reply = Reply.model_validate(header)
        except OtherVersion as error:
            raise InputError(
                f"Client {name or error.args[1] or label!r} has flce {error.args[0]}, and the server "
                f"{own_version()}. Install the same version everywhere."
            ) from None
        except ValidationError as error:
            problem = error.errors()[0]
            raise malformed(label, f"{'.'.join(map(str, problem['loc']))[:80]}: {problem['msg']}") from None
        except ValueError as error:
            raise malformed(label, error) from None
        if name not in (None, reply.name):
            raise malformed(label, f"it now calls itself {reply.name!r}")
        for warning in reply.warnings[:20]:
            if (reply.name, warning) not in self._warned:
                self._warned.add((reply.name, warning))
                log.warning("Client %r: %s", reply.name, printable(warning))
        if reply.error is not None:
            raise InputError(f"Client {reply.name!r} cannot go on. {printable(reply.error)}")
        if name in self.digests and reply.holdings_digest != self.digests[name]:
            raise InputError(
                f"Client {name!r} has changed its data, model or policy during the valuation. Run it again."
            )
        self.limits[reply.name] = reply.limits
        return reply, arrays


def printable(text: str) -> str:
    """A client's text must not be able to redraw the server's terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:1_000])


def _unreachable(name: str, what: str) -> InputError:
    return InputError(
        f"Client {name!r} {what}. No coalition is scored without it. Once it is back, or with a longer "
        "--timeout, run the same command to go on."
    )
