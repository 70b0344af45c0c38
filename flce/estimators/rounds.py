"""One training's rounds, as a method reads them. Every game that it plays is recorded for verification."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from flce.core.errors import InputError
from flce.core.game import BatchGame, empty_and_grand
from flce.core.valuation import Record
from flce.estimators.estimate import Estimate, Reuse
from flce.estimators.subsets import default_budget
from flce.games.metered import MeteredGame
from flce.rounds.history import DIVERGENCE_REMEDY, History, Inspector, Round
from flce.rounds.replay import StepsOfRound, adding_steps, best_along, rebuild, replay_all
from flce.rounds.scored import ScoredRounds

if TYPE_CHECKING:
    from torch import Tensor

    from flce.estimators.score_log import ScoreLog

MOST_RECORD_BYTES = 2**25
"""The size of the record of evaluations. Once it is full, further ones are counted but not kept."""
ALWAYS_AFFORDABLE = 2**10 - 1
"""Scoring is cheap beside training, so by default games of up to ten clients are solved exactly."""
ROUND_FLOATS = 2**22
"""A round's models are rebuilt and scored in chunks of about this many parameters."""
TRAINING_FLOATS = 2**24
"""Whole trainings are replayed in chunks of about this many parameters. Each chunk reads all rounds."""
INSPECTION = "flce.extensions.baselines.inspection:inspect_history"
"""It is loaded only if a method looks inside the model."""


class RoundView:
    """One round. Models are flat tensors. It can be used until the next round is read."""

    def __init__(self, rounds: Rounds, round_: Round) -> None:
        self.number = round_.number
        """Its number, from 1."""
        self.present = round_.present
        """(clients,): who took part. It may be nobody."""
        self._rounds, self._round = rounds, round_

    def game(self, steps: StepsOfRound | None = None) -> MeteredGame:
        """Return the game among the clients that took part, whose `budget` says how much may be asked.

        v(S) is the score of the model that the server would have made from S's updates alone, so v(empty)
        is the score of the model that the round started from. With `steps`, v(S) scores that model plus the
        steps of S's members, and v(everyone) does too.
        """
        history, active = self._rounds._history, self._round.without_absent()
        chunk = max(1, ROUND_FLOATS // len(active.start))
        self._rounds._own_steps = steps is not None
        build: Callable[[np.ndarray], Tensor]
        if isinstance(history, ScoredRounds):
            build = partial(history.labels, self.number, self.present)
        elif steps is None:
            build = partial(rebuild, history, active)
        else:
            build = adding_steps(history, active, steps)
        return self._rounds._open_game(self.number, self.present, build, chunk)

    def models(self, coalitions: np.ndarray) -> Tensor:
        """Return the models (coalitions, params) that `game()` scores, for coalitions of those present."""
        active, rows = self._raw().without_absent(), np.flatnonzero(coalitions.any(axis=1))
        models = active.start.repeat(len(coalitions), 1)
        if len(rows):
            models[rows] = rebuild(self._rounds._history, active, coalitions[rows])
        return models

    @property
    def start(self) -> Tensor:
        """(params,): the global model that the clients were sent."""
        return self._raw().start

    @property
    def end(self) -> Tensor:
        """(params,): the global model that the round produced."""
        return self._raw().end

    @property
    def updates(self) -> Tensor:
        """(clients, params): each client's model minus `start`; zeros for the absent."""
        return self._raw().updates

    @property
    def weights(self) -> np.ndarray:
        """(clients,): each client's share of the round's rows; 0 for the absent."""
        weights = self._raw().weights
        return np.asarray(weights / (weights.sum() or 1))

    def _raw(self) -> Round:
        self._rounds._reads_models = True
        return self._round


class Rounds:
    """Iterate to get each round in turn. Only one is in memory at a time."""

    def __init__(
        self, history: History, metric: int, budget: int | None, score_log: ScoreLog | None = None
    ) -> None:
        if not history.metrics:
            raise InputError(history.scorer.why_unscored)
        self.clients = history.clients
        """The clients' names, in the order of every array's client axis."""
        self.attendance = np.zeros((history.n_rounds, len(self.clients)), dtype=bool)
        """(rounds, clients): who took part in the rounds that have been read so far."""
        self._history, self._metric, self._budget = history, metric, budget
        self._curve: list[np.ndarray] = []
        self._score_log = score_log
        self._scored: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
        """With a score log: by game in use, the coalitions scored and their entries."""
        self._games: dict[int, tuple[MeteredGame, np.ndarray]] = {}
        """By round, the games in use and who plays them. 0 stands for the game of all rounds."""
        self._unplayed: set[int] = set()
        """The rounds that had participants, and whose game the method has not played."""
        self._reads_models, self._evaluations = False, 0
        self._own_steps = False
        """Whether the method says what each client adds, so that no coalition has the real global model."""
        self._plays_best = False
        """Whether its game of all rounds has such steps. The record can then replay it beside the rounds'."""
        n = len(self.clients)
        self._rows_left = MOST_RECORD_BYTES // (n + 12)
        self._record = [(np.empty(0, dtype=np.int32), np.empty((0, n), dtype=bool), np.empty(0))]

    def __len__(self) -> int:
        return self._history.n_rounds

    def __iter__(self) -> Iterator[RoundView]:
        for round_ in self._read_rounds():
            yield RoundView(self, round_)
            self._record_game(round_.number)

    def game(self, steps: StepsOfRound | None = None) -> MeteredGame:
        """Return the game of all rounds: v(S) is the score of the initial model plus S's updates of each.

        With `steps`, S's members' steps are added up, and v(S) is the best score along the way.
        """
        history, everyone = self._history, np.ones(len(self.clients), dtype=bool)
        chunk = max(1, TRAINING_FLOATS // len(history.initial()))
        self._own_steps = self._plays_best = steps is not None
        build: Callable[[np.ndarray], Tensor]
        if isinstance(history, ScoredRounds):
            build = partial(history.labels, 0, everyone)
        else:
            build = self._replay if steps is None else partial(best_along, history, steps, self._metric)
        return self._open_game(0, everyone, build, chunk)

    def score(self, models: Tensor) -> np.ndarray:
        """Return the utility of each of some flat models (models, params)."""
        self._reads_models = True
        self._evaluations += len(models)
        return self._entries(models)[:, 0]

    def recalls(self, models: Tensor) -> np.ndarray:
        """Return each model's recall (models, classes) of each class that the test set holds."""
        self._reads_models = True
        self._evaluations += len(models)
        return self._history.scorer.recalls(models)

    def gradient(self, model: Tensor, along: Tensor | None = None) -> Tensor:
        """Return the gradient (params,) of the mean test loss or, given `along`, Hessian · along."""
        self._evaluations += 1
        with self._history.limit_threads():
            gradient = self._inspector.gradient(model, along)
        if not gradient.isfinite().all():
            raise InputError(f"The test loss has no finite gradient: training diverged. {DIVERGENCE_REMEDY}")
        return gradient

    def score_on_client(self, model: Tensor, client: int) -> float:
        """Return the task's default metric on the training rows of the client at one position."""
        self._evaluations += 1
        with self._history.limit_threads():
            return self._inspector.score_on_client(model, client)

    def class_sums(self, model: Tensor) -> np.ndarray:
        """Return the sums (clients + 1, classes, width) of the rows' embeddings, with the test set's last."""
        self._evaluations += len(self.clients) + 1
        with self._history.limit_threads():
            return self._inspector.class_sums(model)

    def budget(self, n_clients: int) -> int:
        """Return the most coalitions to score in one game of so many clients."""
        return self._budget or max(ALWAYS_AFFORDABLE, default_budget(n_clients))

    def learnt(self, vectors: Tensor) -> Tensor:
        """Return the trainable part of models or updates (..., params), without buffers."""
        return self._history.trainable(vectors)

    def complete(self, estimate: Estimate) -> Estimate:
        """Add the learning curve and the record of the games to what the method returned. flce calls this."""
        by_round = None if estimate.by_round is None else np.asarray(estimate.by_round, dtype=float)
        if by_round is not None and by_round.shape != (len(self), len(self.clients)):
            raise InputError(
                f"by_round must have a row per round and a column per client, not {by_round.shape}."
            )
        self._ends(0)  # This completes the learning curve.
        for number in list(self._games):
            self._record_game(number)
        numbers, coalitions, utilities = map(np.concatenate, zip(*self._record, strict=True))
        if by_round is None:
            played_all = set(numbers.tolist()) == {0} and not self._plays_best
        else:
            played_all = not self._unplayed and (self._plays_best or 0 not in numbers)
        diagnostics = {**self._history.diagnostics, **estimate.diagnostics}
        if self._own_steps:
            diagnostics["own_steps"] = True
        if self._reads_models or not played_all:
            diagnostics["replayable"] = False  # The record alone cannot give the contributions again.
        columns = {"repeat": np.zeros(len(numbers), int), "round": numbers, "utility": utilities}
        curve = dict(zip(self._history.metrics, np.transpose(self._curve).tolist(), strict=True))
        record = Record(coalitions, columns, curve, by_round, from_rounds=True)
        reuse = Reuse(record, self._evaluations, self._score_log)
        return replace(estimate, diagnostics=diagnostics, reuse=reuse)

    @cached_property
    def _inspector(self) -> Inspector:
        self._reads_models = True
        return self._history.inspector or pkgutil.resolve_name(INSPECTION)(self._history)

    def _read_rounds(self) -> Iterator[Round]:
        """Read the rounds. On the first pass, add each global model to the learning curve."""
        for round_ in self._history:
            self.attendance[round_.number - 1] = round_.present
            if self._score_log:
                self._score_log.note_round(round_)
            if not self._curve:
                self._curve.append(self._score_global(round_.start, "The initial model"))
            if len(self._curve) == round_.number:
                number = round_.number + self._history.first_round - 1
                self._curve.append(self._score_global(round_.end, f"The global model of round {number}"))
                self._unplayed |= {round_.number} if round_.present.any() else set()
            yield round_

    def _replay(self, coalitions: np.ndarray) -> Tensor:
        return replay_all(self._history, self._read_rounds(), coalitions)

    def _open_game(
        self, number: int, players: np.ndarray, build: Callable[[np.ndarray], Tensor], chunk: int
    ) -> MeteredGame:
        """Return a game whose coalitions' models are built `chunk` at a time.

        The empty and the grand coalition have the real global models' scores, so contributions add up to the
        real gain even if the replay is imperfect.
        """

        def utilities(coalitions: np.ndarray) -> np.ndarray:
            result, sizes = np.zeros(len(coalitions)), coalitions.sum(axis=1)
            is_grand = (sizes == len(names)) & (not self._own_steps)
            proper = np.flatnonzero((sizes > 0) & ~is_grand)
            for first in range(0, len(proper), chunk):
                rows = proper[first : first + chunk]
                entries = self._entries(build(coalitions[rows]))
                result[rows] = entries[:, 0]
                if self._score_log:
                    self._scored.setdefault(number, []).append((coalitions[rows], entries))
            for row in np.flatnonzero(~np.isfinite(result))[:1]:
                members = ", ".join(names[i] for i in np.flatnonzero(coalitions[row]))
                raise InputError(
                    f"The model of coalition {{{members}}} {where} has no finite score: its updates "
                    f"diverged. {DIVERGENCE_REMEDY}"
                )
            result[sizes == 0], result[is_grand] = self._ends(number)
            return result

        names = [self.clients[i] for i in np.flatnonzero(players)]
        if not names:
            raise InputError(f"Nobody took part in round {number}, so it has no game. Check `present` first.")
        where = f"in round {number + self._history.first_round - 1}" if number else "after the last round"
        budget = self.budget(len(names))
        return self._games.setdefault(number, (MeteredGame(BatchGame(names, utilities), budget), players))[0]

    def _record_game(self, number: int) -> None:
        """Record what was asked of one game, and let go of it: it holds its round's updates."""
        if number not in self._games:
            return
        game, players = self._games.pop(number)
        self._unplayed.discard(number)
        game.budget = None
        ends = empty_and_grand(game.n_clients)
        game(ends)  # Verification needs these two.
        if self._score_log:
            models = [self._score_log.globals[i] for i in ((number - 1, number) if number else (0, -1))]
            kept = 1 if self._own_steps else 2  # With own steps, the grand coalition was scored too.
            scored = zip((ends[:kept], np.array(models[:kept])), *self._scored.pop(number, []), strict=True)
            self._score_log.note_game(number, players, *map(np.concatenate, scored))
        self._evaluations += game.evaluations
        if self._rows_left:
            coalitions, utilities = game.seen()
            # The first game's empty coalition is the initial model; later ones repeat a grand coalition.
            keeps_empty = len(self._record) == 1 or self._own_steps
            rows = np.flatnonzero(coalitions.any(axis=1) | keeps_empty)[: self._rows_left]
            all_clients = np.zeros((len(rows), len(players)), dtype=bool)
            all_clients[:, players] = coalitions[rows]
            self._record.append((np.full(len(rows), number, dtype=np.int32), all_clients, utilities[rows]))
            self._rows_left -= len(rows)

    def _ends(self, number: int) -> tuple[float, float]:
        """Return the utility before and after a round, or for 0 the whole training."""
        if len(self._curve) <= (number or len(self)):
            for _ in self._read_rounds():
                pass
        first, last = (number - 1, number) if number else (0, -1)
        return float(self._curve[first][self._metric]), float(self._curve[last][self._metric])

    def _entries(self, models: Tensor) -> np.ndarray:
        """Return (models, entries): the utilities, and with a score log their noise and parts too."""
        if self._score_log:
            return self._score_log.score(models)
        return self._history.score(models)[:, [self._metric]]

    def _score_global(self, params: Tensor, what: str) -> np.ndarray:
        scores = self._history.score(params[None])[0]
        if not np.isfinite(scores[self._metric]):
            metric = self._history.metrics[self._metric]
            raise InputError(f"{what} has no finite {metric}: training diverged. {DIVERGENCE_REMEDY}")
        if self._score_log:
            self._score_log.globals.append(self._score_log.score(params[None])[0])
        return scores
