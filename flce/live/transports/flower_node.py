"""A site's end of the connection: a SuperNode that answers with the installed flce, and fetches no app.

The program `flower-supernode` downloads and runs whatever app the SuperLink hands it. This node uses only
Flower's client for the Fleet API. Whatever goes wrong on the way, it joins again and is asked again.
"""

import logging
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL, TIMESTAMP_HEADER
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2 as calls
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node as NodeId
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.inflatable import inflatable_protobuf_utils as objects
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import (
    ObjectPullError,
    ObjectPushError,
    pull_and_inflate_object_from_tree,
    push_objects,
)
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext
from flwr.supernode.fleet_http_client import FleetHttpClient

from flce.core.errors import InputError
from flce.core.text import printable
from flce.live.membership.invitation import ENROL, Enrolment, Invitation
from flce.live.membership.keys import trusting
from flce.live.transports.flower_envelope import reply_to, unwrap

LONGEST_PAUSE, REJOIN_SECONDS, HEARTBEAT_SECONDS = 1.0, 3.0, HEARTBEAT_MIN_INTERVAL / 2
TIMEOUT = httpx.Timeout(300, connect=20)
"""A busy server or a thin line can make a request slow. Flower's own node gives up after 30 s."""
log = logging.getLogger("flce")


class Node:
    def __init__(self, invitation: Invitation, key: ec.EllipticCurvePrivateKey) -> None:
        self._invitation, self._key, self._public_key = invitation, key, public_key_to_bytes(key.public_key())
        self._url, self._tls = f"https://{invitation.address}", trusting(invitation.certificates)
        self._clock_offset = timedelta()

    def serve(self, answer: Callable[[bytes], bytes], is_over: Callable[[], bool]) -> None:
        """Answer the server's messages until `is_over`."""
        said = ""
        while not is_over():
            try:
                with self._joined() as (client, node):
                    said = _note(f"Joined {self._invitation.address} as {self._invitation.site!r}.")
                    _answer_all(client, node, answer, is_over)
            except (httpx.HTTPError, ObjectPullError, ObjectPushError) as error:
                if not is_over():
                    cause = f"{self._cause(error)} Trying again until Ctrl-C."
                    said = cause if cause == said else _note(cause)
                    time.sleep(REJOIN_SECONDS)

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        """Sign a request with the server's time. Flower refuses a site whose clock is 5 s fast."""
        stamp = (datetime.now(UTC) + self._clock_offset).isoformat()
        context.request.headers.update({
            FLEET_HTTP_PUBLIC_KEY_HEADER: b64encode(self._public_key).decode(),
            TIMESTAMP_HEADER: stamp,
            FLEET_HTTP_SIGNATURE_HEADER: b64encode(sign_message(self._key, stamp.encode())).decode(),
        })  # fmt: skip
        return call_next(context)

    @contextmanager
    def _joined(self) -> Iterator[tuple[FleetHttpClient, NodeId]]:
        node, stop = self._enrol(), threading.Event()
        leave = calls.DeactivateNodeRequest(node_id=node.node_id)
        beat = SendNodeHeartbeatRequest(node=node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL)

        def keep_beating() -> None:
            while not stop.wait(HEARTBEAT_SECONDS):
                with suppress(httpx.HTTPError):  # Flower's own heartbeat ends at the first fault.
                    client.SendNodeHeartbeat(beat)

        with FleetHttpClient(self._url, interceptors=[self], verify=self._tls, timeout=TIMEOUT) as client:  # type: ignore[arg-type]
            with suppress(httpx.HTTPStatusError):  # A site that was killed still counts as online.
                client.DeactivateNode(leave)
            client.ActivateNode(
                calls.ActivateNodeRequest(
                    public_key=self._public_key, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
                )
            )
            (heart := threading.Thread(target=keep_beating, daemon=True)).start()
            try:
                yield client, node
            finally:
                stop.set()
                heart.join()

    def _enrol(self) -> NodeId:
        invitation = self._invitation
        asked = Enrolment(site=invitation.site, token=invitation.token, public_key=self._public_key.decode())
        reply = httpx.post(self._url + ENROL, json=asked.model_dump(), verify=self._tls, timeout=TIMEOUT)
        if reply.status_code == httpx.codes.FORBIDDEN:
            raise InputError(f"{invitation.address} does not admit this site. {printable(reply.text[:500])}")
        server_time = parsedate_to_datetime(reply.raise_for_status().headers["date"])
        self._clock_offset = server_time - datetime.now(UTC)
        return NodeId(node_id=reply.json()["node"])

    def _cause(self, error: Exception) -> str:
        """Say what went wrong. Raise if trying again cannot help."""
        address = self._invitation.address
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise InputError(
                f"The certificate of {address} is not the invitation's ({error}). Check this machine's date, "
                "ask the operator for a new invitation, or have your network pass this address on unopened."
            ) from None
        if isinstance(error, httpx.HTTPStatusError):
            return f"{address} answered with status {error.response.status_code}."
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return f"{address} cannot be reached ({error}): flce serve is not running yet, or has stopped."
        if isinstance(error, httpx.TimeoutException):
            return f"A request to {address} took over {TIMEOUT.read:g} s."
        if isinstance(error, ObjectPullError | ObjectPushError):
            return "The server gave up on a message before all of it had passed. The line may be too slow."
        return f"The connection to {address} broke."


def _answer_all(
    client: FleetHttpClient, node: NodeId, answer: Callable[[bytes], bytes], is_over: Callable[[], bool]
) -> None:
    pause = 0.0
    while not is_over():
        time.sleep(pause := min(LONGEST_PAUSE, 0.05 + 1.5 * pause))  # In a run, the next message comes soon.
        pulled = client.PullMessages(calls.PullMessagesRequest(node=node))
        for header, tree in zip(pulled.messages_list, pulled.message_object_trees, strict=True):
            request, pause = message_from_proto(header).metadata, 0.0
            pull = objects.make_pull_object_fn_protobuf(client.PullObject, node, request.run_id)
            message = pull_and_inflate_object_from_tree(tree, pull, lambda _: None, return_type=Message)
            _send(client, node, reply_to(request, answer(unwrap(message))))


def _send(client: FleetHttpClient, node: NodeId, reply: Message) -> None:
    with no_object_id_recompute():
        header, tree = message_to_proto(remove_content_from_message(reply)), get_object_tree(reply)
        wanted = client.PushMessages(
            calls.PushMessagesRequest(node=node, messages_list=[header], message_object_trees=[tree])
        )
        run = reply.metadata.run_id
        push = objects.make_push_object_fn_protobuf(client.PushObject, node, run, wanted.session_id)
        push_objects(get_all_nested_objects(reply), push, object_ids_to_push=set(wanted.objects_to_push))


def _note(text: str) -> str:
    log.info("%s %s", time.strftime("%X"), text)
    return text
