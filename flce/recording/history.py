"""A recording as the history that gradient reuse and the cosine utility read."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flce.data.federation import digest
from flce.errors import InputError
from flce.progress import Progress
from flce.recording import manifest as files
from flce.recording.manifest import Manifest
from flce.recording.scoring import Scorer
from flce.training.history import History, Round
from flce.training.server import Server
from flce.training.settings import Training
from flce.training.strategies import State, build_strategy
from flce.training.threads import torch_threads

log = logging.getLogger("flce")

TOLERANCE = 0.01
"""A replayed model may lie this far from the recorded one, relative to the round's change."""
STATISTICS = ("running_mean", "running_var", "moving_mean", "moving_variance")
"""How torch and Keras name the arrays in which a normalisation layer keeps statistics."""


class RecordedHistory(History):
    """Reads one round at a time, verifies it, and checks that the strategy replays it."""

    def __init__(
        self,
        directory: Path,
        manifest: Manifest,
        initial: np.ndarray,
        scorer: Scorer,
        threads: int | None,
        progress: Progress,
    ) -> None:
        self._directory, self._manifest, self._scorer = directory, manifest, scorer
        self._threads, self._progress = threads, progress
        for number, entry in enumerate(manifest.rounds, 1):
            if problem := files.size_problem(directory / files.round_file(number), entry.file):
                raise self._damaged(number, problem)
        self.clients = tuple(sorted({name for entry in manifest.rounds for name in entry.weights}))
        if not self.clients:
            raise InputError(
                f"No client took part in any round of {directory}, so there is nothing to value."
            )
        self.n_rounds = len(manifest.rounds)
        self._initial = initial
        training = {"strategy": manifest.strategy or "fedavg", "strategy_options": manifest.strategy_options}
        # Flower steps every array, buffers too, so here all of them count as the strategy's parameters.
        self.server = Server(build_strategy(Training.parse(training)), manifest.n_params)
        self.metrics, self.own_metric = scorer.metrics, scorer.own_metric
        self.why_unscored = scorer.why_unscored
        self.digest = digest(manifest.model_dump(mode="json"), scorer.digest)
        self.diagnostics = {"strategy": training["strategy"], "strategy_assumed": manifest.strategy is None}
        learnt = [not (slot.integer or slot.name.endswith(STATISTICS)) for slot in manifest.layout]
        sizes = [slot.size for slot in manifest.layout]
        self._learnt = None if all(learnt) else torch.from_numpy(np.repeat(learnt, sizes))
        self._checked = False
        if manifest.strategy is None:
            log.warning(
                "flce does not know this recording's strategy (%s), and assumes that it averages updates by "
                "their weights. Set --strategy if another fits better.",
                manifest.source or "not named",
            )

    def __iter__(self) -> Iterator[Round]:
        start = self.initial()
        state = self.server.init(start[None])
        gaps: dict[int, float] = {}
        alike: list[int] = []
        self._progress.start("Rounds", self.n_rounds)
        for number, entry in enumerate(self._manifest.rounds, 1):
            if entry.step == 1:
                state = self.server.init(start[None])
            round_ = self._round(number, start, state)
            if entry.weights:
                active = round_.without_absent()
                replayed, state = self.replay(
                    active, np.ones((1, len(entry.weights)), bool), start[None], state
                )
                if not self._checked:
                    gaps[number] = _gap(replayed[0], round_)
                    alike += [number] * _all_alike(active.updates)
            yield round_
            start = round_.end
            self._progress.advance(1)
        if not self._checked:
            self._report(gaps, alike)

    def score(self, params: Tensor) -> np.ndarray:
        with self.limit_threads():
            return self._scorer.score(params)

    def concordance(self, params: Tensor) -> np.ndarray:
        with self.limit_threads():
            shares = self._scorer.regression_concordance(params)
        return super().concordance(params) if shares is None else shares

    def initial(self) -> Tensor:
        return torch.tensor(self._initial)

    def trainable(self, params: Tensor) -> Tensor:
        return params if self._learnt is None else params[..., self._learnt]

    def limit_threads(self) -> AbstractContextManager[None]:
        return torch_threads(self._threads)

    def _round(self, number: int, start: Tensor, state: State) -> Round:
        entry = self._manifest.rounds[number - 1]
        path, shape = self._directory / files.round_file(number), (1 + len(entry.weights), len(start))
        stored = files.read_array(path, entry.file, partial(self._damaged, number), shape)
        position = {client: i for i, client in enumerate(self.clients)}
        rows = [position[client] for client in entry.weights]
        # Pages of np.zeros take no memory until they are written, so absent clients cost nothing.
        updates, weights = np.zeros((len(self.clients), len(start)), np.float32), np.zeros(len(self.clients))
        updates[rows], weights[rows] = stored[1:], list(entry.weights.values())
        return Round(
            number, start, torch.from_numpy(updates), weights, state, torch.tensor(stored[0]), entry.step
        )

    def _damaged(self, number: int, problem: str) -> InputError:
        earlier = f", or value the rounds before it with --rounds {number - 1}" if number > 1 else ""
        return InputError(f"Round {number} is damaged: {problem}. Copy the recording again{earlier}.")

    def _report(self, gaps: dict[int, float], alike: list[int]) -> None:
        self._checked = True
        wrong = [number for number, gap in gaps.items() if gap > TOLERANCE]
        self.diagnostics = {
            **self.diagnostics,
            "replay_gap": max(gaps.values()),
            "rounds_not_replayed": len(wrong),
        }
        if wrong:
            log.warning(
                "%s does not replay the recorded model in %d of %d rounds, first in round %d (off by %.0f%% "
                "of that round's change). Coalitions' models are therefore approximate. Set --strategy and "
                "--strategy-option to what the server ran.",
                *(self.diagnostics["strategy"], len(wrong), self.n_rounds, wrong[0], 100 * gaps[wrong[0]]),
            )
        if alike:
            log.warning(
                "All clients' updates are identical in %d rounds, first in round %d. Secure aggregation does "
                "that: it hides each client's own update, and the contributions then mean nothing.",
                *(len(alike), alike[0]),
            )


def _gap(replayed: Tensor, round_: Round) -> float:
    """Return the replay's error relative to the round's change, which is floored at float32's rounding."""
    scale = (round_.end - round_.start).norm() + 1e-4 * round_.end.norm() + 1e-30
    return float(((replayed - round_.end).norm() / scale).nan_to_num(1.0, 1.0))


def _all_alike(updates: Tensor) -> bool:
    return (
        len(updates) > 1 and all(torch.equal(updates[0], u) for u in updates[1:]) and bool(updates[0].any())
    )
