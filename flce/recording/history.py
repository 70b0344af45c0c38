"""A recording as the history that gradient reuse and some utilities read."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.recording import manifest as files
from flce.recording.arrays import list_names
from flce.recording.learnt import learnt_arrays, possible_statistics
from flce.recording.manifest import Manifest, RoundEntry, Slot
from flce.recording.masks import MaskCheck
from flce.recording.replies import ReplySampler, near_zero, refuse_differences
from flce.recording.scoring import RecordingScorer
from flce.rounds.history import History, Round
from flce.rounds.replay import replay
from flce.training.server import Server
from flce.training.settings import Training
from flce.training.strategies import State, build_strategy

log = logging.getLogger("flce")

TOLERANCE = 0.01
"""A replayed model may lie this far from the recorded one, relative to the round's change."""


@dataclass(frozen=True)
class _RecordedServer(Server):
    """Flower steps every array, buffers too. A recording says where and when its server did otherwise."""

    layout: list[Slot]
    rate: float = 1.0

    def apply(self, params: Tensor, update: Tensor, state: State, round_number: int) -> tuple[Tensor, State]:
        change, state = self.strategy.step(update, state, round_number)
        layout, change = self.layout, change if self.rate == 1 else self.rate * change
        if any(averaged := [slot.averaged for slot in layout]):
            entries = torch.from_numpy(np.repeat(averaged, [slot.size for slot in layout]))
            change = torch.where(entries, update, change)
        return params + change, state


class RecordedHistory(History):
    """Reads one round at a time, verifies it, and checks that the strategy replays it."""

    def __init__(
        self,
        directory: Path,
        manifest: Manifest,
        initial: np.ndarray,
        scorer: RecordingScorer,
        progress: Progress,
        first_round: int = 1,
    ) -> None:
        self._directory, self._manifest, self._scorer = directory, manifest, scorer
        self._progress = progress
        for number, entry in enumerate(manifest.rounds, 1):
            if problem := files.size_problem(directory / files.round_file(number), entry.file):
                raise self._damaged(number, problem)
        valued = manifest.rounds[first_round - 1 :]
        clients = tuple(sorted({name for entry in valued for name in entry.weights}))
        if not clients:
            raise InputError(
                f"No client took part in any valued round of {directory}, so there is nothing to value. "
                "If clients replied, the warnings of the recorded run say why they counted as absent."
            )
        self._initial = initial
        training = {"strategy": manifest.strategy or "fedavg", "strategy_options": manifest.strategy_options}
        server = _RecordedServer(build_strategy(Training.parse(training)), manifest.n_params, manifest.layout)
        self._server_at = partial(replace, server)
        range_ = {"first_round": first_round} if first_round > 1 else {}
        super().__init__(
            clients,
            server,
            len(valued),
            self._read_rounds,
            partial(self._model_after, first_round - 1),
            scorer,
            first_round,
            digest(manifest.model_dump(mode="json", exclude_defaults=True) | range_, scorer.digest),
            {"strategy": training["strategy"], "strategy_assumed": manifest.strategy is None, **range_},
            learnt=self._mark_learnt,
            limit_threads=scorer.limit_threads,
            last_predictor=lambda: scorer.predictor(self._model_after(len(manifest.rounds))),
        )
        learnt, sizes = learnt_arrays(manifest.layout), [slot.size for slot in manifest.layout]
        self._possible_statistics = possible_statistics(manifest.layout)
        if scorer.buffers is not None and not all(scorer.buffers):
            learnt, self._possible_statistics = [not buffer for buffer in scorer.buffers], []
        self._learnt = None if all(learnt) else torch.from_numpy(np.repeat(learnt, sizes))
        self._integers = torch.from_numpy(np.repeat([slot.integer for slot in manifest.layout], sizes))
        self._checked = False
        if manifest.source.startswith("Flower"):
            _warn_of_split_clients(self.clients)
        if manifest.strategy is None:
            log.warning(
                "flce does not know this recording's strategy (%s), and assumes that it averages updates by "
                "their weights. Set --strategy if another fits better.",
                manifest.source or "not named",
            )

    @property
    def attendance(self) -> dict[int, list[str]]:
        """Who took part in each valued round, by the round's number in the recording."""
        return {number: sorted(entry.weights) for number, entry in self._valued()}

    def _read_rounds(self) -> Iterator[Round]:
        start, state = self.initial(), self._first_state
        gaps: dict[int, float] = {}
        sampler, masks, shrunk = ReplySampler(self._manifest), MaskCheck(), set[str]()
        self._progress.start("Rounds", self.n_rounds)
        for number, entry in self._valued():
            if entry.step == 1:
                state = self.server.init(start[None])
            rows = self._read(number)
            if entry.weights and not self._checked:
                replies = sampler.sample(number, start.numpy(), rows, entry.weights)
                masks.add(replies)
                refuse_differences(replies)
                shrunk.update(near_zero(replies))
            round_ = self._round(number, start, state, rows)
            del rows
            if entry.weights:
                active, everyone = round_.without_absent(), np.ones((1, len(entry.weights)), bool)
                replayed, state = replay(self, active, everyone, start[None], state)
                if not self._checked:
                    gaps[number] = _gap(replayed[0], active, self._integers)
            yield round_
            start = round_.end
            self._progress.advance(1)
        if not self._checked:
            masks.finish()
            self._report(gaps, sorted(shrunk))

    def _mark_learnt(self) -> Tensor | None:
        if self._possible_statistics:
            log.warning(
                "The recorded arrays have no names, and those at positions %s may be a normalisation layer's "
                "statistics, which distort comparisons of updates. Add --model, or record arrays by name.",
                list_names(self._possible_statistics),
            )
            self._possible_statistics = []
        return self._learnt

    def _valued(self) -> Iterator[tuple[int, RoundEntry]]:
        return enumerate(self._manifest.rounds[self.first_round - 1 :], self.first_round)

    def _model_after(self, number: int) -> Tensor:
        return torch.tensor(self._read(number)[0] if number else self._initial)

    @cached_property
    def _first_state(self) -> State:
        """The strategy's state before the first valued round, from a replay of the rounds before it."""
        start = self._model_after(0)
        state = self.server.init(start[None])
        if not state:
            return state
        for number, entry in enumerate(self._manifest.rounds[: self.first_round - 1], 1):
            if entry.step == 1:
                state = self.server.init(start[None])
            stored = torch.tensor(self._read(number))
            if entry.weights:
                weights = np.array(list(entry.weights.values()))
                server = self._server_at(rate=entry.rate)
                round_ = Round(number, start, stored[1:], weights, state, stored[0], entry.step, server)
                state = replay(self, round_, np.ones((1, len(weights)), bool), start[None], state)[1]
            start = stored[0]
        return state

    def _read(self, number: int) -> np.ndarray:
        entry = self._manifest.rounds[number - 1]
        path, shape = self._directory / files.round_file(number), (1 + len(entry.weights), len(self._initial))
        return files.read_array(path, entry.file, partial(self._damaged, number), shape)

    def _round(self, number: int, start: Tensor, state: State, stored: np.ndarray) -> Round:
        entry = self._manifest.rounds[number - 1]
        position = {client: i for i, client in enumerate(self.clients)}
        rows = [position[client] for client in entry.weights]
        # Pages of np.zeros take no memory until they are written, so absent clients cost nothing.
        updates, weights = np.zeros((len(self.clients), len(start)), np.float32), np.zeros(len(self.clients))
        updates[rows], weights[rows] = stored[1:], list(entry.weights.values())
        place, end = number - self.first_round + 1, torch.tensor(stored[0])
        server = self._server_at(rate=entry.rate)
        return Round(place, start, torch.from_numpy(updates), weights, state, end, entry.step, server)

    def _damaged(self, number: int, problem: str) -> InputError:
        earlier = f", or value the rounds before it with --rounds {number - 1}" * (number > self.first_round)
        return InputError(f"Round {number} is damaged: {problem}. Copy the recording again{earlier}.")

    def _report(self, gaps: dict[int, float], shrunk: list[str]) -> None:
        self._checked = True
        wrong = [number for number, gap in gaps.items() if gap > TOLERANCE]
        self.diagnostics.update(replay_gap=max(gaps.values()), rounds_not_replayed=len(wrong))
        if wrong:
            log.warning(
                "%s does not replay the recorded model in %d of %d rounds, first in round %d (off by %.0f%% "
                "of that round's change). Coalitions' models are therefore approximate. Set --strategy and "
                "--strategy-option to what the server ran.",
                *(self.diagnostics["strategy"], len(wrong), self.n_rounds, wrong[0], 100 * gaps[wrong[0]]),
            )
        if shrunk:
            log.warning(
                "%s sent models of less than half the global model's size. If those are weight differences, "
                "the contributions are wrong: record the global model plus each difference.",
                list_names(shrunk),
            )
        if self._scorer.scored_all_alike:
            log.warning(
                "Every model got the same score, so every contribution is 0. Check that training changed the "
                "model, and that `evaluate` or the model's forward uses the recorded arrays."
            )


def _gap(replayed: Tensor, round_: Round, integers: Tensor) -> float:
    """Return the replay's error relative to the round's change, which is floored at float32's rounding.

    Integers and entries that no client changed are left out: a mask of -1e9 would drown all the rest.
    """
    trained = round_.updates.any(dim=0) & ~integers
    kept = trained if trained.any() else round_.start.isfinite() & ~integers
    start, end = round_.start[kept], round_.end[kept]
    error = (replayed[kept] - end).abs()
    for half in (torch.bfloat16, torch.float16):
        if torch.equal(end.to(half).float(), end):  # The server rounded its model to this type.
            error = (error - torch.finfo(half).eps * end.abs()).clamp(min=0)
            break
    scale = (end - start).norm() + 1e-4 * end.norm() + 1e-30
    return float((error.norm() / scale).nan_to_num(1.0, 1.0))


def _warn_of_split_clients(clients: tuple[str, ...]) -> None:
    """Point out names that `flce.flower.record` made from another client's name and a node id."""
    for client in clients:
        if (parts := re.fullmatch(r"(.+) \([0-9a-f]+\)", client)) and parts[1] in clients:
            log.warning(
                "%r and %r may be one client that reconnected under a new node id. If so, join them with "
                "--owner, and list both ids under one name in record's `names` for the next run.",
                *(parts[1], client),
            )
