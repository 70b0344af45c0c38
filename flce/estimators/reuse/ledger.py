"""Scores the models of a reuse method, and keeps what a valuation reports about them."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from flce.core.errors import InputError
from flce.core.game import BatchGame
from flce.estimators.estimate import Reuse
from flce.estimators.subsets import default_budget
from flce.games.metered import MeteredGame
from flce.training.history import History, Round

MOST_RECORD_BYTES = 2**25
"""Later evaluations are counted but not kept."""
ALWAYS_AFFORDABLE = 2**10 - 1
"""Scoring is cheap beside training, so by default games of up to ten clients are solved exactly."""


def game_budget(n_clients: int, budget: int | None) -> int:
    """Return the most coalitions to score in one game: the user's budget, or the default."""
    return budget or max(ALWAYS_AFFORDABLE, default_budget(n_clients))


class Ledger:
    """Keeps a row of the learning curve per round, and a capped record of the coalitions scored."""

    def __init__(self, history: History, metric: int) -> None:
        if not history.metrics:
            raise InputError(history.why_unscored)
        self.history = history
        self.metric = metric
        self._curve: list[np.ndarray] = []
        self._evaluations = 0
        n = len(history.clients)
        self._room = MOST_RECORD_BYTES // (n + 12)
        self._kept = [(np.empty(0, dtype=np.int32), np.empty((0, n), dtype=bool), np.empty(0))]

    def follow(self, round_: Round) -> None:
        """Add a round's global model to the learning curve, unless an earlier pass did."""
        if not self._curve:
            self._curve.append(self._score(round_.start, "The initial model"))
        if len(self._curve) == round_.number:
            self._curve.append(self._score(round_.end, f"The global model of round {round_.number}"))

    def game(
        self,
        players: np.ndarray,
        build: Callable[[np.ndarray], Tensor],
        chunk: int,
        number: int,
        budget: int,
    ) -> MeteredGame:
        """Return the game of round `number`, or for 0 of all rounds, among the clients marked in `players`.

        Coalitions' models are built `chunk` at a time. The empty and the grand coalition have the real
        global models' scores, so contributions add up to the real gain even if the replay is imperfect.
        """

        def utilities(coalitions: np.ndarray) -> np.ndarray:
            result, sizes = np.zeros(len(coalitions)), coalitions.sum(axis=1)
            proper = np.flatnonzero((sizes > 0) & (sizes < len(names)))
            for first in range(0, len(proper), chunk):
                rows = proper[first : first + chunk]
                result[rows] = self.history.score(build(coalitions[rows]))[:, self.metric]
            for row in np.flatnonzero(~np.isfinite(result))[:1]:
                members = ", ".join(names[i] for i in np.flatnonzero(coalitions[row]))
                raise InputError(
                    f"The model of coalition {{{members}}} {where} has no finite score: its updates "
                    "diverged. Lower the learning rate, or value the earlier rounds only with --rounds."
                )
            result[sizes == 0], result[sizes == len(names)] = self._ends(number)
            return result

        names = [self.history.clients[i] for i in np.flatnonzero(players)]
        where = f"in round {number}" if number else "after the last round"
        return MeteredGame(BatchGame(names, utilities), budget)

    def keep(self, game: MeteredGame, number: int, players: np.ndarray) -> None:
        """Record what was asked of one game, whose clients are marked in `players` (clients,)."""
        self._evaluations += game.evaluations
        if self._room:
            coalitions, utilities = game.seen()
            # The first game's empty coalition is the initial model; later ones repeat a grand coalition.
            rows = np.flatnonzero(coalitions.any(axis=1) | (len(self._kept) == 1))[: self._room]
            wide = np.zeros((len(rows), len(players)), dtype=bool)
            wide[:, players] = coalitions[rows]
            self._kept.append((np.full(len(rows), number, dtype=np.int32), wide, utilities[rows]))
            self._room -= len(rows)

    def report(self, by_round: np.ndarray | None) -> Reuse:
        rounds, coalitions, utilities = (np.concatenate(parts) for parts in zip(*self._kept, strict=True))
        curve = np.array(self._curve)
        return Reuse(*self._ends(0), curve, by_round, self._evaluations, rounds, coalitions, utilities)

    def _ends(self, number: int) -> tuple[float, float]:
        """Return the utility before and after a round, or for 0 the whole training."""
        if len(self._curve) <= (number or self.history.n_rounds):
            for round_ in self.history:
                self.follow(round_)
        first, last = (number - 1, number) if number else (0, -1)
        return float(self._curve[first][self.metric]), float(self._curve[last][self.metric])

    def _score(self, params: Tensor, what: str) -> np.ndarray:
        scores = self.history.score(params[None])[0]
        if not np.isfinite(scores[self.metric]):
            raise InputError(
                f"{what} has no finite {self.history.metrics[self.metric]}: training diverged. "
                "Lower the learning rate, or value the earlier rounds only with --rounds."
            )
        return scores
