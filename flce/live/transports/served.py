"""The transport of `flce serve` and `--live flower`: sites that have joined over the network."""

import logging
import math
import socket
import threading
import time
from collections.abc import Mapping

import uvicorn

from flce.core.errors import InputError
from flce.core.text import listed
from flce.live.membership.consortium import Consortium
from flce.live.protocol.transport import NoReply, Transport
from flce.live.transports.flower_link import SuperLink
from flce.live.transports.gate import MOST_PUSH_BYTES, Gate

POLL_SECONDS = 0.02
MOST_NAMED = 20
log = logging.getLogger("flce")


class ServedSites(Transport):
    sends_farewell = True

    def __init__(self, consortium: Consortium, patience: float | None) -> None:
        """Open the port, and wait until all sites are online: for `patience` seconds, or without limit."""
        self._sites, self._link, self._online = consortium.sites, SuperLink(), set[str]()
        self._gate, listen = Gate(consortium, self._link), consortium.listen
        try:
            family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
            listener = socket.create_server(listen, family=family)
        except OSError as error:
            raise InputError(
                f"Cannot listen at {listen}: {error.strerror}. Stop what runs there, or choose another port."
            ) from None
        tls = {"ssl_certfile": consortium.certificate, "ssl_keyfile": consortium.key}
        plain = {"lifespan": "off", "ws": "none", "server_header": False, "proxy_headers": False}
        quiet = {"log_config": None, "log_level": "critical"}
        waits = {"timeout_keep_alive": 75, "timeout_graceful_shutdown": 1}
        self._server = uvicorn.Server(uvicorn.Config(self._gate, **tls | plain | quiet | waits))  # type: ignore[arg-type]
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        try:
            log.info("Listening at %s. Waiting for %s.", listen, listed(self._sites, MOST_NAMED))
            self._gather(patience or math.inf)
        except BaseException:
            self.close()
            raise

    def names(self) -> list[str]:
        return list(self._sites)

    def exchange(
        self, requests: Mapping[str, bytes], timeout: float, most_bytes: int
    ) -> dict[str, bytes | NoReply]:
        """A site that is away is waited for, and one that joins again is asked again."""
        gate, link, deadline = self._gate, self._link, time.monotonic() + timeout
        replies: dict[str, bytes | NoReply] = {}
        posted: dict[str, tuple[int, str]] = {}
        try:
            while len(replies) < len(requests) and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
                self._call_the_roll()
                for site in requests.keys() - replies.keys():
                    joins, message = posted.get(site, (None, ""))
                    if (reply := link.reply(message)) is not None:
                        replies[site] = reply
                    elif message and gate.room[site] < 0:
                        replies[site] = NoReply.too_long(most_bytes)
                    elif joins != (now := gate.joins[site]):
                        link.withdraw(message)
                        gate.room[site] = most_bytes + MOST_PUSH_BYTES
                        posted[site] = now, link.post(gate.nodes[site], requests[site], 2 * timeout)
        finally:
            link.forget_all()
        gone = NoReply(f"has left, and did not come back within {timeout:g} s", is_final=True)
        late = {site: NoReply.late(timeout) if site in self._online else gone for site in requests}
        return late | replies

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()

    def _gather(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        while absent := [site for site in self._sites if site not in self._call_the_roll()]:
            if time.monotonic() > deadline:
                raise InputError(
                    f"{listed(absent, MOST_NAMED)} did not join within {patience:g} s. Have them run flce "
                    "join."
                )
            time.sleep(0.1)

    def _call_the_roll(self) -> set[str]:
        """Return the sites that are online, and say who has come or gone."""
        nodes = self._link.online()
        online = {site for site, node in self._gate.nodes.copy().items() if node in nodes}
        for site in sorted(online ^ self._online):
            self._online ^= {site}
            absent = [name for name in self._sites if name not in self._online]
            rest = f"Waiting for {listed(absent, MOST_NAMED)}." if absent else "All sites are online."
            log.info(
                "%s %s is %s. %s", time.strftime("%X"), site, "online" if site in online else "offline", rest
            )
        return online
