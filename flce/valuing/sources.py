"""The three things that can be valued: a federation's data, a recorded training, and a user's own game."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from flce.core.errors import InputError
from flce.core.game import BatchGame, Game, Profiles
from flce.core.paths import cache_dir
from flce.core.progress import Progress
from flce.data.federation import Federation
from flce.data.profiles import profiles
from flce.evaluators.cache import Cache
from flce.games.utility import Utility, choose_utility, needs_test
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.valuing.settings import MethodSettings, Settings

# Lightning takes seconds to import, and a table of utilities has no use for it.
if TYPE_CHECKING:
    from flce.evaluators.scores import Scores
    from flce.training.history import History, LiveHistory

REUSE_METHODS = "one-round, multi-round or gtg-shapley"


class Source(ABC):
    clients: tuple[str, ...]
    settings: Settings
    utility: Utility

    applies: set[str] = {*MethodSettings.model_fields, "seed"}  # noqa: RUF012
    """The settings that have an effect."""
    engine: str | None = None
    has_game = True

    @abstractmethod
    def game(self) -> Game:
        """Build the game. Its clients are in this source's order."""

    @abstractmethod
    def history(self) -> "History":
        """Return the grand coalition's rounds. Its clients may be in another order."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the name and digest of what is valued, and whatever else identifies it."""

    def profiles(self) -> Profiles | None:
        return None

    @property
    def diagnostics(self) -> Mapping[str, Any]:
        return {}

    @property
    def trained_by_history(self) -> int:
        """The trainings so far whose rounds or final models were read, which no cache holds."""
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
    def __init__(self, game: Game, settings: Settings) -> None:
        for name in self._unused(settings)[:1]:
            raise InputError(f"The utilities are given, so {name} has no effect. Leave it out.")
        self.clients, self.settings, self.utility = game.clients, settings, Utility("given", "game")
        self._game = game

    def game(self) -> Game:
        return self._game

    def history(self) -> "History":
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

    def __init__(self, history: "History", settings: Settings) -> None:
        for name in self._unused(settings)[:1]:
            raise InputError(
                f"The training is recorded, so {name} has no effect here. Leave it out; open_recording takes "
                "the rounds, the strategy, the model and the metric."
            )
        if settings.utility is None and not history.metrics:
            settings = settings.replace(utility="cosine-gradient")
        self.clients, self.settings = history.clients, settings
        if needs_test(settings) and not history.metrics:
            raise InputError(history.why_unscored)
        self.utility = choose_utility(settings, history.metrics, history.own_metric)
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
                f"Use {REUSE_METHODS}, or --utility cosine-gradient."
            )
        return self._build(self._history)

    def history(self) -> "History":
        return self._history

    def describe(self) -> dict[str, Any]:
        return {"name": "recording", "digest": self._history.digest}

    @property
    def diagnostics(self) -> Mapping[str, Any]:
        return self._history.diagnostics


class FederatedData(Source):
    def __init__(self, federation: Federation, settings: Settings, progress: Progress) -> None:
        self.federation, self.clients = federation, federation.names
        self.settings = settings.with_defaults(federation.defaults)
        self._progress = progress
        self._history: LiveHistory | None = None
        scored = needs_test(self.settings) and federation.test is not None
        if scored:
            job = self.scores.job
            own = job.own_metric.name if job.own_metric else None
            self.utility = choose_utility(self.settings, job.metrics, own)
            _check_test_set(federation)
        else:
            self.utility = choose_utility(self.settings, ())
        if self.utility.reads == "federation":
            self.applies = Source.applies | {"utility", "utility_options"}
            if settings.model_fields_set & {"model", "strategy", "strategy_options", "engine"}:
                _ = self.scores  # Nothing is trained, but a mistyped name is still an error.
        else:
            unused = set() if scored else {"empty", "checkpoint"}
            self.applies = Settings.model_fields.keys() - unused - self.scores.job.ignored_settings
            self.engine = self.scores.trainer.engine_name

    @cached_property
    def scores(self) -> "Scores":
        from flce.evaluators.scores import Scores, make_trainer

        cache = Cache(cache_dir()) if self.settings.cache else None
        training, execution = Training.part_of(self.settings), Execution.part_of(self.settings)
        return Scores(make_trainer(self.federation, training, execution), cache)

    def game(self) -> Game:
        if self.utility.reads != "test":
            return self._build(self.federation if self.utility.reads == "federation" else self.history())
        from flce.games.retraining import RetrainingGame

        return RetrainingGame(
            self.clients, self.scores, self.utility.name, self.settings.empty, self._progress
        )

    def history(self) -> "LiveHistory":
        from flce.training.history import LiveHistory

        if self._history is None:
            self._history = LiveHistory(
                self.scores.trainer.rounds, tuple(sorted(self.clients)), self._progress
            )
        return self._history

    @property
    def trained_by_history(self) -> int:
        return self._history.trained if self._history else 0

    def learning_curve(self) -> dict[str, list[float]]:
        """Return the grand coalition's scores by metric, from the initial model on."""
        curve = self.scores.learning_curve(self._progress)
        return dict(zip(self.scores.job.metrics, curve.T.tolist(), strict=True))

    def describe(self) -> dict[str, Any]:
        federation = self.federation
        rows = dict(zip(federation.names, federation.sizes.tolist(), strict=True))
        return {"name": federation.name, "digest": federation.digest, "task": federation.task, "rows": rows}

    def profiles(self) -> Profiles:
        return profiles(self.federation)

    @property
    def loading_seconds(self) -> float:
        return self.scores.trainer.loading_seconds if self.engine else 0.0


def _check_test_set(federation: Federation) -> None:
    assert federation.test is not None
    if len(np.unique(federation.test.targets)) < 2:
        raise InputError(
            f"The target has a single value in all {len(federation.test)} test rows, which cannot tell good "
            "models from bad. Give a larger test set with --test."
        )
