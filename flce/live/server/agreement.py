"""The first two exchanges: clients describe their tables, and then encode them alike."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from flce.core.breakdown import Breakdown
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.progress import each_message_once
from flce.core.text import printable
from flce.data.columns.groups import check_shared_ids, warn_of_shared_groups
from flce.data.encode.saved import encodings_by_fold, warn_of_untested
from flce.data.encoding import Encoding, SavedEncoding
from flce.data.federation import Deal, Weighting
from flce.data.profiles import n_label_groups
from flce.data.read.mending import check_recodes
from flce.data.schema import Schema
from flce.data.settings import TableSettings
from flce.data.sites.checks import check_sites_fit, compare_sites
from flce.data.sites.description import Description
from flce.data.sites.merge import merge_descriptions
from flce.data.sites.slices import slice_edges
from flce.live.protocol.messages import Holdings, Reply, Request, pack
from flce.live.server.connection import Connection, malformed
from flce.scoring.sites.divisions import SiteTestRows, class_sets, plan_blocks
from flce.scoring.sums.targets import TargetSummary

T = TypeVar("T")
log = logging.getLogger("flce")


class Agreement(NamedTuple):
    requests: dict[str, Request]
    """By client, what all work builds on. They differ only in its recodings, and in whether it is tested."""
    descriptions: dict[str, Description]
    """By client, in the first fold."""
    encodings: list[Encoding]
    holdings: list[dict[str, Holdings]]
    """By fold and client."""

    @property
    def test_digest(self) -> str | None:
        """A fingerprint of the test rows that the clients hold in the first fold."""
        held = sorted(each.test_digest for each in self.holdings[0].values() if each.test_digest)
        return digest(held) if held else None


def agree(
    connection: Connection,
    request: Request,
    table: TableSettings,
    weighting: Weighting,
    earlier: SavedEncoding | None,
) -> Agreement:
    """Take two exchanges, or three if the test set of the `earlier` period turns out to have changed."""
    asked = {name: pack(_for_site(request, table, name)) for name in connection.transport.names()}
    replies, n_folds = {name: reply for name, (reply, _) in connection.ask(asked).items()}, request.folds or 1
    told = {name: [reply.description, *reply.other_descriptions] for name, reply in replies.items()}
    described = _by_fold(told, n_folds)
    if request.folds:
        _check_every_fold_tests(described)
    first = described[0]
    if earlier:
        check_sites_fit(earlier, first, table)
        encodings = encodings_by_fold(earlier, n_folds)
    else:
        with each_message_once():
            encodings = [merge_descriptions(fold, table) for fold in described]
    check_recodes(table, replies, [column.name for column in encodings[0].columns])
    compare_sites(first, encodings[0], table)
    _check_parted_ids(replies.values(), first.values(), table)
    explained = table.explain_by if request.hold_out else None
    edges = slice_edges(explained, first.values(), encodings[0]) if explained else []

    # A newcomer that held nothing out could train on groups that others test, and cannot be told which.
    has_newcomers = earlier and set() < set(earlier.tested_clients) < set(replies)
    old = earlier.tested_clients if earlier and has_newcomers and request.hold_out and not table.group else ()
    # A site is asked for only one division into blocks, since the sums of two could be subtracted.
    blocks = [
        plan_blocks([fold[name].n_test_rows for name in old or replies], weighting) for fold in described
    ]

    def prepare(tested: Collection[str]) -> Agreement:
        details = {"kind": "prepare", "encodings": encodings, "edges": edges, "blocks": blocks}
        requests = {
            name: _for_site(request, table, name, **details, is_tested=name in tested) for name in replies
        }
        answers = connection.ask({name: pack(own) for name, own in requests.items()})
        held = _by_fold({name: [r.holdings, *r.other_holdings] for name, (r, _) in answers.items()}, n_folds)
        checked = [
            {name: _checked(name, holdings, encoding) for name, holdings in fold.items()}
            for fold, encoding in zip(held, encodings, strict=True)
        ]
        return Agreement(requests, first, encodings, checked)

    if earlier and old and (agreement := prepare(old)).test_digest == earlier.test_digest:
        warn_of_untested(name for name in replies if name not in old)
        return agreement
    return prepare(replies)


def _for_site(request: Request, table: TableSettings, name: str, **changes: Any) -> Request:
    return request.model_copy(update={"table": table.sent_to(name), **changes})


def ask_for_deals(
    connection: Connection, requests: Mapping[str, Request], deals: list[Deal]
) -> dict[Deal, list[dict[str, Holdings]]]:
    """Return what the clients hold in each deal, by fold and client."""
    asked = {name: own.model_copy(update={"kind": "deal", "deals": deals}) for name, own in requests.items()}
    answers = connection.ask({name: pack(own) for name, own in asked.items()})
    by_deal = _by_fold({name: reply.dealt for name, (reply, _) in answers.items()}, len(deals))
    dealt = {
        deal: [
            {name: _checked(name, held, requests[name].encodings[0]) for name, held in fold.items()}
            for fold in _by_fold(told, deal.folds)
        ]
        for deal, told in zip(deals, by_deal, strict=True)
    }
    for folds in dealt.values():
        _check_every_fold_tests(folds)
    return dealt


def _check_every_fold_tests(folds: Sequence[Mapping[str, Description | Holdings]]) -> None:
    if not all(any(site.n_test_rows for site in fold.values()) for fold in folds):
        raise InputError(f"The clients can hold out too few rows for {len(folds)} folds. Use fewer --folds.")


def site_test_rows(held: Holdings, schema: Schema) -> SiteTestRows:
    """Return what a client that holds test rows has said of them."""
    sets = held.test_sets
    assert held.test_digest and sets
    slices, is_regression = tuple(map(printable, sets.slices)), not schema.classes
    return SiteTestRows(
        held.test_digest,
        Breakdown((), sets.n_blocks, class_sets(schema), slices, 1, sets.digest, sets.dealt_from),
        TargetSummary(np.array([held.test_sums], float if is_regression else int), is_regression),
        TargetSummary(np.array(sets.targets), is_regression),
    )


def _check_parted_ids(
    replies: Collection[Reply], sites: Collection[Description], table: TableSettings
) -> None:
    """Each site counts among its own rows, so a patient who is known at two sites goes unnoticed."""
    counts, n_test_rows = Counter[str](), sum(site.n_test_rows for site in sites)
    for reply in replies:
        counts.update({printable(name): count for name, count in reply.parted_ids.items()})
    if table.group is None:
        check_shared_ids(counts, n_test_rows, table, is_random=not any(site.has_test_file for site in sites))
    else:
        warn_of_shared_groups(table.group, counts.total(), n_test_rows)


def _by_fold(by_client: Mapping[str, Sequence[T | None]], n_folds: int) -> list[dict[str, T]]:
    present = {name: [part for part in parts if part is not None] for name, parts in by_client.items()}
    for name in (name for name, parts in present.items() if len(parts) != n_folds):
        raise malformed(name, "it lacks what was asked for")
    return [{name: parts[fold] for name, parts in present.items()} for fold in range(n_folds)]


def _checked(name: str, held: Holdings, encoding: Encoding) -> Holdings:
    schema = encoding.model_schema
    lengths = [(held.label_shares, n_label_groups(schema)), (held.mean_row, encoding.width)]
    if any(values is not None and len(values) != n for values, n in lengths):
        raise malformed(name, "its summary does not fit the encoding")
    counts_fit = len({*map(bool, (held.test_digest, held.n_test_rows, held.test_sums, held.test_sets))}) == 1
    if counts_fit and (sets := held.test_sets):
        is_table = len({len(row) for row in sets.targets}) == 1
        counts_fit = is_table and site_test_rows(held, schema).adds_up(schema, held.n_test_rows)
    if not counts_fit:
        raise malformed(name, "the counts of its test rows do not add up")
    return held
