"""Things in users' models that would give a wrong or unrepeatable figure with no error."""

import logging
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, nn

from flce.core.errors import InputError
from flce.data.schema import Schema
from flce.models.frozen import copy_model
from flce.models.outputs import run_forward
from flce.models.randomness import seeded

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def check_ties(model: nn.Module) -> None:
    """Refuse two parameters on one piece of memory, which copies of the model would train apart."""
    owners: dict[int, str] = {}
    for name, parameter in model.named_parameters():
        if nn.parameter.is_lazy(parameter) or not (parameter.requires_grad and parameter.numel()):
            continue
        if (other := owners.setdefault(parameter.data_ptr(), name)) != name:
            raise InputError(
                f"The model's {other} and {name} share their memory, but are two parameters. Tie them by "
                "assigning the parameter itself, as in `decoder.weight = encoder.weight`, or clone one."
            )


def warn_of_idle_biases(model: nn.Module, schema: Schema) -> None:
    """BatchNorm cancels the bias before it. Adam turns the rounding in that zero gradient into real steps."""
    if not any(isinstance(layer, BATCH_NORMS) and layer.training for layer in model.modules()):
        return
    traced = copy_model(model).eval()
    outputs: dict[str, tuple[Tensor, int]] = {}
    idle: list[str] = []

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(layer, BATCH_NORMS):
            # An activation that works in place returns the same tensor, under a later version.
            idle.extend(
                n for n, (made, version) in outputs.items() if made is inputs[0] and made._version == version
            )
        elif isinstance(bias := getattr(layer, "bias", None), Tensor) and bias.requires_grad:
            outputs[name] = output, output._version

    for name, layer in traced.named_modules():
        if isinstance(layer, (*BATCH_NORMS, nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)):
            layer.register_forward_hook(partial(note, name))
    with torch.no_grad(), seeded(0), suppress(InputError):  # It is reported later.
        run_forward(traced, schema)
    if idle:
        logging.getLogger("flce").warning(
            "The bias of layer %s feeds a BatchNorm, so only rounding moves it, and under Adam the scores "
            "then vary between engines and machines. Give that layer bias=False; the model loses nothing.",
            ", ".join(map(repr, idle)),
        )
