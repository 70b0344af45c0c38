"""The models by name, and building any model from its factory."""

import inspect
import logging
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl
from torch import nn

from flce.core.errors import InputError, suggest
from flce.core.options import describe
from flce.core.scikit import has_scikit_interface
from flce.core.tasks import DENSE_TASKS
from flce.core.user_code import blame, resolve
from flce.data.lazy import named_arrays
from flce.data.schema import Schema
from flce.models.cnn import CNN
from flce.models.mlp import MLP
from flce.models.own import Plain, adopt
from flce.models.randomness import seeded
from flce.models.stepwise.catalogue import STEP_MODELS, step_model_named

if TYPE_CHECKING:  # Engines also run where pydantic is not installed.
    from flce.models.settings import ModelSettings

log = logging.getLogger("flce")

MODELS: dict[str, Callable[..., pl.LightningModule]] = {"mlp": MLP, "cnn": CNN}


def build_model(schema: Schema, settings: "ModelSettings", seed: int) -> pl.LightningModule:
    """Build the model on the CPU. Its initial weights depend on the seed alone, or are an instance's own."""
    with seeded(seed):
        if has_scikit_interface(factory := model_factory(settings)) or step_model_named(settings.model):
            raise InputError(
                f"The model {describe(settings.model)} is no torch model, so it has no rounds of updates. "
                "Use mlp or a torch model here, or value pooled --data with flce estimate."
            )
        arguments = factory_arguments(factory, schema, settings)
        if is_built_in(settings):
            _check_built_in_fits(schema)
            return factory(**arguments)
        with blame(f"Building the model {describe(settings.model)}"):
            made = factory if isinstance(factory, nn.Module) else factory(**arguments)
            model = adopt(made, schema, settings.lr)
    for name in sorted(ignored_settings(model, schema, settings) & settings.model_fields_set):
        if getattr(settings, name) != schema.defaults.get(name, type(settings).model_fields[name].default):
            log.warning("The setting %s has no effect: the model's factory does not take it.", name)
    return model


def _check_built_in_fits(schema: Schema) -> None:
    if schema.task in DENSE_TASKS:
        cause = f"No built-in model does a {schema.task} task"
    elif isinstance(schema.example, dict | tuple):
        fields = ", ".join(named_arrays(schema.example))
        cause = f"A built-in model takes one array, and these rows have the fields {fields}"
    else:
        return
    raise InputError(f"{cause}. Give your own as model=, or --model package.module:Factory.")


def ignored_settings(model: nn.Module, schema: Schema, settings: "ModelSettings") -> set[str]:
    """Return those of `hidden` and `lr` that never reach the model."""
    arguments = factory_arguments(model_factory(settings), schema, settings)
    used = arguments.keys() - settings.model_options.keys()
    return {"hidden", "lr"} - used - ({"lr"} if isinstance(model, Plain) else set())


def is_built_in(settings: "ModelSettings") -> bool:
    return isinstance(settings.model, str) and settings.model in MODELS


def model_factory(settings: "ModelSettings") -> Callable[..., Any]:
    """Return what the model setting names: a class, a function or a finished model."""
    choice: Any = settings.model
    if not isinstance(choice, str) or ":" in choice:
        return resolve("model", choice)
    if choice in STEP_MODELS:
        return STEP_MODELS[choice]
    if choice not in MODELS:
        raise InputError(
            f"Unknown model {choice!r}. {suggest(choice, [*MODELS, *STEP_MODELS])} Name your own as "
            "package.module:Factory."
        )
    return MODELS[choice]


def factory_arguments(
    factory: Callable[..., Any], schema: Schema, settings: "ModelSettings"
) -> dict[str, Any]:
    """Return the user's options, and those facts about the job that the factory asks for by name."""
    model = f"The model {describe(settings.model)}"
    options = {name.replace("-", "_"): value for name, value in settings.model_options.items()}
    if options and (is_built_in(settings) or isinstance(factory, nn.Module)):
        raise InputError(
            f"{model} has no option {next(iter(options))!r}: options are for a class or factory of your own."
        )
    if isinstance(factory, nn.Module):
        return {}
    offered = {
        "task": schema.task,
        "input_shape": schema.input_shape,
        "n_features": math.prod(schema.input_shape),
        "n_outputs": schema.n_outputs,
        "hidden": settings.hidden,
        "lr": settings.lr,
    }
    with blame(f"Reading the parameters of the model {describe(settings.model)}"):
        declared = inspect.signature(factory).parameters.values()
    parameters = {p.name: p for p in declared if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    for name in options:
        if name not in parameters and not any(p.kind is p.VAR_KEYWORD for p in declared):
            raise InputError(f"{model} has no option {name!r}. {suggest(name, parameters)}")
    for name in offered.keys() & parameters.keys():
        # A factory's own default for hidden or lr stands until the user sets another.
        unset = name in ("hidden", "lr") and name not in settings.model_fields_set
        if not unset or parameters[name].default is inspect.Parameter.empty:
            options.setdefault(name, offered[name])
    for name, parameter in parameters.items():
        if name not in options and parameter.default is parameter.empty:
            raise InputError(
                f"{model} needs a value for {name!r}. Give it with --model-option {name}=VALUE, or rename it "
                f"to one that flce fills in: {', '.join(offered)}."
            )
    return options
