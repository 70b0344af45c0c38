"""Writing a recording from any framework."""

import logging
import math
import os
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from flce.errors import InputError
from flce.recording import manifest as files
from flce.recording.arrays import Arrays, checked_test_set, flatten, is_pair, layout_of
from flce.recording.manifest import Manifest, RoundEntry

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
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        initial: Arrays,
        *,
        strategy: str | None = None,
        strategy_options: Mapping[str, Any] | None = None,
        test: tuple[Any, Any] | None = None,
        source: str = "",
    ) -> None:
        self.directory = Path(directory).expanduser().absolute()
        layout = layout_of(initial)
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
                used = any((self.directory / name).exists() for name in (files.MANIFEST, files.round_file(1)))
                if used and files.read_manifest(self.directory).rounds:
                    self._resume(initial, strategy, options)
                else:
                    self._model = flatten(initial, layout, "The initial model")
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
                    )
                if test is not None and self._manifest.test is None:
                    self._manifest.test = (
                        files.write_array(self.directory / files.TEST_FEATURES, test[0]),
                        files.write_array(self.directory / files.TEST_TARGETS, test[1]),
                    )
                self._publish(self._manifest)
        except OSError as error:
            raise InputError(f"Cannot record in {self.directory}: {error}. Choose another folder.") from None

    @property
    def n_rounds(self) -> int:
        """How many rounds the folder holds."""
        return len(self._manifest.rounds)

    def ends_on(self, model: Arrays) -> bool:
        """Say whether a global model is the one that the next recorded round starts from."""
        return np.array_equal(flatten(model, self._manifest.layout, "The model"), self._model, equal_nan=True)

    def add_round(
        self, clients: Mapping[str, tuple[Arrays, float]], result: Arrays, *, step: int | None = None
    ) -> None:
        """Record one round.

        Args:
            clients: By name, the model that each client sent back and its weight, usually its row count.
                Leave out the absent. A client whose reply is unusable counts as absent, with a warning.
            result: The global model that the server made of them.
            step: The strategy's own count of rounds, if it differs. 1 means that its state started afresh.
        """
        number = self.n_rounds + 1
        if step is not None and step < 1:
            raise InputError(f"Round {number} has step {step}. Steps count from 1.")
        if not (isinstance(clients, Mapping) and all(map(is_pair, clients.values()))):
            raise InputError(
                f"Give the clients of round {number} as a mapping from names to (model, weight)."
            )
        end = flatten(result, self._manifest.layout, f"The result of round {number}")
        rows, weights = [end], {}
        for name, (model, weight) in sorted(clients.items(), key=lambda item: str(item[0])):
            try:
                rows.append(self._update(model, weight))
                weights[str(name)] = float(weight)
            except InputError as error:
                log.warning("Client %r counts as absent from round %d. %s", name, number, error)
        if len(weights) < len(rows) - 1:
            raise InputError(f"Two clients of round {number} have the same name. Give each its own.")
        with self._lock():
            if (self.directory / files.MANIFEST).read_bytes() != self._published:
                raise InputError(
                    f"Round {number} was not recorded: another run has written to {self.directory}. "
                    "Give each run its own folder."
                )
            stored = files.write_array(self.directory / files.round_file(number), np.stack(rows))
            following = self._manifest.rounds[-1].step + 1 if self._manifest.rounds else 1
            entry = RoundEntry(file=stored, step=step or following, weights=weights)
            self._publish(self._manifest.model_copy(update={"rounds": [*self._manifest.rounds, entry]}))
        self._model = end

    def _update(self, model: Arrays, weight: float) -> np.ndarray:
        if not (isinstance(weight, Real) and math.isfinite(weight) and weight > 0):
            raise InputError(f"Its weight is {weight!r}, not a positive number.")
        with np.errstate(all="ignore"):
            update = flatten(model, self._manifest.layout, "Its model") - self._model
        if not np.isfinite(update).all():
            raise InputError("Its update is not finite.")
        return update

    def _resume(self, initial: Arrays, strategy: str | None, options: dict[str, Any]) -> None:
        self._manifest = manifest = files.read_manifest(self.directory)
        last = manifest.rounds[-1]

        def refusal(reason: str) -> InputError:
            return InputError(
                f"Cannot continue the recording in {self.directory} after round {self.n_rounds}: {reason}. "
                "Record a new run in a new folder."
            )

        path, shape = (
            self.directory / files.round_file(self.n_rounds),
            (1 + len(last.weights), manifest.n_params),
        )
        self._model = np.array(files.read_array(path, last.file, refusal, shape)[0])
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
