"""The first two exchanges: clients describe their tables, and then encode them alike."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from flce.core.errors import InputError
from flce.data.descriptions import Description, Encoding
from flce.data.federation import Weighting
from flce.data.groups import warn_of_shared_groups, warn_of_shared_ids
from flce.data.merging import merge_descriptions
from flce.data.periods import reuse_for_sites
from flce.data.settings import TableSettings
from flce.data.site_slices import slice_edges
from flce.federated.divisions import Division, plan_blocks
from flce.federated.tallies import CONSTANTS
from flce.live.connection import Connection, malformed, printable
from flce.live.messages import Holdings, Reply, Request, TestSets, pack
from flce.live.schemas import n_label_groups, schema_of

T = TypeVar("T")
log = logging.getLogger("flce")


class Agreement(NamedTuple):
    request: Request
    """What all work builds on."""
    descriptions: dict[str, Description]
    """By client, in the first fold."""
    holdings: list[dict[str, Holdings]]
    """By fold and client."""


def agree(
    connection: Connection, request: Request, table: TableSettings, weighting: Weighting, earlier: Path | None
) -> Agreement:
    """`earlier` is the folder of a result whose encoding is to be used again."""
    replies, n_folds = connection.meet(request), request.folds or 1
    described = _by_fold(
        {name: [r.description, *r.other_descriptions] for name, r in replies.items()}, n_folds
    )
    if request.folds and not all(any(each.n_test_rows for each in fold.values()) for fold in described):
        raise InputError(f"The clients can hold out too few rows for {n_folds} folds. Use fewer --folds.")
    with _each_warning_once():
        encodings = [
            reuse_for_sites(earlier, fold, table) if earlier else merge_descriptions(fold, table)
            for fold in described
        ]
    first, explained = described[0].values(), request.hold_out and table.explain_by
    _warn_of_parted_ids(replies.values(), sum(each.n_test_rows for each in first), table.group)
    details = {
        "kind": "prepare",
        "encodings": encodings,
        "edges": slice_edges(explained, first, encodings[0]) if explained else [],
        "blocks": [
            plan_blocks([each.n_test_rows for each in fold.values()], weighting) for fold in described
        ],
    }
    request = request.model_copy(update=details)
    answers = connection.ask(dict.fromkeys(replies, pack(request)))
    held = _by_fold({name: [r.holdings, *r.other_holdings] for name, (r, _) in answers.items()}, n_folds)
    checked = [
        {name: _checked(name, holdings, encoding) for name, holdings in fold.items()}
        for fold, encoding in zip(held, encodings, strict=True)
    ]
    return Agreement(request, described[0], checked)


def division_of(sets: TestSets) -> Division:
    return Division(sets.n_blocks, tuple(map(printable, sets.slices)), np.array(sets.targets), sets.digest)


def _warn_of_parted_ids(replies: Iterable[Reply], n_test_rows: int, group: str | None) -> None:
    """Each site counts among its own rows, so a patient who is known at two sites goes unnoticed."""
    counts = Counter[str]()
    for reply in replies:
        counts.update({printable(name): count for name, count in reply.parted_ids.items()})
    if group is None:
        warn_of_shared_ids(counts, n_test_rows)
    else:
        warn_of_shared_groups(group, counts.total(), n_test_rows)


def _by_fold(by_client: Mapping[str, Sequence[T | None]], n_folds: int) -> list[dict[str, T]]:
    present = {name: [part for part in parts if part is not None] for name, parts in by_client.items()}
    for name in (name for name, parts in present.items() if len(parts) != n_folds):
        raise malformed(name, "it lacks what was asked for")
    return [{name: parts[fold] for name, parts in present.items()} for fold in range(n_folds)]


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Every fold would warn of the same columns."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_seen = record.getMessage() in seen
        seen.add(record.getMessage())
        return not was_seen

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def _checked(name: str, held: Holdings, encoding: Encoding) -> Holdings:
    schema = schema_of(encoding)
    n_sums = (len(schema.classes) or 2 + len(CONSTANTS)) * bool(held.test_digest)
    lengths = [(held.test_sums, n_sums), (held.label_shares, n_label_groups(schema))]
    if any(v is not None and len(v) != n for v, n in (*lengths, (held.mean_row, encoding.width))):
        raise malformed(name, "its summary does not fit the encoding")
    counts_fit = not schema.classes or (
        sum(held.test_sums) == held.n_test_rows and min(held.test_sums, default=0) >= 0
    )
    if sets := held.test_sets:
        is_table = len({len(row) for row in sets.targets}) == 1
        counts_fit = counts_fit and is_table and division_of(sets).adds_up(schema, held.n_test_rows)
    if len({bool(held.test_digest), bool(held.n_test_rows), bool(sets)}) > 1 or not counts_fit:
        raise malformed(name, "the counts of its test rows do not add up")
    return held
