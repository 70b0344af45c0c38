"""Asking every client something and getting every answer, or an error that names the client."""

import logging
import time
from collections import Counter
from collections.abc import Mapping

import numpy as np
from pydantic import ValidationError

from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.core.text import printable
from flce.live.protocol.messages import (
    MOST_HEADER_BYTES,
    Limits,
    OtherVersion,
    Reply,
    own_version,
    unpack,
)
from flce.live.protocol.transport import NoReply, Transport
from flce.live.server.journal import Journal

ATTEMPTS = 3
MOST_LETTERS = 1_000
FAREWELL_SECONDS = 60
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
        self.exchanges, self.is_over = 0, False
        self.costs = {name: Counter[str]() for name in transport.names()}
        """By client: `bytes_to_client`, `bytes_from_client`, `models_trained` and `milliseconds`."""
        self._latest: Mapping[str, bytes] = {}
        self._warned: set[tuple[str, str]] = set()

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
            answers[name] = self._read(name, stored[name] or fresh[name])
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

    def bid_farewell(self, requests: Mapping[str, bytes]) -> None:
        """Send the last message. The valuation is over, so a client that misses it only draws a warning."""
        self.digests, self.is_over = {}, True
        for name, reply in self.transport.exchange(requests, FAREWELL_SECONDS, MOST_HEADER_BYTES).items():
            try:
                if isinstance(reply, NoReply):
                    raise InputError(f"It {reply.reason}.")
                self._read(name, reply)
            except InputError as error:
                log.warning(
                    "Client %r was not told that the run is over, and has no statement. %s", name, error
                )

    def reject(self, name: str) -> None:
        """Forget a client's latest reply, which failed a check, so that the next run asks again."""
        if self.journal and name in self._latest:
            self.journal.remove(name, self._latest[name])

    def _exchange(self, requests: Mapping[str, bytes], most_bytes: int) -> dict[str, bytes]:
        replies: dict[str, bytes] = {}
        for attempt in range(1, ATTEMPTS + 1):
            if not (missing := {name: request for name, request in requests.items() if name not in replies}):
                break
            self.exchanges += 1
            received = self.transport.exchange(missing, self._timeout, most_bytes)
            for name in missing:
                if isinstance(reply := received[name], NoReply):
                    if attempt == ATTEMPTS or reply.is_final:
                        raise _unreachable(name, reply.reason + f", {attempt} times" * (attempt > 1))
                    log.warning("Client %r %s. Asking it again.", name, reply.reason)
                elif len(reply) > most_bytes:
                    raise malformed(name, f"it has {len(reply):,} bytes, where at most {most_bytes:,} belong")
                else:
                    replies[name] = reply
        return replies

    def _read(self, name: str, message: bytes) -> SiteAnswer:
        try:
            header, arrays = unpack(message)
            reply = Reply.model_validate(header)
        except OtherVersion as error:
            raise InputError(
                f"Client {name!r} has flce {error.args[0]}, and the server "
                f"{own_version()}. Install the same version everywhere."
            ) from None
        except ValidationError as error:
            problem = error.errors()[0]
            raise malformed(name, f"{'.'.join(map(str, problem['loc']))[:80]}: {problem['msg']}") from None
        except ValueError as error:
            raise malformed(name, error) from None
        for warning in reply.warnings[:20]:
            if (name, warning) not in self._warned:
                self._warned.add((name, warning))
                log.warning("Client %r: %s", name, printable(warning[:MOST_LETTERS]))
        if reply.error is not None:
            raise InputError(f"Client {name!r} cannot go on. {printable(reply.error[:MOST_LETTERS])}")
        if name in self.digests and reply.holdings_digest != self.digests[name]:
            raise InputError(
                f"Client {name!r} has changed its data, model or policy during the valuation. Run it again."
            )
        self.limits[name] = reply.limits
        return reply, arrays


def _unreachable(name: str, what: str) -> InputError:
    return InputError(
        f"Client {name!r} {what}. No coalition is scored without it. Once it is back, or with a longer "
        "--timeout, run the same command to go on."
    )
