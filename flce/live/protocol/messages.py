"""What the server and a client say to each other: JSON and plain arrays, in the safetensors format.

Every request holds all that is needed to answer it, so a client that was restarted simply goes on.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from importlib import metadata
from typing import Annotated, Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from flce.core.breakdown import N_BLOCKS
from flce.core.digests import digest
from flce.core.text import printable
from flce.data.columns.slices import RANGES
from flce.data.encoding import Encoding
from flce.data.federation import Deal
from flce.data.limits import MAX_FOLDS
from flce.data.sites.description import Description
from flce.data.split.portions import Portion
from flce.scoring.sites.divisions import BlockPlan
from flce.training.settings import Training

PROTOCOL = 5
MOST_MESSAGE_BYTES = 2**30
MOST_HEADER_BYTES = 2**24
MOST_SLICES = 200
MOST_ID_COLUMNS = 20
MOST_DEALS = 64
Arrays = Mapping[str, np.ndarray]
Action = Literal["train", "report", "order-test", "order-training"]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, frozen=True, protected_namespaces=())


class StackTask(_Part):
    """What to do with one stack of models. The stack is the array named after the task's position."""

    action: Action
    training: str
    """The training settings that concern a client, as JSON."""
    layout: Digest
    """A digest of the model's tensors' shapes and frozen weights, or of its library's version.

    The client's copy must share it.
    """
    metric: str | None = None
    """A built-in metric that is scored only on request: its name and its options, as JSON."""
    deal: Deal | None = None
    """Without one, the folds are those that the client described."""
    fold: NonNegativeInt = 0
    portion: Portion = None
    is_joint: bool = False
    """Whether this trains the model that the operator keeps, on the rows that are held out too."""
    round: NonNegativeInt = 0
    sums: bool = False
    """Whether scores come with the counts that pooling them by rows needs."""
    in_detail: bool = False
    """Whether a report covers each set of the test rows, or only all of them together."""

    @property
    def settings(self) -> Training:
        return _training(self.training)


@lru_cache(maxsize=256)
def _training(text: str) -> Training:
    return Training.parse(json.loads(text))


class Request(_Part):
    kind: Literal["describe", "prepare", "deal", "work", "finish"]
    table: dict[str, Any] = {}
    """How to read the table: the fields of `TableSettings`."""
    seed: NonNegativeInt = 0
    hold_out: bool = False
    is_tested: bool = True
    """A newcomer to an earlier period's test set trains on the rows that it described as held out, too."""
    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | None = None
    encodings: list[Encoding] = []
    """One for each fold."""
    edges: Annotated[list[float], Field(max_length=RANGES)] = []
    """Those of the ranges, if the column that is explained by holds numbers."""
    blocks: list[BlockPlan] = []
    """One for each fold."""
    deals: Annotated[list[Deal], Field(max_length=MOST_DEALS)] = []
    tasks: list[StackTask] = []
    statement: str = ""
    """At the finish, the client's own statement as a page."""
    fingerprint: Digest | Literal[""] = ""


class TestSets(_Part):
    """How a client has divided its test rows, and the `TargetSummary` of those sets."""

    n_blocks: Annotated[int, Field(ge=1, le=N_BLOCKS)]
    slices: Annotated[list[Annotated[str, Field(max_length=200)]], Field(max_length=MOST_SLICES)]
    targets: list[list[float]]
    digest: Digest
    dealt_from: Digest | Literal[""] = ""


class Holdings(_Part):
    """What a client says once it has encoded its rows. Each fold has its own."""

    n_rows: Annotated[int, Field(ge=1, le=10**12)]
    n_distinct_rows: Annotated[int, Field(ge=1, le=10**12)]
    rows_digest: Digest
    """It also covers the client's own clipping and noise."""
    test_digest: Digest | None
    n_test_rows: Annotated[int, Field(ge=0, le=10**8)]
    test_sums: list[float]
    """The `sums` of its test rows' `TargetSummary`."""
    test_sets: TestSets | None = None
    label_shares: list[NonNegativeFloat] | None
    mean_row: list[float] | None
    is_noisy: bool
    models: dict[str, Digest]
    """The digest of the code of each model of users' own that it allows."""


def holdings_digest(folds: Sequence[Holdings]) -> str:
    return digest([holdings.model_dump(mode="json") for holdings in folds])


class Limits(_Part):
    max_models: PositiveInt | None = None
    passes_left: NonNegativeInt | None = None
    min_part_rows: PositiveInt = 1
    caps_work: bool = False
    """Whether the site has set a limit of its own, and not only that of the plan."""


class Reply(_Part):
    error: str | None = None
    warnings: list[str] = []
    limits: Limits = Limits()
    seconds: NonNegativeFloat = 0.0
    description: Description | None = None
    parted_ids: Annotated[dict[str, PositiveInt], Field(max_length=MOST_ID_COLUMNS)] = {}
    """By column of IDs, how many of its test rows share their value with one of its training rows."""
    holdings: Holdings | None = None
    other_descriptions: list[Description] = []
    other_holdings: list[Holdings] = []
    """Those of the further folds."""
    dealt: list[list[Holdings]] = []
    """Those of each fold of each deal that was asked for."""
    holdings_digest: Digest | None = None
    """With the results of work: what they were computed from, which must not change during a valuation."""


class OtherVersion(ValueError):
    """The message comes from another version of flce, whose results could differ."""


@cache
def own_version() -> str:
    return f"{metadata.version('flce')} (protocol {PROTOCOL})"


def pack(header: Request | Reply, arrays: Arrays | None = None) -> bytes:
    text = json.dumps({"flce": own_version(), **header.model_dump(mode="json")}).encode()
    contiguous = {name: np.ascontiguousarray(array) for name, array in (arrays or {}).items()}
    return safetensors.numpy.save({"json": np.frombuffer(text, np.uint8), **contiguous})


def unpack(message: bytes) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return a message's header, which is still to be validated, and its arrays. Raises `ValueError`."""
    try:
        arrays = safetensors.numpy.load(message)
        text = arrays.pop("json")
        if text.nbytes > MOST_HEADER_BYTES:
            raise ValueError(f"its header has more than {MOST_HEADER_BYTES:,} bytes")
        header = json.loads(text.tobytes())
        version = header["flce"]
    except (safetensors.SafetensorError, LookupError, TypeError, RecursionError):
        raise ValueError("it is not a message of flce") from None
    if version != own_version():
        raise OtherVersion(printable(str(version)[:80]))
    return header, arrays
