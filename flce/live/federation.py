"""A live federation: clients that have described their tables and encoded them alike at their sites."""

from functools import cached_property, partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from flce.core.digests import digest
from flce.core.game import Profiles
from flce.core.paths import cache_dir
from flce.data.federation import Weighting
from flce.data.merging import encode_test_file, merge_descriptions
from flce.data.settings import TableSettings
from flce.federated.divisions import Division, plan_blocks
from flce.federated.site_scores import HeldRows
from flce.federated.tallies import CONSTANTS, TargetSummary
from flce.live.connection import Connection, malformed, printable
from flce.live.journal import Journal
from flce.live.lockstep import Lockstep
from flce.live.messages import Holdings, Request, TestSets, pack
from flce.live.schemas import n_label_groups, schema_of
from flce.live.stacks import ask_all
from flce.live.transport import Transport


class LiveFederation:
    """The server's handle on its clients. Use it in a `with` block, which lets go of them at the end."""

    def __init__(
        self,
        transport: Transport,
        table: TableSettings,
        *,
        test: Path | None = None,
        hold_out: bool = True,
        weighting: Weighting = "rows",
        seed: int = 0,
        timeout: float = 600,
    ) -> None:
        """Takes two exchanges. Without the server's own `test` file, clients hold rows out if `hold_out`."""
        self.connection, self.weighting = Connection(transport, timeout), weighting
        settings = TableSettings.part_of(table).model_dump(mode="json", exclude_defaults=True)
        request = Request(kind="describe", table=settings, seed=seed, hold_out=hold_out and test is None)
        try:
            replies = self.connection.meet(request)
            descriptions = {name: _present(name, reply.description) for name, reply in replies.items()}
            self.encoding = merge_descriptions(descriptions, table)
            self.schema = schema_of(self.encoding)
            self.test = None if test is None else encode_test_file(test, table, self.encoding)
            blocks = plan_blocks([each.n_test_rows for each in descriptions.values()], weighting)
            request = request.model_copy(
                update={"kind": "prepare", "encoding": self.encoding, "blocks": blocks}
            )
            answers = self.connection.ask(dict.fromkeys(replies, pack(request)))
            self.holdings = {
                name: self._checked(name, reply.holdings) for name, (reply, _) in answers.items()
            }
        except BaseException:
            transport.close()
            raise
        self.names = tuple(self.holdings)
        self.connection.digests = {name: held.digest for name, held in self.holdings.items()}
        self.lockstep = Lockstep(
            partial(ask_all, self.connection, request.model_copy(update={"kind": "work"}))
        )
        rows = {name: (held.rows_digest, held.test_digest) for name, held in self.holdings.items()}
        schema, test_digest = self.schema, self.test and self.test.digest
        self.digest = digest(
            "live", rows, test_digest, weighting, schema.task, schema.classes, schema.target_scale
        )
        self.journal = Journal(cache_dir() / "replies" / digest(self.connection.digests)[:32])
        self.announced: set[Any] = set()
        """The plans and models that have been spoken of: every repeat has the same."""

    @cached_property
    def test_sites(self) -> dict[str, HeldRows]:
        """What is known of the test rows of each client that holds some."""
        kind = float if self.schema.task == "regression" else int
        return {
            name: HeldRows(
                held.test_digest,
                TargetSummary(held.n_test_rows, np.array(held.test_sums, kind)),
                _division(held.test_sets),
            )
            for name, held in self.holdings.items()
            if held.test_digest and held.test_sets and self.test is None
        }

    @property
    def n_test_rows(self) -> int:
        return len(self.test) if self.test else sum(held.summary.n_rows for held in self.test_sites.values())

    def class_counts(self) -> np.ndarray | None:
        """Return the rows of each class among all that are told: training rows and test rows."""
        if not (n_classes := len(self.schema.classes)):
            return None
        held = self.holdings.values()
        counts = [np.rint(np.array(each.label_shares) * each.n_rows) for each in held if each.label_shares]
        counts += [site.summary.sums for site in self.test_sites.values()]
        counts += [np.bincount(self.test.targets, minlength=n_classes)] if self.test else []
        return np.sum(counts, axis=0).astype(int) if counts else None

    def profiles(self) -> Profiles:
        """A client that withholds its counts is taken to be like the others together."""
        held = list(self.holdings.values())
        sizes = np.array([each.n_rows for each in held])
        labels = _filled([each.label_shares for each in held], sizes, n_label_groups(self.schema))
        return Profiles(sizes, labels, _filled([each.mean_row for each in held], sizes, self.encoding.width))

    def traffic(self) -> dict[str, Any]:
        """Return the exchanges so far, and what each client has borne."""
        counts = ("bytes_to_client", "bytes_from_client", "models_trained")
        clients = {
            name: {**{count: costs[count] for count in counts}, "seconds": costs["milliseconds"] / 1000}
            for name, costs in self.connection.costs.items()
        }
        return {"exchanges": self.connection.exchanges, "clients": clients}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        self.connection.transport.close()
        if kind is None:
            self.journal.clear()

    def __repr__(self) -> str:
        n_rows = sum(held.n_rows for held in self.holdings.values())
        return f"<Live federation: {self.schema.task}, {len(self.names)} clients, {n_rows:,} rows>"

    def _checked(self, name: str, holdings: Holdings | None) -> Holdings:
        held, schema = _present(name, holdings), self.schema
        n_sums = (len(schema.classes) or 2 + len(CONSTANTS)) * bool(held.test_digest)
        lengths = [(held.test_sums, n_sums), (held.label_shares, n_label_groups(schema))]
        if any(v is not None and len(v) != n for v, n in (*lengths, (held.mean_row, self.encoding.width))):
            raise malformed(name, "its summary does not fit the encoding")
        counts_fit = not schema.classes or (
            sum(held.test_sums) == held.n_test_rows and min(held.test_sums, default=0) >= 0
        )
        if sets := held.test_sets:
            is_table = len({len(row) for row in sets.targets}) == 1
            counts_fit = counts_fit and is_table and _division(sets).adds_up(schema, held.n_test_rows)
        if len({bool(held.test_digest), bool(held.n_test_rows), bool(sets)}) > 1 or not counts_fit:
            raise malformed(name, "the counts of its test rows do not add up")
        return held


def _division(sets: TestSets) -> Division:
    return Division(sets.n_blocks, tuple(map(printable, sets.slices)), np.array(sets.targets), sets.digest)


def _present(name: str, part: Any) -> Any:
    if part is None:
        raise malformed(name, "it lacks what was asked for")
    return part


def _filled(rows: list[list[float] | None], sizes: np.ndarray, width: int) -> np.ndarray:
    known = [row is not None for row in rows]
    told = [row for row in rows if row is not None]
    usual = np.average(told, axis=0, weights=sizes[known]) if told else np.full(width, 1 / width)
    return np.array([usual if row is None else row for row in rows])
