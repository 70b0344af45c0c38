"""A run's saved models, read on demand and brought to one layout."""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from numpy.linalg import norm
from scipy.optimize import nnls

from flce.core.errors import InputError
from flce.extensions.checkpoints.files import read_checkpoint
from flce.extensions.checkpoints.names import ModelFiles, SavedRun
from flce.extensions.checkpoints.settings import CheckpointSettings
from flce.extensions.checkpoints.weights import read_weights, saved_weights
from flce.recording.arrays import arrange, flatten, layout_of, split
from flce.recording.learnt import learnt_arrays
from flce.recording.replies import MANY_ENTRIES, SAMPLE

log = logging.getLogger("flce")

MUCH_NEARER = 0.02
"""A global model counts as a round's mean if it is within this share of the other candidate's distance."""


@dataclass(frozen=True)
class SavedRound:
    arrays: dict[str, dict[str, np.ndarray]]
    """Each client's model, by the layout's names. Arrays that it did not save are left out."""
    weights: dict[str, float]
    are_weights_assumed: bool = False

    @property
    def shares(self) -> np.ndarray:
        """(clients,): the weights, adding up to 1."""
        weights = np.array(list(self.weights.values()))
        return (weights / weights.sum()).astype(np.float32)


class SavedModels:
    def __init__(self, settings: CheckpointSettings, run: SavedRun) -> None:
        self._settings, self._run = settings, run
        # The server's files come first, since clients may save only the arrays that they train.
        first_clients = run.clients[min(run.clients)].values()
        shards = next(filter(None, [run.initial, *run.global_models.values(), *first_clients]))
        arrays = read_checkpoint(shards, settings.entry).arrays
        self.layout = layout_of(arrays)
        self._example = flatten(arrays, self.layout, str(shards[0]))
        learnt = np.repeat(learnt_arrays(self.layout), [slot.size for slot in self.layout])
        self._learnt = learnt & np.isfinite(self._example)
        if settings.global_pattern is None:
            self._take_out_means()
        self._weights = None if settings.rows is None else read_weights(settings.rows, run)

    def _take_out_means(self) -> None:
        """Treat as the server's any name whose model, in its first round, is a mean of the others'."""
        run, seen = self._run, set[str]()
        server = {} if run.global_models else run.global_models  # A second copy of its model is left out.
        for number, clients in run.clients.items():
            if len(clients) < 3 or seen.issuperset(clients):
                continue
            names = list(clients)
            # A small model is some mean of many clients by chance, but not the same mean in several rounds.
            alike = [
                files for later, files in run.clients.items() if later >= number and files.keys() == {*names}
            ]
            alike = alike[: 1 + 2 * len(names) // max(1, self._learnt.sum())]
            models = np.hstack([[self._sample(self.read_model(files[n])) for n in names] for files in alike])
            for name, model in zip(names, models, strict=True):
                others = models[(models != model).any(axis=1) & np.isfinite(models).all(axis=1)]
                if name not in seen and _shares_in(model, others) is not None:
                    log.info("%r is the mean of the other clients' models, so it counts as the server.", name)
                    for later, files in run.clients.items():
                        if name in files:
                            server[later] = files.pop(name)
            seen.update(names)
        run.clients = {number: clients for number, clients in run.clients.items() if clients}

    def _sample(self, models: np.ndarray) -> np.ndarray:
        return models[..., np.flatnonzero(self._learnt)[:: 1 + len(self._learnt) // SAMPLE]]

    def read_model(self, shards: ModelFiles, rest: np.ndarray | None = None) -> np.ndarray:
        """Return a flat model. Arrays that its file leaves out come from `rest`."""
        arrays = read_checkpoint(shards, self._settings.entry).arrays
        return flatten(arrays, self.layout, str(shards[0]), self._example if rest is None else rest)

    def read_round(self, number: int, start: np.ndarray, result: ModelFiles | None = None) -> SavedRound:
        """Read the clients of a round that began at `start`. One whose training diverged is left out.

        Without row counts, the weights are those that make the saved `result` their mean, or else equal.
        """
        before, models, counts = split(start, self.layout), {}, {}
        for name, shards in self._run.clients[number].items():
            checkpoint = read_checkpoint(shards, self._settings.entry)
            arrays = arrange(checkpoint.arrays, self.layout, str(shards[0]))
            if self._settings.clients_saved == "differences":
                arrays = {key: before[key] + difference for key, difference in arrays.items()}
            # An attention mask may be infinite, but only where the global model's is.
            if any((np.isnan(a) | np.isinf(a) & np.isfinite(before[key])).any() for key, a in arrays.items()):
                log.warning(
                    "%s is not finite, so %r counts as absent from round %d.", shards[0], name, number
                )
            else:
                models[name], counts[name] = arrays, checkpoint.rows
        if self._weights:
            return SavedRound(models, {name: self._weights[number, name] for name in models})
        if not counts or any(rows is not None for rows in counts.values()):
            return SavedRound(models, saved_weights(number, counts))
        equal = SavedRound(models, dict.fromkeys(models, 1.0), are_weights_assumed=len(models) > 1)
        if result and self._settings.strategy in ("fedavg", "fedprox"):
            end = self._sample(self.read_model(result, start))
            shares = _shares_in(end, self._sample(self.stack(equal, start)))
            if shares is not None and shares.all():
                weights = [float(f"{share * len(models):.4g}") for share in shares]
                return SavedRound(models, dict(zip(models, weights, strict=True)))
        return equal

    def stack(self, round_: SavedRound, start: np.ndarray) -> np.ndarray:
        """Return the clients' flat models, as (clients, params)."""
        models = np.empty((len(round_.arrays), len(start)), np.float32)
        for model, (name, arrays) in zip(models, round_.arrays.items(), strict=True):
            model[:] = flatten(arrays, self.layout, name, start)
        return models

    def mean(self, number: int) -> np.ndarray:
        """Return the weighted mean of a round's models, for when the round's start is unknown."""
        round_ = self.read_round(number, self._example)
        if not round_.arrays:
            raise InputError(f"No model of round {number} is finite. Name the first model with --initial.")
        return round_.shares @ self.stack(round_, self._example)

    def check_kind(self, round_: SavedRound, start: np.ndarray) -> None:
        """Refuse files that look like differences, unless the user said what they are."""
        if self._settings.clients_saved or not round_.arrays or self._learnt.sum() < MANY_ENTRIES:
            return
        sizes = norm(self.stack(round_, start)[:, self._learnt], axis=1)
        if (sizes < 0.5 * norm(start[self._learnt])).all():
            raise InputError(
                "The clients' arrays are less than half the size of the global model's, so they may be "
                "differences from it. Add --clients-saved differences or --clients-saved models."
            )

    def results(self) -> dict[int, ModelFiles]:
        """Return the saved global models by the round that each resulted from."""
        shift = 1 if self._globals_saved() == "before" else 0
        results = {number - shift: shards for number, shards in self._run.global_models.items()}
        return results | ({min(self._run.clients) - 1: self._run.initial} if self._run.initial else {})

    def _globals_saved(self) -> str:
        """Say whether the global model numbered r is the one before round r, or the one after it."""
        run, saved = self._run, self._run.global_models
        first, last = min(run.clients), max(run.clients)
        if self._settings.globals_saved or not saved or first - 1 in saved:
            return self._settings.globals_saved or "after"
        if run.initial and first in saved:
            same = np.array_equal(self.read_model(run.initial), self.read_model(saved[first]), equal_nan=True)
            return "before" if same else "after"
        for number in [number for number in run.clients if {number, number + 1} & saved.keys()][:3]:
            if answer := self._nearest_to_mean(number):
                return answer
        if last + 1 in saved:
            return "before"
        raise InputError(
            f"Cannot tell whether {saved[min(saved)][0]} is the global model before or after round "
            f"{min(saved)}. Add --globals-saved before or --globals-saved after."
        )

    def _nearest_to_mean(self, number: int) -> str | None:
        """Answer `_globals_saved` by which global model, if any, is the mean of a round's clients."""
        round_ = self.read_round(number, self._example, self._run.global_models.get(number))
        models = self.stack(round_, self._example)[:, self._learnt]
        mean = round_.shares @ models
        distances = {
            answer: float(norm(self.read_model(self._run.global_models[candidate])[self._learnt] - mean))
            for answer, candidate in (("after", number), ("before", number + 1))
            if candidate in self._run.global_models
        }
        nearest, *others = sorted(distances, key=distances.__getitem__)
        # Without a second candidate, the clients' own distance from their mean sets the scale.
        scale = distances[others[0]] if others else round_.shares @ norm(models - mean, axis=1)
        return nearest if distances[nearest] < MUCH_NEARER * scale else None


def _shares_in(mean: np.ndarray, models: np.ndarray) -> np.ndarray | None:
    """Return the shares w ≥ 0, Σw = 1, by which models (clients, params) average to `mean`, if any."""
    offsets = models.astype(float) - mean
    if len(models) < 2 or not np.isfinite(offsets).all() or not (nearest := norm(offsets, axis=1).min()):
        return None
    # With no more distinct entries than models, some shares would fit by chance.
    if np.unique((offsets / np.abs(offsets).max()).round(4), axis=1).shape[1] <= len(models):
        return None
    equations = np.vstack([offsets.T / nearest, np.ones(len(models))])
    shares, error = nnls(equations, np.append(np.zeros(len(mean)), 1))
    # A real client can lie near a mean of others, so only rounding may be left, in 32 bits or in 16.
    saved = torch.from_numpy(mean)
    halves = [half for half in (torch.bfloat16, torch.float16) if torch.equal(saved.to(half).float(), saved)]
    rounding = torch.finfo(halves[0]).eps if halves else 1e-6
    return shares / shares.sum() if error < min(0.1, rounding * norm(mean) / nearest + 1e-5) else None
