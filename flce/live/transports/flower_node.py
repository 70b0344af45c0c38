"""A SuperNode that answers with the installed flce, and never fetches an app.

The program `flower-supernode` downloads each run's app bundle, and starts a process that imports it for every
message. This node runs in the site's own process, on that program's connection to the SuperLink. TLS, node
authentication, heartbeats and retries are Flower's. It calls neither `get_run` nor `get_fab`.
"""

import logging
import ssl
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from unittest.mock import patch

import httpx
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.app import Error, Message
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, HEARTBEAT_PATIENCE, ErrorCode
from flwr.supercore.address import parse_address
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import pull_and_inflate_object_from_tree, push_objects
from flwr.supercore.run import RunNotRunningException
from flwr.supernode import fleet_http_connection

from flce.core.errors import InputError
from flce.live.transports.flower_envelope import unwrap, wrap

POLL_SECONDS = 1
REJOIN_SECONDS = 3
RETRY_SECONDS = 10
"""Flower repeats a failed call for this long. After that, the node joins anew."""
LINGER_SECONDS = HEARTBEAT_PATIENCE * HEARTBEAT_DEFAULT_INTERVAL
"""A node that was killed counts as online for this long, and its key cannot join until then."""
Answerer = Callable[[bytes], bytes]
log = logging.getLogger("flce")


class Fleet(NamedTuple):
    """What Flower's connection yields."""

    node_id: int
    receive: Callable[..., Any]
    send: Callable[..., Any]
    get_run: Callable[..., Any]
    get_fab: Callable[..., Any]
    pull_object: Callable[..., Any]
    push_object: Callable[..., Any]
    confirm_received: Callable[..., Any]


class Node:
    def __init__(
        self, superlink: str, *, insecure: bool, root_certificates: Path | None, private_key: Path | None
    ) -> None:
        """Checks the address and the files. Nothing is sent before `serve`."""
        if "://" in superlink or not (address := parse_address(superlink)):
            raise InputError(f"Bad --superlink {superlink!r}. Write it as HOST:PORT.")
        host, port, is_v6 = address
        self._address = f"[{host}]:{port}" if is_v6 else f"{host}:{port}"
        self._insecure = insecure
        self._certificates = _read_certificates(root_certificates) if root_certificates else None
        self._key = _read_key(private_key) if private_key else None

    def serve(self, answer: Answerer) -> NoReturn:
        """Answer messages until the process is interrupted. A lost connection is made again."""
        try:
            while True:
                # Flower's connection logs an error that is raised in this block, and does not pass it on.
                with ExitStack() as connection:
                    fleet = self._join(connection)
                    _note(f"Joined {self._address} as node {fleet.node_id}. Ctrl-C leaves the federation.")
                    _answer_all(fleet, answer)
                _note("Lost the SuperLink. Joining again.")
                time.sleep(REJOIN_SECONDS)
        except KeyboardInterrupt as interrupt:
            # Flower interrupts its own process when the SuperLink does not know the node.
            if isinstance(interrupt.__context__, httpx.HTTPStatusError):
                raise self._not_admitted() from None
            raise

    def _join(self, connection: ExitStack) -> Fleet:
        keys = (self._key, self._key.public_key()) if self._key else None
        first_refusal = None
        while True:
            opening = fleet_http_connection.http_request_response(
                self._address, self._insecure, self._certificates, keys, max_wait_time=RETRY_SECONDS
            )
            try:
                # Flower would end the process at the first failure, though most of them pass.
                with patch.object(fleet_http_connection, "flwr_exit", _raise_again):
                    return Fleet(*connection.enter_context(opening))
            except httpx.TransportError as error:
                if "[SSL" in str(error) and "EOF" not in str(error):
                    raise InputError(
                        f"No secure connection to {self._address} could be made ({error}). Give the "
                        "operator's --root-certificates, and a host name that is in its certificate."
                    ) from None
                hint = " If it uses TLS, leave out --insecure." if self._insecure else ""
                log.warning("The SuperLink at %s cannot be reached. Still trying.%s", self._address, hint)
            except httpx.HTTPStatusError as error:
                if error.response.is_server_error:
                    log.warning("The SuperLink at %s reports a fault. Still trying.", self._address)
                elif self._key is None or error.response.status_code != httpx.codes.PRECONDITION_FAILED:
                    raise self._not_admitted() from None
                elif time.monotonic() > (first_refusal := first_refusal or time.monotonic()) + LINGER_SECONDS:
                    raise InputError(
                        f"The SuperLink at {self._address} refuses this key. If another site uses it, give "
                        "each its own --private-key. If not, have the operator register its public key."
                    ) from None
                else:
                    log.warning(
                        "The SuperLink refuses this key: it is not registered, it is in use, or its site was "
                        "killed less than a minute ago. Trying for a minute."
                    )
            except RunNotRunningException:  # Flower raises this for every reply of "forbidden".
                raise self._not_admitted() from None
            time.sleep(REJOIN_SECONDS)

    def _not_admitted(self) -> InputError:
        remedy = (
            "Have the operator register its public key with flwr supernode register"
            if self._key
            else "If it admits only registered sites, give this site's --private-key"
        )
        return InputError(f"The SuperLink at {self._address} does not admit this site. {remedy}.")


def _answer_all(fleet: Fleet, answer: Answerer) -> NoReturn:
    last_run = None
    while True:
        try:
            if (received := fleet.receive()) is None:
                time.sleep(POLL_SECONDS)
                continue
            header, tree = received
            if (run := header.metadata.run_id) != last_run:
                _note(f"Answering run {(last_run := run)}.")
            answer_message(fleet, run, tree, answer)
        except RunNotRunningException:
            _note("The run was stopped.")
            time.sleep(POLL_SECONDS)


def answer_message(fleet: Fleet, run: int, tree: Any, answer: Answerer) -> None:
    """Fetch the message whose parts `tree` lists, and send the reply."""
    message = pull_and_inflate_object_from_tree(
        tree, partial(fleet.pull_object, run), partial(fleet.confirm_received, run), return_type=Message
    )
    _set_id(message, tree.object_id)
    started = time.perf_counter()
    if (request := unwrap(message)) is None:
        log.warning("Run %d is not flce's, and was turned down.", run)
        refusal = Error(ErrorCode.LOAD_CLIENT_APP_EXCEPTION, "This site answers only flce, and runs no app.")
        reply = Message(refusal, reply_to=message)
    else:
        reply = Message(wrap(answer(request)), reply_to=message)
    _set_id(reply, reply.object_id)
    with no_object_id_recompute():
        wanted, session = fleet.send(reply, get_object_tree(reply), time.perf_counter() - started)
        push = partial(fleet.push_object, run, session)
        push_objects(get_all_nested_objects(reply), push, object_ids_to_push=wanted)


def _set_id(message: Message, message_id: str) -> None:
    """The id has no setter. Flower's own node sets it in this way."""
    message.metadata.__dict__["_message_id"] = message_id


def _raise_again(*_: object) -> NoReturn:
    raise


def _note(text: str) -> None:
    log.info("%s %s", time.strftime("%Y-%m-%d %H:%M:%S"), text)


def _read_certificates(path: Path) -> bytes:
    content = path.read_bytes()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=content.decode("ascii"))
    except (ssl.SSLError, ValueError):
        raise InputError(f"{path} holds no PEM certificate. Ask the operator for ca.crt.") from None
    return content


def _read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = load_ssh_private_key(path.read_bytes(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(
            f"{path} is not an ECDSA private key without a passphrase. "
            'Make one with: ssh-keygen -t ecdsa -b 384 -N "" -f site.key'
        )
    return key
