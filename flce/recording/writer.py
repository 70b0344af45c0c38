"""Writing a recording from any framework."""

import logging
import math
import os
from collections.abc import Collection, Mapping
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from flce.core.errors import InputError
from flce.recording import manifest as files
from flce.recording.arrays import (
    ModelArrays,
    arrange,
    checked_test_set,
    flatten,
    is_pair,
    layout_of,
    list_names,
    split,
)
from flce.recording.manifest import Manifest, RoundEntry
from flce.recording.replies import ReplySampler, refuse_differences

log = logging.getLogger("flce")


class Recorder:
    """Appends a federation's rounds to a folder. Each round is on disk when `add_round` returns.

    A folder that already holds a recording is continued, provided that `initial` is the model it ends on.

    Args:
        directory: Where to write.
        initial: The global model that the next round starts from, as a dict or a list of arrays.
        strategy: flce's name for how the server aggregates, or None if it is none of flce's strategies.
        strategy_options: That strategy's parameters, under flce's names.
        test: The server's test features, encoded as in training, and their targets. A recording that is
            continued keeps the test set that it has.
        source: A note on what wrote the recording.
        averaged: The names of arrays that the server averages, where it steps the others by its strategy.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        initial: ModelArrays,
        *,
        strategy: str | None = None,
        strategy_options: Mapping[str, Any] | None = None,
        test: tuple[Any, Any] | None = None,
        source: str = "",
        averaged: Collection[str] = (),
    ) -> None:
        self.directory = Path(directory).expanduser().absolute()
        layout = [slot.model_copy(update={"averaged": slot.name in averaged}) for slot in layout_of(initial)]
        test = None if test is None else checked_test_set(test)
        options = {
            k: v.item() if isinstance(v, np.generic) else v for k, v in (strategy_options or {}).items()
        }
        if strategy is not None:
            check_strategy(strategy, options)
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with self._lock():
                # Rounds without a manifest are a damaged recording, which must not be overwritten.
                used = (self.directory / files.MANIFEST).exists() or any(
                    path.is_file() for path in self.directory.glob("round-*.npy")
                )
                if used and files.read_manifest(self.directory).rounds:
                    self._resume(initial, strategy, options)
                else:
                    self._model = flatten(initial, layout, "The initial model")
                    self._not_finite = ~np.isfinite(self._model)
                    self._manifest = Manifest(
                        format="flce-recording",
                        version=1,
                        source=source,
                        strategy=strategy,
                        strategy_options=options,
                        layout=layout,
                        initial=files.write_array(self.directory / files.INITIAL, self._model),
                        test=None,
                        rounds=[],
                        levelled=True,
                    )
                if test is not None and self._manifest.test is None:
                    self._manifest.test = (
                        files.write_array(self.directory / files.TEST_FEATURES, test[0]),
                        files.write_array(self.directory / files.TEST_TARGETS, test[1]),
                    )
                self._publish(self._manifest)
        except OSError as error:
            raise InputError(f"Cannot record in {self.directory}: {error}. Choose another folder.") from None
        self._sampler = ReplySampler(self._manifest)
        self._unsent: set[str] = set()

    @property
    def n_rounds(self) -> int:
        """How many rounds the folder holds."""
        return len(self._manifest.rounds)

    def ends_on(self, model: ModelArrays) -> bool:
        """Say whether a global model is the one that the next recorded round starts from."""
        flat = flatten(model, self._manifest.layout, "The model", self._model)
        return np.array_equal(flat, self._model, equal_nan=True)

    def add_round(
        self,
        clients: Mapping[str, tuple[ModelArrays, float]],
        result: ModelArrays,
        *,
        step: int | None = None,
        rate: float = 1.0,
    ) -> None:
        """Record one round.

        Args:
            clients: By name, the model that each client sent back and its weight, usually its row count.
                Leave out the absent. A client whose reply is unusable counts as absent, with a warning.
                Named arrays that a model leaves out count as unchanged. Weight differences are refused.
            result: The global model that the server made of them.
            step: The strategy's own count of rounds, if it differs. 1 means that its state started afresh.
            rate: The server's learning rate in this round, as a multiple of the one in `strategy_options`.
        """
        number = self.n_rounds + 1
        if step is not None and step < 1:
            raise InputError(f"Round {number} has step {step}. Steps count from 1.")
        if not (isinstance(clients, Mapping) and all(map(is_pair, clients.values()))):
            raise InputError(
                f"Give the clients of round {number} as a mapping from names to (model, weight)."
            )
        end = flatten(result, self._manifest.layout, f"The result of round {number}", self._model)
        rows, weights = [end], {}
        for name, (model, weight) in sorted(clients.items(), key=lambda item: str(item[0])):
            try:
                rows.append(self._update(model, weight, end))
                weights[str(name)] = float(weight)
            except InputError as error:
                log.warning("Client %r counts as absent from round %d. %s", name, number, error)
        if len(weights) < len(rows) - 1:
            raise InputError(f"Two clients of round {number} have the same name. Give each its own.")
        table = np.stack(rows)
        if weights:
            refuse_differences(self._sampler.sample(number, self._model, table, weights))
        with self._lock():
            if (self.directory / files.MANIFEST).read_bytes() != self._published:
                raise InputError(
                    f"Round {number} was not recorded: another run has written to {self.directory}. "
                    "Give each run its own folder."
                )
            stored = files.write_array(self.directory / files.round_file(number), table)
            following = self._manifest.rounds[-1].step + 1 if self._manifest.rounds else 1
            entry = RoundEntry(file=stored, step=step or following, weights=weights, rate=rate)
            self._publish(self._manifest.model_copy(update={"rounds": [*self._manifest.rounds, entry]}))
        self._model = end

    def _update(self, model: ModelArrays, weight: float, end: np.ndarray) -> np.ndarray:
        if not (isinstance(weight, Real) and math.isfinite(weight) and weight > 0):
            raise InputError(f"Its weight is {weight!r}, not a positive number.")
        layout = self._manifest.layout
        local = flatten(self._completed(arrange(model, layout, "Its model"), end), layout, "Its model")
        with np.errstate(all="ignore"):
            update = local - self._model
        # A constant such as an attention mask of -inf has not changed, though its difference is NaN.
        update[(local == self._model) | (self._not_finite & ~np.isfinite(local))] = 0
        if not np.isfinite(update).all():
            raise InputError("Its update is not finite.")
        return update

    def _completed(self, sent: dict[str, np.ndarray], end: np.ndarray) -> dict[str, np.ndarray]:
        """Add the arrays that a client left out: as the one that they are tied to, or else unchanged."""
        before, after = (split(params, self._manifest.layout) for params in (self._model, end))
        added, unsent = {}, []
        for name in (name for name in before if name not in sent):
            changed = not np.array_equal(before[name], after[name], equal_nan=True)
            tied = [
                other
                for other in sent
                if changed and all(np.array_equal(model[name], model[other]) for model in (before, after))
            ]
            added[name] = sent[tied[0]] if tied else before[name]
            if not tied and name not in self._unsent:
                unsent.append(name)
        if unsent:
            self._unsent.update(unsent)
            log.warning(
                "A client of round %d did not send %s. Arrays that a client leaves out count as unchanged by "
                "it. If it trains them, have it send them.",
                *(self.n_rounds + 1, list_names(unsent)),
            )
        return sent | added

    def _resume(self, initial: ModelArrays, strategy: str | None, options: dict[str, Any]) -> None:
        self._manifest = manifest = files.read_manifest(self.directory)

        def refusal(reason: str) -> InputError:
            return InputError(
                f"Cannot continue the recording in {self.directory} after round {self.n_rounds}: {reason}. "
                "Record a new run in a new folder."
            )

        def damaged(part: str, problem: str) -> InputError:
            return InputError(
                f"Cannot continue the recording, because {part} is damaged: {problem}. "
                "Restore that file from a copy, or record in a new folder."
            )

        def read(part: str, name: str, stored: files.StoredArray, *shape: int) -> np.ndarray:
            return files.read_array(self.directory / name, stored, partial(damaged, part), shape or None)

        first = read("the model before round 1", files.INITIAL, manifest.initial, manifest.n_params)
        self._not_finite = ~np.isfinite(first)
        for name, stored in zip((files.TEST_FEATURES, files.TEST_TARGETS), manifest.test or (), strict=False):
            read("its test set", name, stored)
        for number, entry in enumerate(manifest.rounds, 1):
            shape = 1 + len(entry.weights), manifest.n_params
            rows = read(f"round {number}", files.round_file(number), entry.file, *shape)
        self._model = np.array(rows[0])
        try:
            continues = self.ends_on(initial)
        except InputError:
            continues = False
        if not continues:
            raise refusal("this run does not start from the model that it ends on")
        if (strategy, options) != (manifest.strategy, manifest.strategy_options):
            raise refusal(f"its strategy was {manifest.strategy} with options {manifest.strategy_options}")

    def _publish(self, manifest: Manifest) -> None:
        files.write_manifest(self.directory, manifest)
        self._manifest, self._published = manifest, (self.directory / files.MANIFEST).read_bytes()

    def _lock(self) -> FileLock:
        return FileLock(self.directory / ".lock")


def check_strategy(strategy: str, options: dict[str, Any]) -> None:
    """Refuse a mistake before the first round, rather than when the finished run is valued."""
    from flce.training.settings import Training
    from flce.training.strategies import build_strategy

    build_strategy(Training.parse({"strategy": strategy, "strategy_options": options}))
