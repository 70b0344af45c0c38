"""What runs on a worker."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import distributed
import numpy as np
import torch

from flce.evaluators.federated import ChunkTrainer
from flce.training.execution import Execution
from flce.training.job import make_job
from flce.training.settings import Training

KEPT_TRAINERS = 4
_trainers: dict[str, ChunkTrainer] = {}
_busy = threading.Lock()  # An engine serves one task at a time, on all the worker's threads.


@dataclass(frozen=True)
class Order:
    """Names a job. It is small: the data is already on the worker."""

    token: str
    data: str
    training: Training
    execution: Execution
    places: Mapping[str, int]


def ask_trainer(order: Order, name: str) -> Any:
    """Return an attribute of the job's trainer, or what the method of that name returns."""
    with _busy:
        found = getattr(_trainer(order), name)
        return found() if callable(found) else found


def ask_engine(order: Order, method: str, params: np.ndarray, *arguments: Any) -> np.ndarray:
    with _busy:
        engine = _trainer(order).rounds.engine
        with engine.job.limit_threads(), torch.no_grad():
            result = getattr(engine, method)(torch.tensor(params, device=engine.job.device), *arguments)
        return np.array(result.cpu().numpy())


def train_chunk(order: Order, coalitions: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the coalitions' scores, and the seconds that they took."""
    with _busy:
        chunks = list(_trainer(order).train(coalitions, lambda *_: None))
    return np.concatenate([chunk.scores for chunk in chunks]), sum(chunk.seconds for chunk in chunks)


def worker_device(execution: Execution, place: int, n_gpus: int) -> str:
    """Deal a host's GPUs to its workers, unless the user chose one device."""
    if n_gpus and execution.device in ("auto", "cuda") and execution.engine != "compiled":
        return f"cuda:{place % n_gpus}"
    return execution.device


def _trainer(order: Order) -> ChunkTrainer:
    if (trainer := _trainers.pop(order.token, None)) is None:
        worker: Any = distributed.get_worker()
        device = worker_device(
            order.execution, order.places.get(worker.address, 0), torch.cuda.device_count()
        )
        execution = order.execution.replace(
            device=device, threads=order.execution.threads or worker.state.nthreads
        )
        job = make_job(worker.plugins[order.data].federation, order.training, execution)
        trainer = ChunkTrainer(job, execution.engine)
    _trainers[order.token] = trainer
    while len(_trainers) > KEPT_TRAINERS:
        del _trainers[next(iter(_trainers))]
    return trainer
