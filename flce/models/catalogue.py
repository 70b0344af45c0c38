"""The models by name, and building any model from its factory."""

import inspect
import logging
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl
import torch
from torch import nn

from flce.core.errors import InputError, suggest
from flce.core.options import describe
from flce.core.user_code import blame, resolve
from flce.data.federation import Federation
from flce.models.cnn import CNN
from flce.models.mlp import MLP
from flce.models.own import Plain, adopt
from flce.models.randomness import seeded

if TYPE_CHECKING:
    from flce.training.settings import Training

log = logging.getLogger("flce")

MODELS: dict[str, Callable[..., pl.LightningModule]] = {"mlp": MLP, "cnn": CNN}


def build_model(federation: Federation, training: "Training") -> pl.LightningModule:
    """Build the model on the CPU. Its initial weights depend on the seed alone, or are an instance's own."""
    with seeded(training.seed, torch.device("cpu")):
        factory = model_factory(training)
        arguments = factory_arguments(factory, federation, training)
        if is_built_in(training):
            return factory(**arguments)
        with blame(f"Building the model {describe(training.model)}"):
            made = factory if isinstance(factory, nn.Module) else factory(**arguments)
            model = adopt(made, federation, training.lr)
    for name in sorted(ignored_settings(model, federation, training) & training.model_fields_set):
        if getattr(training, name) != federation.defaults.get(
            name, type(training).model_fields[name].default
        ):
            log.warning("The setting %s has no effect: the model's factory does not take it.", name)
    return model


def ignored_settings(model: nn.Module, federation: Federation, training: "Training") -> set[str]:
    """Return those of `hidden` and `lr` that never reach the model."""
    arguments = factory_arguments(model_factory(training), federation, training)
    used = arguments.keys() - training.model_options.keys()
    return {"hidden", "lr"} - used - ({"lr"} if isinstance(model, Plain) else set())


def is_built_in(training: "Training") -> bool:
    return isinstance(training.model, str) and training.model in MODELS


def model_factory(training: "Training") -> Callable[..., Any]:
    """Return what the model setting names: a class, a function or a finished model."""
    choice = training.model
    if not isinstance(choice, str) or ":" in choice:
        return resolve("model", choice)
    if choice not in MODELS:
        raise InputError(
            f"Unknown model {choice!r}. {suggest(choice, MODELS)} Name your own as package.module:Factory."
        )
    return MODELS[choice]


def factory_arguments(
    factory: Callable[..., Any], federation: Federation, training: "Training"
) -> dict[str, Any]:
    """Return the user's options, and those facts about the job that the factory asks for by name."""
    options = {name.replace("-", "_"): value for name, value in training.model_options.items()}
    if options and (is_built_in(training) or isinstance(factory, nn.Module)):
        raise InputError(
            f"The model {describe(training.model)} has no option {next(iter(options))!r}: "
            "options are for a class or factory of your own."
        )
    if isinstance(factory, nn.Module):
        return {}
    offered = {
        "task": federation.task,
        "input_shape": federation.input_shape,
        "n_features": math.prod(federation.input_shape),
        "n_outputs": federation.n_outputs,
        "hidden": training.hidden,
        "lr": training.lr,
    }
    with blame(f"Reading the parameters of the model {describe(training.model)}"):
        declared = inspect.signature(factory).parameters.values()
    parameters = {p.name: p for p in declared if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    for name in options:
        if name not in parameters and not any(p.kind is p.VAR_KEYWORD for p in declared):
            raise InputError(
                f"The model {describe(training.model)} has no option {name!r}. {suggest(name, parameters)}"
            )
    for name in offered.keys() & parameters.keys():
        # A factory's own default for hidden or lr stands until the user sets another.
        unset = name in ("hidden", "lr") and name not in training.model_fields_set
        if not unset or parameters[name].default is inspect.Parameter.empty:
            options.setdefault(name, offered[name])
    for name, parameter in parameters.items():
        if name not in options and parameter.default is parameter.empty:
            raise InputError(
                f"The model {describe(training.model)} needs a value for {name!r}. Give it with "
                f"--model-option {name}=VALUE, or rename it to one that flce fills in: {', '.join(offered)}."
            )
    return options
