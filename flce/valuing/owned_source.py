"""Any source, with the names of each owner as one client."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from flce.core.game import Game, Profiles
from flce.core.owners import Owners
from flce.core.progress import Progress
from flce.core.shard_ownership import ShardOwnership
from flce.core.valuation import TestSetSummary, Valuation
from flce.games.owned import OwnedGame
from flce.rounds.by_owner import by_owner
from flce.rounds.history import History
from flce.sources.open import open_source
from flce.sources.settings import Settings
from flce.sources.source import Source

T = TypeVar("T")
SAME_FACTS = (
    *("settings", "utility", "applies", "engine", "has_game", "has_rounds", "trains", "why_utility"),
    "explain_by",
)


def open_by_owner(subject: object, settings: Settings, progress: Progress) -> Source:
    """Return the source whose clients are those who are valued and paid."""
    source = open_source(subject, settings, progress)
    return OwnedSource(source) if settings.owners else source


class OwnedSource(Source):
    """The names still train as separate clients, so their coalitions' cached utilities hold."""

    def __init__(self, by_name: Source) -> None:
        self.by_name, self.owners = by_name, Owners(by_name.settings.owners, by_name.clients)
        self.clients = tuple(self.owners.names)
        for fact in SAME_FACTS:
            setattr(self, fact, getattr(by_name, fact))

    def game(self) -> Game:
        if self.utility.reads == "history":  # Updates are joined before a utility levels or compares them.
            return self._build(self.history())
        return OwnedGame(self.by_name.game(), self.owners)

    def history(self) -> History:
        return by_owner(self.by_name.history(), self.owners)

    def describe(self) -> dict[str, Any]:
        facts = self.by_name.describe()
        if "columns" in facts:  # A vertical federation's clients hold columns of the same rows.
            rows = {o: max(facts["rows"][name] for name in names) for o, names in self.owners.names.items()}
            return facts | {"rows": rows, "columns": self.owners.totals(facts["columns"])}
        return facts | ({"rows": self.owners.totals(facts["rows"])} if "rows" in facts else {})

    def profiles(self) -> Profiles | None:
        if (found := self.by_name.profiles()) is None:
            return None
        rows = self.owners.matrix(self.clients, self.by_name.clients) * found.sizes
        shares = rows / rows.sum(axis=1, keepdims=True)
        return Profiles(rows.sum(axis=1), shares @ found.labels, shares @ found.means)

    def with_half_rows(self, client: str) -> object:
        first, *others = self.owners.names[client]
        subject = self.by_name.with_half_rows(first)
        for name in others:
            subject = open_source(subject, self.settings, Progress()).with_half_rows(name)
        return subject

    def in_shards(
        self, owners: Mapping[str, Sequence[str]], shard_rows: int | None, keep_repeats: bool
    ) -> tuple[object, ShardOwnership]:
        return self.by_name.in_shards(self.owners.names, shard_rows, keep_repeats)

    def default_budget(self) -> int:
        return min(super().default_budget(), self.by_name.default_budget())

    # The rest does not depend on who the clients are.

    def test_set(self) -> TestSetSummary | None:
        return self.by_name.test_set()

    def announce(self, n_coalitions: int, n_batches: int) -> None:
        self.by_name.announce(n_coalitions, n_batches)

    def learning_curve(self) -> dict[str, list[float]]:
        return self.by_name.learning_curve()

    def constant_score(self) -> float | None:
        return self.by_name.constant_score()

    def each_repeat(self, function: Callable[[int], T], count: int) -> list[T]:
        return self.by_name.each_repeat(function, count)

    def together(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        return self.by_name.together(tasks)

    def with_costs(self, valuation: Valuation) -> Valuation:
        return self.by_name.with_costs(valuation)

    @property
    def diagnostics(self) -> Mapping[str, Any]:
        return self.by_name.diagnostics

    @property
    def trained_by_history(self) -> int:
        return self.by_name.trained_by_history

    @property
    def loading_seconds(self) -> float:
        return self.by_name.loading_seconds
