"""Jobs for a GPU machine that lacks pydantic, and so cannot validate settings."""

from types import SimpleNamespace
from typing import Any

from flce.data.federation import Federation
from flce.training.job import Job, make_job

DEFAULTS: dict[str, Any] = {
    "model": "mlp",
    "model_options": {},
    "hidden": 16,
    "lr": 0.01,
    "metric": None,
    "seed": 0,
    "rounds": 20,
    "local_epochs": 1,
    "batch_size": 32,
    "strategy": "fedavg",
    "strategy_options": {},
    "checkpoint": "last",
    "client_fraction": 1.0,
    "selection": "uniform",
    "clip_norm": None,
    "noise_multiplier": 0.0,
    "model_input": "table",
}
"""Those of `Training`, as a test checks."""


def bare_job(federation: Federation, device: str, **settings: Any) -> Job:
    training: Any = SimpleNamespace(**{**DEFAULTS, **settings}, model_fields_set=set(settings))
    execution: Any = SimpleNamespace(engine="batched", device=device, device_is_auto=False, threads=1)
    return make_job(federation.schema, training, execution)
