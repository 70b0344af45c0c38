"""What is valued under one seed: clients with a learner for each fold, a recording, or given utilities."""

import gc
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from flce.clients.clients import Clients, PooledData
from flce.clients.scheduler import Scheduler
from flce.core.clock import clock
from flce.core.features import Need, SourceKind, offers, require
from flce.core.game import BatchGame, Game, Profiles
from flce.core.owners import Owners
from flce.core.valuation import TestSetSummary
from flce.estimators.subsets import default_budget
from flce.games.mapped import MappedGame
from flce.games.mean import MeanGame
from flce.learners.learner import Learner
from flce.rounds.by_owner import by_owner
from flce.rounds.history import History
from flce.settings import Settings
from flce.utilities.choice import Utility


@dataclass(eq=False, kw_only=True)
class Source:
    """Has exactly one of `clients`, `recording` and `table`. Callers go by what its kind `offers`."""

    kind: SourceKind
    settings: Settings
    utility: Utility
    applies: set[str]
    """The settings that have an effect."""
    owners: Owners
    """Who is valued and paid. An owner's names still train apart, so their cached coalitions hold."""
    scheduler: Scheduler
    clients: Clients | None = None
    loaded: Clients | None = None
    """The same clients as they were given, before their rows were dealt into this seed's folds."""
    learners: Sequence[Learner] = ()
    """One for each fold whose test rows can tell good models from bad."""
    recording: History | None = None
    table: Game | None = None
    engine: str | None = None
    """What trains the models. It is None if the utility needs none."""
    why_utility: str | None = None
    """Why the utility is not the usual default, if flce chose it."""
    building_seconds: float = field(default=0.0, init=False)
    """How long it took to build the game."""
    _game: Game | None = field(default=None, init=False)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.owners.names)

    @property
    def n_folds(self) -> int:
        """How many folds the rows were split into, even if some have no learner."""
        return len(self.clients.folds()) if self.clients else 1

    @property
    def n_given_folds(self) -> int:
        """The same for the rows as they were loaded."""
        return len(self.loaded.folds()) if self.loaded else 1

    def offers(self, *needs: Need) -> bool:
        return offers(self.kind, *needs)

    def by_name(self) -> "Source":
        """Return this source with each of an owner's names as a client by itself."""
        return replace(self, owners=Owners({}, [*self.owners.owner_of]))

    def each_fold(self) -> list["Source"]:
        """Return a source for each fold that has a learner. Without learners, that is this source."""
        return [replace(self, clients=each.clients, learners=[each]) for each in self.learners] or [self]

    def describe(self) -> dict[str, Any]:
        """Return the name and digest of what is valued and, for clients, what each owner holds."""
        if self.recording:
            return {"name": "recording", "digest": self.recording.digest}
        if self.clients is None:
            return {"name": "utilities", "digest": getattr(self.table, "digest", None)}
        facts, joined = self.clients.describe(), self.owners.joined
        if self.offers(Need.OWN_ROWS):
            return facts | {"rows": joined(facts["rows"], sum)}
        return facts | {"rows": joined(facts["rows"], max), "columns": joined(facts["columns"], sum)}

    @property
    def has_game(self) -> bool:
        return self.offers(Need.COALITIONS) or self.utility.reads != "test"

    def game(self) -> Game:
        """Return the game among the owners, which is the mean of the folds' games. It is built once."""
        # Not a cached_property, whose lock all instances share: a live game waits for the other repeats.
        if self._game is None:
            started = clock.now()
            folds = self._games()
            game = MeanGame(folds, self.scheduler.together, share_test_rows=False) if folds[1:] else folds[0]
            owner_of = None if self.utility.reads == "history" else self.owners.owner_of
            # A bound method would tie the game and this source in a circle, which holds the engines' memory.
            profiles = partial(_profiles, self.loaded, self.table, self.owners)
            self._game = MappedGame(game, self.names, owner_of, profiles)
            self._game.most_batches = self.scheduler.most_batches or game.most_batches
            self.building_seconds = clock.now() - started
        return self._game

    def history(self, fold: int = 0) -> History:
        """Return the grand coalition's rounds, with each owner's updates joined. Their order may differ."""
        require(self.kind, "round methods")
        history = self.recording or self.learners[fold].history()
        return by_owner(history, self.owners) if self.owners.are_declared else history

    def training_digest(self) -> str:
        """Return a fingerprint of the first fold's training. It is empty for rounds that have none."""
        return self.recording.digest if self.recording else self.learners[0].digest

    def profiles(self) -> Profiles | None:
        return _profiles(self.loaded, self.table, self.owners)

    def test_set(self) -> TestSetSummary | None:
        """Describe the rows, of all folds, that the utility is scored on."""
        if self.utility.reads != "test":
            return None
        tested = [learner.evaluator.test_set for learner in self.learners]
        rows, classes, sites, clients = 0, Counter[str](), Counter[str](), self.clients
        for test_set in filter(None, [self.recording.scorer.test_set] if self.recording else tested):
            rows += test_set.targets.n_rows
            classes.update(test_set.class_counts)
            sites.update(test_set.rows_by_site)
        summary = TestSetSummary(
            rows=rows,
            classes=dict(classes),
            rows_by_site=dict(sites),
            folds=len(self.learners) or 1,
            could_rotate=bool(clients and clients.could_rotate) and len(self.learners) == self.n_folds,
            explain_by=clients.explain_by if clients else None,
        )
        return summary if rows else None

    def learning_curve(self) -> dict[str, list[float]]:
        """Return the grand coalition's scores by metric, from the initial model on. This may train it."""
        if not (self.offers(Need.TRAINING, Need.ROUNDS) and self.utility.reads == "test"):
            return {}
        tasks = [partial(each.scores.learning_curve, self.scheduler.progress) for each in self.learners]
        curve = np.mean(self.scheduler.alongside(tasks), axis=0)
        return dict(zip(self.learners[0].evaluator.metrics, curve.T.tolist(), strict=True))

    def constant_score(self) -> float | None:
        """Return the test metric of the best constant prediction, if it is known."""
        evaluators = [learner.evaluator for learner in self.learners]
        name = self.utility.name
        scores = [each.constant_scores(name)[0, each.metrics.index(name)] for each in evaluators]
        return float(np.mean(scores)) if scores else None

    def default_budget(self) -> int:
        """Return the coalitions that a sampler may ask for, unless the user says otherwise."""
        return self.scheduler.limit_budget(default_budget(len(self.names)), lambda: self.learners[0].scores)

    def announce(self, n_coalitions: int, n_batches: int) -> None:
        self.scheduler.announce(n_coalitions, n_batches, lambda: self.learners[0].scores)

    @property
    def trained_by_history(self) -> int:
        return max((learner.trained_by_history for learner in self.learners), default=0)

    def unload(self) -> None:
        """Free a large frozen model now, so that the next one is not loaded beside it."""
        if sum(learner.unload() for learner in self.learners):
            self._game = None
            gc.collect()

    def _games(self) -> list[Game]:
        """Return each fold's game."""
        if self.table:
            return [self.table]
        if self.utility.reads == "history":  # Updates are joined by owner before a utility compares them.
            histories = [self.history(fold) for fold in range(len(self.learners) or 1)]
            builds = [partial(self._build, history, history.clients) for history in histories]
            return self.scheduler.alongside(builds)
        if self.utility.reads != "test":
            clients = cast(PooledData, self.clients)
            return [self._build(clients.on(table).data, clients.names) for table in clients.table.rotations()]
        require(self.kind, "retraining")
        from flce.games.retraining import RetrainingGame  # It imports torch.

        name, empty, progress = self.utility.name, self.settings.empty, self.scheduler.progress
        train = self.scheduler.train
        return [
            RetrainingGame(each.clients.names, each.scores, name, empty, progress, train)
            for each in self.learners
        ]

    def _build(self, subject: Any, names: Sequence[str]) -> Game:
        assert self.utility.build is not None
        game = self.utility.build(subject, **self.utility.options)
        return game if isinstance(game, Game) else BatchGame(names, game)


def _profiles(clients: Clients | None, table: Game | None, owners: Owners) -> Profiles | None:
    found = clients.profiles() if clients else table.profiles if table else None
    if not (found and owners.are_declared):
        return found
    rows = (
        owners.matrix([*owners.names], clients.names if clients else cast(Game, table).clients) * found.sizes
    )
    shares = rows / rows.sum(axis=1, keepdims=True)
    return Profiles(rows.sum(axis=1), shares @ found.labels, shares @ found.means)
