"""The measurements. Each runs in a process of its own, so that its peak memory is its own."""

import cProfile
import gc
import logging
import math
import os
import pstats
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from logging.handlers import BufferingHandler
from multiprocessing import get_context
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np

import flce
from benchmarks.fixed_work import load_dataset
from flce.data.builtin.catalogue import dataset_config
from flce.data.federation import Federation, Samples
from flce.training.batches import _shuffle_ahead
from flce.training.settings import Training

T = TypeVar("T")

MOST_REPEATS, SECONDS_FOR_REPEATS = 15, 40.0
PLAIN = 0
"""Stands among the thread counts for the plain loop on one thread."""

CPU_TIME = "FLCE_BENCHMARK_CPU_TIME"
"""The environment variable that tells every process to count CPU time instead of wall time."""


def clock() -> float:
    return time.process_time() if CPU_TIME in os.environ else time.perf_counter()


@dataclass(frozen=True)
class Data:
    """A data set under label skew and the paper's settings."""

    name: str
    clients: int = 8
    copies: int = 1
    """How many times each client's rows, and the test set's, are repeated."""

    def load(self) -> Federation:
        if self.name == "creditcard":
            return _synthetic_credit_card(self.clients)
        federation = load_dataset(self.name, clients=self.clients, partition="label")
        if self.copies == 1:
            return federation

        def repeat(samples: Any) -> Samples:
            return samples.take(np.tile(np.arange(len(samples)), self.copies))

        clients = {name: repeat(samples) for name, samples in federation.clients.items()}
        return replace(federation, clients=clients, test=repeat(federation.test))


@dataclass(frozen=True)
class Timing:
    runs: dict[int, list[float]]
    """Each pass's time, by the number of threads."""
    grand_utility: dict[int, float]
    peak_bytes: int

    def seconds(self, threads: int) -> float:
        return statistics.median(self.runs[threads])

    def ratio(self, slow: int, fast: int) -> float:
        return statistics.median(self.ratios(slow, fast))

    def ratios(self, slow: int, fast: int) -> list[float]:
        """Return the ratio within each pass: on a shared host, speed drifts from pass to pass."""
        return [a / b for a, b in zip(self.runs[slow], self.runs[fast], strict=True)]


def in_fresh_process(function: Callable[..., T], *args: Any, **environment: str) -> T:
    print(function.__name__, *args, file=sys.stderr)
    with patch.dict(os.environ, environment), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def time_valuation(data: Data, engine: str, threads: Sequence[int], method: str = "shapley") -> Timing:
    """Time a method as `flce estimate` does, each time with an empty utility cache."""
    federation = data.load()

    def run(threads: int) -> tuple[float, float]:
        valuation = _value(federation, method=method, engine=engine, threads=threads)
        return valuation.seconds, valuation.grand_utility

    return _repeat(federation, run, threads)


def time_grand_coalition(data: Data, engine: str, share_of_rounds: float = 1.0) -> Timing:
    """Time one training on one thread, as a tuning trial runs it. Fewer rounds are scaled up to all."""
    from flce.evaluators.federated import pooled_evaluator
    from flce.training.execution import Execution

    federation = data.load()
    training = _training(federation)
    shorter = training.replace(rounds=math.ceil(training.rounds * share_of_rounds))

    def run(threads: int) -> tuple[float, float]:
        evaluator = pooled_evaluator(federation, shorter, Execution(engine=engine, device="cpu", threads=1))
        evaluator.client_group.capacity()  # This starts the engine, which is not part of the training's time.
        started, scores = clock(), evaluator.train(np.ones((1, data.clients), dtype=bool))
        return (clock() - started) * training.rounds / shorter.rounds, scores[0, 0, 0]

    return _repeat(federation, run, [PLAIN, 1], most=5 if share_of_rounds == 1 else 1)


def time_warm_up(data: Data) -> tuple[float, list[str]]:
    """Return how long the compiled engine takes to compile or load its code, and what it says."""
    from flce.engines.compiled.engine import CompiledEngine
    from flce.training.execution import Execution
    from flce.training.job import make_job

    federation = data.load()
    job = make_job(federation.schema, _training(federation), Execution(engine="compiled"))
    log, notes = logging.getLogger("flce"), BufferingHandler(100)
    log.setLevel(logging.INFO)
    log.addHandler(notes)
    started = clock()
    CompiledEngine.warm_up(job)
    return clock() - started, [note.getMessage() for note in notes.buffer]


def profile_valuation(data: Data) -> dict[str, float]:
    """Return the shares of exact Shapley's time on one thread that kernels and sorting take."""
    federation, profiler = data.load(), cProfile.Profile()
    _value(federation, engine="compiled", threads=1, rounds=1)
    _shuffle_ahead.cache_clear()
    profiler.enable()
    seconds = _value(federation, engine="compiled", threads=1).seconds
    profiler.disable()
    own = {
        name: row.tottime for name, row in pstats.Stats(profiler).get_stats_profile().func_profiles.items()
    }
    kernels = {
        "Training": ["train_client", "add_updates"],
        "Scoring": ["_predict", "_score_binary", "_score_auc", "<method 'sort' of 'numpy.ndarray' objects>"],
    }
    return {part: sum(own[name] for name in names) / seconds for part, names in kernels.items()}


def count_operations(data: Data) -> float:
    """Count the floating-point operations of exact Shapley, skipping what sparse rows make needless.

    A multiply-add counts as two, a root or a quotient as one, and Adam's step of a weight as ten.
    """
    from flce.engines.compiled.rows import encode_rows

    federation = data.load()
    training, n = _training(federation), data.clients
    assert federation.test is not None

    def forward(samples: Samples) -> int:
        return (
            2 * training.hidden * (len(encode_rows(samples.features, samples.targets).values) + len(samples))
        )

    n_params = training.hidden * (math.prod(federation.input_shape) + 2) + 1
    epoch = sum(
        2 * forward(samples)
        + 2 * training.hidden * len(samples)
        + 10 * n_params * math.ceil(len(samples) / training.batch_size)
        for samples in federation.clients.values()
    )
    # The first round is trained once for all coalitions, and is not scored.
    return epoch + (training.rounds - 1) * (2 ** (n - 1) * epoch + (2**n - 1) * forward(federation.test))


def _value(federation: Federation, method: str = "shapley", **settings: Any) -> "flce.Valuation":
    from flce.evaluators.federated import FederatedEvaluator
    from flce.settings import Settings
    from flce.valuing.runner import MethodRunner

    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, FLCE_CACHE_DIR=cache):
        runner = MethodRunner(federation, Settings(device="cpu", **settings))
        if CPU_TIME in os.environ:
            evaluator = runner.source.learners[0].evaluator
            assert isinstance(evaluator, FederatedEvaluator)
            evaluator.client_group.capacity()  # Loads the engine, as `seconds` leaves it out.
            started, valuation = clock(), runner.value(method)
            valuation = replace(valuation, seconds=clock() - started)
        else:
            valuation = runner.value(method)
    assert valuation.trained == valuation.evaluations
    return valuation


def _training(federation: Federation) -> Training:
    return Training.parse({k: v for k, v in federation.defaults.items() if k in Training.model_fields})


def _plain_loop(federation: Federation) -> Callable[[], tuple[float, float]]:
    """Return a function that times the grand coalition alone, on one thread."""
    import torch

    from benchmarks.speed.plain import PlainLoop

    torch.set_num_threads(1)
    training = _training(federation)
    PlainLoop(federation, training.replace(rounds=2, batch_size=2**20)).train()  # Torch imports lazily.
    loop = PlainLoop(federation, training)

    def run() -> tuple[float, float]:
        started, accuracy = clock(), loop.train()
        return clock() - started, accuracy

    return run


def _repeat(
    federation: Federation,
    run: Callable[[int], tuple[float, float]],
    threads: Sequence[int],
    most: int = MOST_REPEATS,
) -> Timing:
    """Alternate between the cases, so that a drift in the machine's speed touches them alike."""
    cases = {count: _plain_loop(federation) if count == PLAIN else partial(run, count) for count in threads}
    runs: dict[int, list[float]] = {count: [] for count in threads}
    utilities, started = {}, time.perf_counter()
    for _ in range(most):
        for count, case in cases.items():
            _shuffle_ahead.cache_clear()  # Nothing is carried over from the previous run.
            gc.collect()
            seconds, utilities[count] = case()
            runs[count].append(seconds)
        if time.perf_counter() - started > SECONDS_FOR_REPEATS:
            break
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Timing(runs, utilities, peak)


def _synthetic_credit_card(n_clients: int) -> Federation:
    """Draw Gaussian rows with noisy linear labels, in the shape of the full Credit-Card table."""
    rng = np.random.default_rng(0)
    features = rng.standard_normal((568_630, 29), dtype=np.float32)
    labels = (features @ rng.normal(size=29) + rng.normal(size=len(features)) > 0).astype(np.int64)
    rows = Samples(features, labels)
    test, train = np.split(np.arange(len(rows)), [len(rows) // 10])
    clients = {f"c{i}": rows.take(part) for i, part in enumerate(np.array_split(train, n_clients))}
    defaults = dict(dataset_config("creditcard").defaults) | {"checkpoint": "best", "empty": "zero"}
    return Federation(clients, rows.take(test), "binary", ("0", "1"), defaults=defaults)
