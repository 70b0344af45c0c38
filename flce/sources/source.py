"""What can be valued, behind one interface, and the two sources that need no training by flce."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from flce.core.errors import InputError
from flce.core.game import BatchGame, Game, Profiles
from flce.core.progress import Progress
from flce.core.shard_ownership import ShardOwnership
from flce.core.valuation import TestSetSummary, Valuation
from flce.estimators.subsets import default_budget
from flce.rounds.history import History
from flce.sources.settings import MethodSettings, Settings
from flce.training.execution import Execution
from flce.utilities.choice import Utility, choose_utility, extra_metric, needs_test
from flce.utilities.default import default_for_rare_class

T = TypeVar("T")


class Source(ABC):
    """What is being valued, such as a federation or a recording, with the settings of one repeat."""

    clients: tuple[str, ...]
    settings: Settings
    utility: Utility
    applies: set[str] = {*MethodSettings.model_fields, "seed"}  # noqa: RUF012
    """The settings that have an effect."""
    engine: str | None = None
    has_game = True
    has_rounds = True
    """Whether its models are trained in federated rounds, and not fitted in one piece."""
    trains = False
    """Whether flce trains the models itself, and so can train any coalition."""
    why_utility: str | None = None
    """Why the utility is not the usual default, if flce chose it."""
    explain_by: str | None = None
    """The column by which the test rows are sliced."""

    @abstractmethod
    def game(self) -> Game:
        """Build the game. Its clients are in this source's order."""

    @abstractmethod
    def history(self) -> History:
        """Return the grand coalition's rounds. Its clients may be in another order."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the name and digest of what is valued, and whatever else identifies it."""

    def profiles(self) -> Profiles | None:
        return None

    def test_set(self) -> TestSetSummary | None:
        """Describe the rows that the utility is scored on, if there are any."""
        return None

    def with_half_rows(self, client: str) -> object:
        """Return the same subject, but with one client holding a random half of its rows."""
        raise InputError(
            "--half-rows retrains on half of a client's rows, which this source does not have. Leave it out, "
            "or value the clients' --data."
        )

    def in_shards(
        self, owners: Mapping[str, Sequence[str]], shard_rows: int | None, keep_repeats: bool
    ) -> tuple[object, ShardOwnership]:
        """Return the same subject with shards of the owners' rows as its clients, and whose they are."""
        raise InputError(
            "shard-shapley cuts each client's own rows into shards, and this source has none to cut. Choose "
            "another method, and say which names belong together with --owner."
        )

    def default_budget(self) -> int:
        """Return the coalitions that a sampler may ask for, unless the user says otherwise."""
        return default_budget(len(self.clients))

    def announce(self, n_coalitions: int, n_batches: int) -> None:
        """Called before any training, with how many coalitions and batches a method will ask for."""

    def learning_curve(self) -> dict[str, list[float]]:
        """Return the grand coalition's scores by metric, from the initial model on, if they can be had."""
        return {}

    def constant_score(self) -> float | None:
        """Return the utility of the best constant prediction, if it is known."""
        return None

    def each_repeat(self, function: Callable[[int], T], count: int) -> list[T]:
        """Call a function for each repeat's number."""
        return [function(repeat) for repeat in range(count)]

    def unload(self) -> bool:
        """Let go of a large model, which is built again if it is needed. Say whether there was one."""
        return False

    def together(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """Return the results of independent tasks. Here they run in turn; live sources overlap them."""
        return [task() for task in tasks]

    def with_costs(self, valuation: Valuation) -> Valuation:
        """Add the costs that are known only once all work on this source is over."""
        return valuation

    @property
    def has_extreme_targets(self) -> bool:
        """Whether a few far values are known to set the scale of a regression target."""
        return False

    @property
    def diagnostics(self) -> Mapping[str, Any]:
        return {}

    @property
    def trained_by_history(self) -> int:
        """How many trainings were run so far to read their rounds or final models. These are not cached."""
        return 0

    @property
    def loading_seconds(self) -> float:
        """Time spent so far on compiling or loading code."""
        return 0.0

    def _unused(self, settings: Settings) -> list[str]:
        """Return the settings that were given, and have no effect here."""
        return sorted(settings.model_fields_set - self.applies - Execution.model_fields.keys())

    def _build(self, subject: Any) -> Game:
        assert self.utility.build is not None
        game = self.utility.build(subject, **self.utility.options)
        if not isinstance(game, Game):
            game = BatchGame(subject.clients, game)
        if game.clients == self.clients:
            return game
        order = [self.clients.index(client) for client in game.clients]
        return BatchGame(self.clients, lambda coalitions: game(coalitions[:, order]))


class GivenGame(Source):
    def __init__(self, game: Game, settings: Settings, progress: Progress) -> None:
        for name in self._unused(settings)[:1]:
            raise InputError(f"The utilities are given, so {name} has no effect. Leave it out.")
        self.clients, self.settings, self.utility = game.clients, settings, Utility("given", "game")
        self._game = game

    def game(self) -> Game:
        return self._game

    def history(self) -> History:
        raise InputError(
            "Gradient reuse needs the rounds of a training, and given utilities have none. "
            "Choose a method such as shapley, or give data or a recording."
        )

    def describe(self) -> dict[str, Any]:
        return {"name": "utilities", "digest": getattr(self._game, "digest", None)}

    def profiles(self) -> Profiles | None:
        return self._game.profiles


class RecordedTraining(Source):
    applies = Source.applies | {"utility", "utility_options"}

    def __init__(self, history: History, settings: Settings, progress: Progress) -> None:
        for name in self._unused(settings)[:1]:
            raise InputError(
                f"The training is recorded, so {name} has no effect here. Leave it out; open_recording takes "
                "the rounds, the strategy, the model and the metric."
            )
        if settings.utility is None and not history.metrics:
            settings = settings.replace(utility="levelled-cosine")
        if test_set := history.scorer.test_set:
            classes, counts = tuple(test_set.class_counts), test_set.targets.sums
            is_named = settings.utility or settings.utility_options or test_set.own_metric
            if classes and not is_named and (found := default_for_rare_class(classes, counts)):
                settings, self.why_utility = settings.replace(**found[0]), found[1]
            if extra := extra_metric(settings, test_set.schema):
                history = history.with_changes(scorer=history.scorer.with_metric(extra))
        self.clients, self.settings = history.clients, settings
        if needs_test(settings) and not history.metrics:
            raise InputError(history.scorer.why_unscored)
        self.utility = choose_utility(settings, history.metrics, history.scorer.own_metric)
        if self.utility.reads == "federation":
            raise InputError(
                f"The utility {self.utility.name} reads the clients' data, which a recording does not hold. "
                "Use a test metric or cosine-gradient."
            )
        self._history = history
        self.has_game = self.utility.reads != "test"

    def game(self) -> Game:
        if not self.has_game:
            raise InputError(
                "This method retrains coalitions, and a recording holds no data to train on. "
                "Use a method that reads rounds, such as levelled-blend, or --utility cosine-gradient."
            )
        return self._build(self._history)

    def history(self) -> History:
        return self._history

    def describe(self) -> dict[str, Any]:
        return {"name": "recording", "digest": self._history.digest}

    def test_set(self) -> TestSetSummary | None:
        if self.utility.reads != "test" or (test_set := self._history.scorer.test_set) is None:
            return None
        rows, classes = test_set.targets.n_rows, test_set.class_counts
        return TestSetSummary(
            rows=rows, classes=classes, rows_by_site={}, folds=1, could_rotate=False, explain_by=None
        )

    @property
    def diagnostics(self) -> Mapping[str, Any]:
        return self._history.diagnostics
