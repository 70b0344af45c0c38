"""What runs on a worker."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import distributed
import numpy as np
import torch

from flce.evaluators.cluster.connection import shared_data
from flce.evaluators.federated import FederatedEvaluator, pooled_evaluator
from flce.training.execution import Execution
from flce.training.settings import Training

KEPT_EVALUATORS = 4
_evaluators: dict[str, FederatedEvaluator] = {}
_busy = threading.Lock()  # An engine serves one task at a time, on all the worker's threads.


@dataclass(frozen=True)
class Order:
    """Tells a worker which job a task belongs to. It is small: the data is already on the worker."""

    token: str
    data: str
    training: Training
    execution: Execution
    places: Mapping[str, int]


def ask_evaluator(order: Order, name: str) -> Any:
    """Return an attribute of the job's evaluator, or what the method of that name returns."""
    with _busy:
        found = attrgetter(name)(_evaluator(order))
        return found() if callable(found) else found


def ask_engine(order: Order, method: str, params: np.ndarray, *arguments: Any) -> np.ndarray:
    """Call a method of the job's engine. Test rows are named by their digest."""
    with _busy:
        engine = _evaluator(order).client_group.engine
        if method in ("predict", "score"):
            federation = shared_data(order.data)
            tests = (federation.test, *federation.client_tests.values())
            arguments = (next(rows for rows in tests if rows and rows.digest == arguments[0]),)
        with engine.job.limit_threads(), torch.no_grad():
            result = getattr(engine, method)(torch.tensor(params, device=engine.job.device), *arguments)
        return np.array(result.cpu().numpy())


def train_chunk(order: Order, coalitions: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the coalitions' scores, and the seconds that they took."""
    with _busy:
        chunks = list(_evaluator(order).evaluate(coalitions, lambda *_: None))
    return np.concatenate([chunk.scores for chunk in chunks]), sum(chunk.seconds for chunk in chunks)


def worker_device(execution: Execution, place: int, n_gpus: int) -> str:
    """Deal a host's GPUs to its workers, unless the user chose one device."""
    if n_gpus and execution.device in ("auto", "cuda") and execution.engine != "compiled":
        return f"{execution.device}:{place % n_gpus}"
    return execution.device


def _evaluator(order: Order) -> FederatedEvaluator:
    if (evaluator := _evaluators.pop(order.token, None)) is None:
        worker: Any = distributed.get_worker()
        place = order.places.get(worker.address, 0)
        device = worker_device(order.execution, place, torch.cuda.device_count())
        threads = order.execution.threads or worker.state.nthreads
        execution = order.execution.replace(device=device, threads=threads)
        evaluator = pooled_evaluator(shared_data(order.data), order.training, execution)
    _evaluators[order.token] = evaluator
    while len(_evaluators) > KEPT_EVALUATORS:
        del _evaluators[next(iter(_evaluators))]
    return evaluator
