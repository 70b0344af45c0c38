"""Turning the checkpoints of a finished run into a recording, with one round in memory at a time."""

import logging
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.extensions.checkpoints.models import SavedModels
from flce.extensions.checkpoints.names import ModelFiles, SavedRun, find_checkpoints
from flce.extensions.checkpoints.settings import CheckpointSettings
from flce.recording.arrays import split, unflatten
from flce.recording.writer import Recorder
from flce.training.server import Server
from flce.training.settings import Training
from flce.training.strategies import build_strategy

log = logging.getLogger("flce")


@dataclass(frozen=True)
class Recorded:
    """What went into a recording. Rounds have the numbers that the files gave them."""

    rounds: list[int]
    rebuilt_rounds: list[int]
    """Those whose global model was not saved, and was computed from the clients' models."""
    rounds_by_client: dict[str, int]
    rows: dict[str, float]
    """Each client's weight in its last round."""


def record_checkpoints(settings: CheckpointSettings, progress: Progress | None = None) -> Recorded:
    """Write the recording whole, or not at all."""
    output = settings.output.expanduser().resolve()
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"--output {settings.output} is in use. Give a new folder for the recording.")
    run = find_checkpoints(settings)
    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{output.name}-", dir=output.parent) as scratch:
        unfinished = Path(scratch, "recording")
        recorded = _record(settings, run, unfinished, progress or Progress())
        unfinished.replace(output)
    return recorded


def _record(settings: CheckpointSettings, run: SavedRun, folder: Path, progress: Progress) -> Recorded:
    choices: dict[str, Any] = {"strategy": settings.strategy, "strategy_options": settings.strategy_options}
    strategy = build_strategy(Training.parse(choices))
    saved = SavedModels(settings, run)
    results = saved.results()
    _check_gaps(list(run.clients), results)
    numbers, model = _start(settings, list(run.clients), saved, results)
    rebuilt = [number for number in numbers if number not in results]
    recorder = Recorder(folder, unflatten(model, saved.layout), source="Checkpoints", **choices)
    server = Server(strategy, len(model))
    state = server.init(torch.from_numpy(model)[None])
    counts, rows = Counter[str](), dict[str, float]()
    progress.start("Rounds", len(numbers))
    for number in numbers:
        step = number - min(run.clients) + 1
        if number != numbers[0] and number - 1 not in run.clients:
            model = saved.read_model(results[number - 1], model)
            recorder.add_round({}, split(model, saved.layout), step=step - 1)
        round_ = saved.read_round(number, model, results.get(number))
        if round_.are_weights_assumed:
            log.warning("No row counts were found, so clients weigh the same. If they did not, add --rows.")
        if number == numbers[0]:
            saved.check_kind(round_, model)
        if rebuilt and round_.arrays:  # A strategy's state must follow every round, saved or not.
            start = torch.from_numpy(model)[None]
            updates = torch.from_numpy(saved.stack(round_, model)).sub_(start).nan_to_num_(0)[None]
            ends, state = server.aggregate(start, updates, torch.from_numpy(round_.shares)[None], state, step)
            model = ends[0].numpy()
            del updates
        if number in results:
            model = saved.read_model(results[number], model)
        clients = {name: (round_.arrays[name], weight) for name, weight in round_.weights.items()}
        recorder.add_round(clients, split(model, saved.layout), step=step)
        counts.update(list(clients))
        rows |= round_.weights
        del round_, clients
        progress.advance(1)
    if not counts:
        raise InputError(f"No client's model in {settings.folder} is finite, so there is nothing to value.")
    return Recorded(numbers, rebuilt, dict(sorted(counts.items())), dict(sorted(rows.items())))


def _check_gaps(numbers: list[int], results: dict[int, ModelFiles]) -> None:
    for last, number in pairwise(numbers):
        if number - 1 == last:
            continue
        if number - 1 not in results:
            raise InputError(
                f"No client has a checkpoint between rounds {last} and {number}, and the global model that "
                f"round {number} started from is missing too. Add those files, or number the rounds "
                "one by one."
            )
        log.warning(
            "No client has a checkpoint between rounds %d and %d, so nobody is credited with that time.",
            *(last, number),
        )


def _start(
    settings: CheckpointSettings, numbers: list[int], saved: SavedModels, results: dict[int, ModelFiles]
) -> tuple[list[int], np.ndarray]:
    """Return the rounds that can be valued, and the model that the first of them started from."""
    first, *later = numbers
    if first - 1 in results:
        return numbers, saved.read_model(results[first - 1])
    if later and later[0] - 1 in results:
        model = saved.read_model(results[later[0] - 1])
    elif later and settings.strategy in ("fedavg", "fedprox") and settings.clients_saved != "differences":
        model = saved.mean(first)
    else:
        raise InputError(f"Found no model that round {first} started from. Name its file with --initial.")
    log.warning(
        "Found no model that round %d started from, so nobody is credited with that round. "
        "To include it, name that model's file with --initial.",
        first,
    )
    return later, model
