"""A training job: everything that an engine needs to know."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import numpy as np
import psutil
import pytorch_lightning as pl
import torch

from flce.data.federation import Federation, Samples, digest
from flce.engines.settings import Execution
from flce.errors import InputError
from flce.models.catalogue import build_model
from flce.training.metric_names import METRICS
from flce.training.metrics import constant_scores
from flce.training.settings import Training
from flce.training.strategies import FedAvg, build_strategy


@dataclass(frozen=True, eq=False)
class Job:
    federation: Federation
    training: Training
    model: pl.LightningModule
    """Holds the initial weights, on the CPU. Engines copy it and never change it."""
    strategy: FedAvg
    device: torch.device
    threads: int

    @property
    def clients(self) -> list[Samples]:
        return list(self.federation.clients.values())

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the columns that engines score."""
        return METRICS[self.federation.task]

    def constant_scores(self) -> np.ndarray:
        """Return each metric's best score by a constant prediction."""
        return constant_scores(self.federation).numpy()

    def fingerprint(self) -> str:
        """Digest all but the clients' rows that a coalition's scores depend on."""
        federation = self.federation
        assert federation.test is not None
        training = self.training.model_dump(exclude={"strategy_options"})
        data = [federation.test.digest, federation.task, federation.n_outputs, federation.target_scale]
        return digest(data, training, asdict(self.strategy))

    @contextmanager
    def limit_threads(self) -> Iterator[None]:
        """Run torch on this job's threads, and leave the caller's setting as it was."""
        previous = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            yield
        finally:
            torch.set_num_threads(previous)


def make_job(federation: Federation, training: Training, execution: Execution) -> Job:
    model, strategy = build_model(federation, training), build_strategy(training)
    return Job(
        federation, training, model, strategy, _device(execution), execution.threads or _usable_cores()
    )


def _device(execution: Execution) -> torch.device:
    if execution.device == "auto":
        use_gpu = execution.engine != "compiled" and torch.cuda.is_available()
        return torch.device("cuda:0" if use_gpu else "cpu")
    if execution.device == "cpu":
        return torch.device("cpu")
    index = int(execution.device.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise InputError(
            f"There is no device {execution.device}: torch finds {torch.cuda.device_count()} CUDA GPUs. "
            "Use --device cpu, or install a CUDA build of torch."
        )
    return torch.device("cuda", index)


def _usable_cores() -> int:
    physical = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return min(physical, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else physical
