"""The stepwise models by name."""

import numpy as np

from flce.core.errors import InputError
from flce.core.options import resolve_options
from flce.data.schema import Schema
from flce.models.stepwise.model import Pace, StepModel
from flce.models.stepwise.regressions import Cox, Linear, Logistic, Poisson
from flce.models.stepwise.trees import BaggedTrees

STEP_MODELS: dict[str, type[StepModel]] = {
    kind.name: kind for kind in (Linear, Logistic, Poisson, Cox, BaggedTrees)
}


def step_model_named(choice: object) -> type[StepModel] | None:
    return STEP_MODELS.get(choice) if isinstance(choice, str) else None


def build_step_model(name: str, options: dict[str, object], schema: Schema, pace: Pace) -> StepModel:
    kind = STEP_MODELS[name]
    if schema.task not in kind.tasks:
        raise InputError(f"The model {name} does not suit a {schema.task} task. {kind.remedy}")
    if not isinstance(schema.example, np.ndarray):
        raise InputError(f"The model {name} takes one array of features, and these rows have several fields.")
    return kind(schema, pace, **resolve_options(name, kind, options))
