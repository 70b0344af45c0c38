"""The transport of `--live local`: a process on this machine for each client."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

from flce.core.errors import InputError
from flce.live.protocol.messages import MOST_MESSAGE_BYTES
from flce.live.protocol.transport import NoReply, Transport
from flce.live.site.site import Site

MOST_PROCESSES = 128


class LocalProcesses(Transport):
    """A process that has ended or hangs is started again for its next request."""

    floats_per_scoring = 2**20  # An exchange is quick here, and smaller messages reuse their memory.

    def __init__(self, sites: Mapping[str, Callable[[], Site]]) -> None:
        """Each function makes a client's `Site`, in that client's process."""
        if len(sites) > MOST_PROCESSES:
            raise InputError(
                f"--live local starts a process for each client, and at most {MOST_PROCESSES}. "
                f"Leave it out to value these {len(sites):,} clients' files together."
            )
        self._sites = sites
        self._running: dict[str, tuple[Any, socket.socket]] = {}
        self._threads = ThreadPoolExecutor(len(sites), thread_name_prefix="flce client")

    def names(self) -> list[str]:
        return list(self._sites)

    def exchange(
        self, requests: Mapping[str, bytes], timeout: float, most_bytes: int
    ) -> dict[str, bytes | NoReply]:
        for name in requests.keys() - self._running.keys():
            self._running[name] = _start(self._sites[name])
        calls = {
            name: self._threads.submit(_call, self._running[name][1], request, most_bytes)
            for name, request in requests.items()
        }
        done, _ = wait(calls.values(), timeout)
        late = NoReply.late(timeout)
        replies = {name: call.result() if call in done else late for name, call in calls.items()}
        for name, reply in replies.items():
            if isinstance(reply, NoReply):
                self._stop(name)
        return replies

    def close(self) -> None:
        for name in list(self._running):
            self._stop(name)
        self._threads.shutdown()

    def _stop(self, name: str) -> None:
        process, pipe = self._running.pop(name)
        process.kill()  # This also ends the call that waits for it.
        process.join()
        pipe.close()


def _start(make_site: Callable[[], Site]) -> tuple[Any, socket.socket]:
    # A fork server imports torch once for all clients, which saves each of them seconds and 400 MB.
    can_fork = "forkserver" in multiprocessing.get_all_start_methods()
    context: Any = multiprocessing.get_context("forkserver" if can_fork else "spawn")
    context.set_forkserver_preload([__name__, "flce.engines.compiled.engine"])
    ours, theirs = socket.socketpair()  # Large messages pass through this several times faster than a Pipe.
    process = context.Process(target=_serve, args=(theirs, make_site), daemon=True)
    with _without_main_script(), theirs:
        process.start()
    return process, ours


@contextmanager
def _without_main_script() -> Iterator[None]:
    """Keep multiprocessing from running the user's script again in every client's process."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _call(pipe: socket.socket, request: bytes, most_bytes: int) -> bytes | NoReply:
    try:
        _send(pipe, request)
        reply = _receive(pipe, most_bytes)
    except (EOFError, OSError):
        return NoReply("ended without a reply, perhaps for lack of memory")
    return reply or NoReply.too_long(most_bytes)


def _send(pipe: socket.socket, message: bytes) -> None:
    pipe.sendall(len(message).to_bytes(8))
    pipe.sendall(message)


def _receive(pipe: socket.socket, most_bytes: int) -> bytes | None:
    """Return the next message, or None if it is too long to read."""
    with pipe.makefile("rb") as stream:  # The other side sends nothing more until it has had an answer.
        length = int.from_bytes(stream.read(8))
        if length > most_bytes:
            return None
        if not length or len(message := stream.read(length)) < length:
            raise EOFError
    return message


def _serve(pipe: socket.socket, make_site: Callable[[], Site]) -> None:
    """Answer requests until the server goes away."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which then stops its clients.
    os.dup2(2, 1)  # What a model prints must not mix with the server's JSON.
    logging.getLogger("flce").addHandler(logging.NullHandler())  # Warnings travel in the replies.
    site = make_site()
    with suppress(EOFError, ConnectionError):
        while True:
            _send(pipe, site.answer(_receive(pipe, MOST_MESSAGE_BYTES) or b""))
