"""The parts of a job that a client is sent: its share of the settings, and the numbers that can change."""

import json
from dataclasses import asdict
from functools import cached_property

import numpy as np
from pydantic import TypeAdapter
from torch import nn

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.options import describe
from flce.live.protocol.plan import SITE_TRAINING
from flce.models.fingerprint import code_digest
from flce.models.flat import flatten, state_tensors
from flce.models.stepwise.model import StepModel
from flce.scoring.metrics.catalogue import extra_metrics
from flce.scoring.metrics.metric import Metric, SummedMetric
from flce.training.job import Job
from flce.training.settings import Training


class ModelPayload:
    """Frozen weights stay where they are: each side builds its own from the model's factory."""

    def __init__(self, job: Job) -> None:
        self._job, self._initial = job, flatten(job.model).numpy()
        held = [tensor for tensor in state_tensors(job.model).values() if isinstance(tensor, nn.Parameter)]
        self._frozen = slice(job.n_trainable, sum(parameter.numel() for parameter in held))
        self.size = len(self._initial) - (self._frozen.stop - self._frozen.start)
        """The numbers that travel for one model."""

    @cached_property
    def layout(self) -> str:
        shapes = {name: tensor.shape for name, tensor in state_tensors(self._job.model).items()}
        frozen = [parameter for parameter in self._job.model.parameters() if not parameter.requires_grad]
        return digest(list(shapes.items()), code_digest(frozen))

    @cached_property
    def training(self) -> str:
        """The settings of a client's training, as JSON. Of the strategy it needs only FedProx's two."""
        strategy = self._job.strategy
        options = {"mu": strategy.proximal, "stragglers": strategy.partial_work}
        fedprox = {"strategy": "fedprox", "strategy_options": options} if any(options.values()) else {}
        return site_settings(self._job.training, **fedprox)

    def shrink(self, vectors: np.ndarray) -> np.ndarray:
        """Leave the frozen weights out of flat models or updates (any, params)."""
        return vectors if self.size == len(self._initial) else np.delete(vectors, self._frozen, axis=1)

    def whole_models(self, stack: np.ndarray) -> np.ndarray:
        return self._restore(stack, self._initial[self._frozen])

    def whole_updates(self, stack: np.ndarray) -> np.ndarray:
        return self._restore(stack, np.zeros_like(self._initial[self._frozen]))

    def _restore(self, stack: np.ndarray, frozen: np.ndarray) -> np.ndarray:
        if not len(frozen):
            return stack
        before, after = np.split(stack, [self._frozen.start], axis=1)
        return np.hstack([before, np.broadcast_to(frozen, (len(stack), len(frozen))), after])


def site_settings(training: Training, **more: object) -> str:
    """Return the settings that a site acts on, as JSON."""
    settings = {name: value for name, value in training.given().items() if name in {"seed", *SITE_TRAINING}}
    try:
        return json.dumps(settings | more | {"model": importable_name(training)}, sort_keys=True)
    except TypeError as error:
        raise InputError(f"A live model's options must be plain numbers, text or lists: {error}.") from None


def site_metric(extra: Metric | None) -> str | None:
    """Return a built-in further metric as JSON. A user's own function never travels."""
    return json.dumps([extra.name, asdict(extra)]) if isinstance(extra, SummedMetric) else None


def library_digest(model: StepModel) -> str:
    return digest(model.name, model.library)


def importable_name(training: Training) -> str:
    if "<" in (model := describe(training.model)) or model.startswith("__main__:"):
        raise InputError(
            f"Live clients import the model themselves, and cannot import {model}. Put its class or "
            "factory in a module, and give it as package.module:Factory."
        )
    return model


def read_metric(text: str) -> Metric:
    """Undo `site_metric`."""
    name, options = json.loads(text)
    return TypeAdapter(extra_metrics()[name]).validate_python(options)
