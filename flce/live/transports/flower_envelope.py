"""flce's bytes as the content of a Flower message."""

from flwr.app import Array, ArrayRecord, Message, RecordDict

MESSAGE_TYPE = "query.flce"
KEY = "flce"


def wrap(payload: bytes) -> RecordDict:
    """The bytes go as an array, because Flower sends arrays in chunks."""
    array = Array(dtype="uint8", shape=(len(payload),), stype="bytes", data=payload)
    return RecordDict({KEY: ArrayRecord({KEY: array})})


def unwrap(message: Message) -> bytes | None:
    """Return the bytes, or nothing if the message is another app's."""
    try:
        return message.content.array_records[KEY][KEY].data if message.has_content() else None
    except KeyError:
        return None
