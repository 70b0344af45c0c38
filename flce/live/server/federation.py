"""A live federation: clients that have described their tables and encoded them alike at their sites."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from flce.core.digests import digest
from flce.core.lockstep import Lockstep
from flce.core.member import Member
from flce.core.paths import cache_dir
from flce.data.encode.apply import intake_of
from flce.data.encode.saved import read_encoding, warn_of_other_test_set
from flce.data.encoding import Encoding, SavedEncoding
from flce.data.federation import Deal, Weighting
from flce.data.schema import Schema
from flce.data.settings import FederationSettings
from flce.data.sites.checks import check_groups_are_separate
from flce.data.sites.server_test_set import encode_test_file
from flce.data.split.portions import Portion
from flce.live.protocol.messages import Holdings, Request, holdings_digest, pack
from flce.live.protocol.settings import LiveSettings
from flce.live.protocol.transport import Transport
from flce.live.server.agreement import agree, ask_for_deals, site_test_rows
from flce.live.server.connection import Connection
from flce.live.server.journal import Journal
from flce.live.server.questions import ask_all
from flce.scoring.sites.divisions import SiteTestRows


class Trainee(NamedTuple):
    """A client as the valuation sees it: all of a site's training rows, or a portion of them."""

    site: str
    portion: Portion = None


class LiveFederation:
    """The server's handle on its clients. Use it in a `with` block, which lets go of them at the end.

    Other folds, and federations of portions of the rows, are copies that share the connection.
    """

    def __init__(
        self,
        transport: Transport,
        table: FederationSettings,
        live: LiveSettings,
        *,
        test: Path | None,
        hold_out: bool,
        seed: int,
        has_test_files: bool,
    ) -> None:
        """Takes two exchanges. Without the server's own `test` file, clients hold rows out if `hold_out`."""
        self.connection = Connection(transport, live.timeout)
        self.weighting: Weighting = table.weighting or "rows"
        hold_out = hold_out and test is None
        request = Request(kind="describe", seed=seed, hold_out=hold_out, folds=table.folds)
        try:
            earlier = read_encoding(table.encoding_from) if table.encoding_from else None
            agreement = agree(self.connection, request, table, self.weighting, earlier)
            requests, self.descriptions, self._encodings, self._holdings = agreement
            self.test = (
                None if test is None else encode_test_file(test, table, self._encodings[0], self.descriptions)
            )
            check_groups_are_separate(self.descriptions, table, is_confirmed=live.separate_groups)
        except BaseException:
            transport.close()
            raise
        self.fold, self.n_folds = 0, table.folds or 1
        self.deal: Deal | None = None
        self._dealt: dict[Deal, list[dict[str, Holdings]]] = {}
        """The holdings of each deal that the sites were asked about, by fold and site."""
        self.trainees = {name: Trainee(name) for name in self.holdings}
        self.is_undivided = False
        """Whether the trainees also train on the rows that they hold out."""
        self.intake = intake_of(self._encodings[0], table)
        self.explain_by = table.explain_by
        self.could_rotate = hold_out and table.latest is None and not has_test_files
        self.connection.digests = {
            name: holdings_digest([fold[name] for fold in self._holdings]) for name in self.holdings
        }
        self.lockstep = Lockstep[Any, Any](partial(_answer, self.connection, requests))
        holds_out = hold_out and not has_test_files
        self.saved_encoding = SavedEncoding.of(
            self._encodings[0],
            other_folds=tuple(self._encodings[1:]),
            test_digest=self.test.digest if self.test else agreement.test_digest,
            tested_clients=tuple(sorted(name for name in requests if requests[name].is_tested and holds_out)),
        )
        """What a later period starts from. Clients are sent only the encodings in it."""
        warn_of_other_test_set(earlier, self.saved_encoding.test_digest, holds_out)
        self.journal = Journal(cache_dir() / "replies", digest(self.connection.digests))
        self.announced: set[Any] = set()
        """The plans that have been spoken of: every repeat has the same."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.trainees)

    @property
    def holdings(self) -> dict[str, Holdings]:
        """By site."""
        return self._holdings[self.fold]

    @property
    def encoding(self) -> Encoding:
        return self._encodings[self.fold]

    @cached_property
    def schema(self) -> Schema:
        return self.encoding.model_schema

    @cached_property
    def digest(self) -> str:
        rows = {name: (held.rows_digest, held.test_digest) for name, held in self.holdings.items()}
        schema, test_digest = self.schema, self.test and self.test.digest
        more = [member.digest for member in self.members() if self.trainees[member.name].portion]
        more += [fold.digest for fold in self.other_folds()]
        return digest(
            "live", rows, test_digest, self.weighting, schema.task, schema.classes, schema.target_scale, *more
        )

    def members(self) -> list[Member]:
        """Describe the trainees. Sites tell no digests of portions, so those follow from how they are cut."""
        members = []
        for name, (site, portion) in self.trainees.items():
            held = self.holdings[site]
            n_rows, rows_digest = held.n_rows, held.rows_digest
            if self.is_undivided:
                n_rows += 0 if self.descriptions[site].has_test_file else held.n_test_rows
                rows_digest = digest(rows_digest, "undivided")
            if portion is not None:
                n_rows, rows_digest = portion.rows_of(n_rows), digest(rows_digest, portion.model_dump())
            members.append(Member(name, n_rows, rows_digest, has_one_label=1 in (held.label_shares or ())))
        return members

    def other_folds(self) -> list[Self]:
        return [] if self.fold else [self.view(fold, self.trainees) for fold in range(1, self.n_folds)]

    def undivided(self) -> Self:
        """Return the same sites with all their rows to train on. They need not be asked anything for that."""
        other = self.view(0, self.trainees)
        other.is_undivided, other.n_folds = True, 1
        return other

    def dealt(self, deal: Deal) -> Self:
        """Return the same sites in the first fold of a deal. Seeds that run side by side ask together."""
        if deal not in self._dealt:
            self._dealt[deal] = self.lockstep.ask(deal)
        other = self.view(0, self.trainees)
        other.deal, other.n_folds = deal, deal.folds
        other._holdings, other._encodings = self._dealt[deal], self._encodings[:1] * deal.folds
        return other

    def view(self, fold: int, trainees: Mapping[str, Trainee]) -> Self:
        """Return the same sites in one fold, with these clients to value."""
        other = copy(self)
        other.fold, other.trainees = fold, dict(trainees)
        for cached in ("schema", "digest", "test_sites"):
            vars(other).pop(cached, None)
        return other

    @cached_property
    def test_sites(self) -> dict[str, SiteTestRows]:
        """What is known of the test rows of each client that holds some."""
        return {
            name: site_test_rows(held, self.schema)
            for name, held in self.holdings.items()
            if held.test_digest and held.test_sets and self.test is None
        }

    @property
    def n_test_rows(self) -> int:
        return len(self.test) if self.test else sum(held.summary.n_rows for held in self.test_sites.values())

    def traffic(self) -> dict[str, Any]:
        """Return the exchanges so far, and what each client has borne."""
        counts = ("bytes_to_client", "bytes_from_client", "models_trained")
        clients = {
            name: {**{count: costs[count] for count in counts}, "seconds": costs["milliseconds"] / 1000}
            for name, costs in self.connection.costs.items()
        }
        return {"exchanges": self.connection.exchanges, "clients": clients}

    def finish(self, statements: Mapping[str, str], fingerprint: str) -> None:
        """Send each site its statement, after which it leaves."""
        last = {
            name: Request(kind="finish", statement=page, fingerprint=fingerprint)
            for name, page in statements.items()
        }
        self.connection.bid_farewell({name: pack(request) for name, request in last.items()})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and self.connection.transport.sends_farewell and not self.connection.is_over:
            self.finish(dict.fromkeys(self.holdings, ""), "")
        self.connection.transport.close()
        if kind is None:
            self.journal.clear()

    def __repr__(self) -> str:
        n_rows = sum(held.n_rows for held in self.holdings.values())
        return f"<Live federation: {self.schema.task}, {len(self.names)} clients, {n_rows:,} rows>"


def _answer(connection: Connection, requests: Mapping[str, Request], asked: list[Any]) -> list[Any]:
    """Answer each task, which asks either about a deal or about models."""
    deals = [each for each in asked if isinstance(each, Deal)]
    others = [each for each in asked if not isinstance(each, Deal)]
    dealt = ask_for_deals(connection, requests, sorted(set(deals))) if deals else {}
    results = iter(ask_all(connection, requests, others) if others else [])
    return [dealt[each] if isinstance(each, Deal) else next(results) for each in asked]
