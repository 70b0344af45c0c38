"""flce's bytes as a Flower message."""

import secrets
import time

from flwr.app import Array, ArrayRecord, Message, Metadata, RecordDict
from flwr.app.message.message import make_message
from flwr.common.constant import SUPERLINK_NODE_ID

MESSAGE_TYPE = "query.flce"
KEY = "flce"


def request_to(node: int, run: int, payload: bytes, seconds: float) -> Message:
    """The random group makes the message's id one that no other site can guess."""
    group = secrets.token_hex(16)
    return _message(
        payload, Metadata(run, "", SUPERLINK_NODE_ID, node, "", group, time.time(), seconds, MESSAGE_TYPE)
    )


def reply_to(request: Metadata, payload: bytes) -> Message:
    """It bears the request's own times, so that a site's clock plays no part."""
    route = request.run_id, "", request.dst_node_id, request.src_node_id, request.message_id
    return _message(
        payload, Metadata(*route, request.group_id, request.created_at, request.ttl, MESSAGE_TYPE)
    )


def _message(payload: bytes, metadata: Metadata) -> Message:
    """The bytes go as an array, because Flower sends arrays in chunks."""
    array = Array(dtype="uint8", shape=(len(payload),), stype="bytes", data=payload)
    message = make_message(metadata, RecordDict({KEY: ArrayRecord({KEY: array})}))
    vars(message.metadata)["_message_id"] = message.object_id  # The id has no setter.
    return message


def unwrap(message: Message) -> bytes:
    """Return the bytes. A message that is not flce's has none."""
    try:
        return message.content.array_records[KEY][KEY].data if message.has_content() else b""
    except KeyError:
        return b""
