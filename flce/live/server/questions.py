"""Putting many questions to the clients into one message each, and taking the replies apart again."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from flce.core.errors import InputError
from flce.live.protocol.messages import (
    MOST_HEADER_BYTES,
    MOST_MESSAGE_BYTES,
    Arrays,
    Request,
    StackTask,
    pack,
)
from flce.live.server.connection import Connection, malformed
from flce.models.stepwise.model import Shapes

Results = dict[str, dict[str, np.ndarray]]
"""By client, the arrays of its reply by name, each with a row for every model that it was asked about."""


@dataclass(frozen=True, eq=False)
class Question:
    task: StackTask
    models: np.ndarray
    """(models, numbers that travel)."""
    rows: Mapping[str, np.ndarray]
    """By client, the positions of the models that it gets."""
    expected: Mapping[str, Shapes]
    """By client."""


def bytes_of(shapes: Shapes) -> int:
    """Return the size of what a reply holds for one model."""
    return sum(np.dtype(kind).itemsize * math.prod(shape) for kind, shape in shapes.values())


def ask_all(
    connection: Connection, requests: Mapping[str, Request], groups: list[list[Question]]
) -> list[list[Results]]:
    """Put groups of questions to the clients in one exchange, and return the results in the same groups."""
    results = iter(_ask(connection, requests, [question for group in groups for question in group]))
    return [[next(results) for _ in group] for group in groups]


def _ask(connection: Connection, requests: Mapping[str, Request], questions: list[Question]) -> list[Results]:
    """Send each client one stack for each distinct task, added to its standing request.

    A stack holds each distinct model once, sorted by its bytes. So its order says nothing about which
    coalition a model belongs to, and the same work always makes the same message.
    """
    by_task: dict[StackTask, list[int]] = defaultdict(list)
    for number, question in enumerate(questions):
        by_task[question.task].append(number)
    stacks = [_Stack(by_task[task], questions) for task in sorted(by_task, key=StackTask.model_dump_json)]
    by_client = {name: [stack for stack in stacks if name in stack.sent] for name in connection.digests}
    work = {name: own for name, own in by_client.items() if own}
    messages, most_bytes = {}, 0
    packed: dict[object, bytes] = {}  # Clients that score get the same message, which is made once.
    for name, own in work.items():
        request = requests[name]
        content = (
            str(request.table),
            request.is_tested,
            *((id(stack), stack.sent[name].tobytes()) for stack in own),
        )
        if content not in packed:
            arrays = {str(place): stack.models[stack.sent[name]] for place, stack in enumerate(own)}
            work_request = request.model_copy(update={"kind": "work", "tasks": [s.task for s in own]})
            packed[content] = pack(work_request, arrays)
        messages[name] = packed[content]
        most_bytes = max(most_bytes, sum(stack.reply_bytes(name) for stack in own))
        if max(most_bytes, len(messages[name])) > MOST_MESSAGE_BYTES:
            raise InputError(
                f"A message to or from client {name!r} would have more than {MOST_MESSAGE_BYTES:,} bytes. "
                "Lower --repeats, or use a smaller model."
            )
    results: list[Results] = [{} for _ in questions]
    for name, (_, arrays) in connection.ask(messages, most_bytes + MOST_HEADER_BYTES).items():
        for place, stack in enumerate(work[name]):
            try:
                received = stack.read_reply(name, arrays, place)
            except InputError:
                connection.reject(name)
                raise
            for number, positions in stack.positions.items():
                if (rows := questions[number].rows.get(name)) is not None and len(rows):
                    found = np.searchsorted(stack.sent[name], positions[rows])
                    results[number][name] = {part: array[found] for part, array in received.items()}
            connection.costs[name]["models_trained"] += len(stack.sent[name]) * (stack.task.action == "train")
    return results


class _Stack:
    """The distinct models of all questions that have one task."""

    def __init__(self, numbers: list[int], questions: list[Question]) -> None:
        self.task = questions[numbers[0]].task
        self.expected = {name: shapes for n in numbers for name, shapes in questions[n].expected.items()}
        # Models that are text differ in length, and end in zeros.
        kind, width = questions[numbers[0]].models.dtype, max(questions[n].models[0].nbytes for n in numbers)
        keys = {n: [model.tobytes().ljust(width, b"\0") for model in questions[n].models] for n in numbers}
        order = {key: place for place, key in enumerate(sorted({k for each in keys.values() for k in each}))}
        self.models = np.frombuffer(b"".join(order), kind).reshape(len(order), -1)
        self.positions = {number: np.array([order[key] for key in keys[number]]) for number in numbers}
        """By question, where each of its models stands."""
        wanted: dict[str, list[int]] = defaultdict(list)
        for number in numbers:
            for name, rows in questions[number].rows.items():
                wanted[name] += self.positions[number][rows].tolist()
        self.sent = {name: np.unique(places) for name, places in wanted.items() if places}
        """By client, the models that it gets."""

    def reply_bytes(self, name: str) -> int:
        return len(self.sent[name]) * bytes_of(self.expected[name])

    def read_reply(self, name: str, arrays: Arrays, place: int) -> dict[str, np.ndarray]:
        """Return a client's checked arrays for this stack, which stood at `place` in its request."""
        received = {}
        for part, (kind, per_model) in self.expected[name].items():
            array, shape = arrays.get(f"{place}.{part}"), (len(self.sent[name]), *per_model)
            if kind == "int32" and array is not None and array.dtype in (np.uint8, np.uint16):
                array = array.astype(np.int32)  # Small counts travel in fewer bytes.
            if array is None or (array.dtype, array.shape) != (kind, shape):
                found = "missing" if array is None else f"{array.dtype} {array.shape}"
                raise malformed(name, f"its {part} are {found}, where {kind} {shape} belongs")
            received[part] = array
        return received
