"""A user's own model: a LightningModule of either namespace, or a plain nn.Module."""

import sys
from contextlib import suppress

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from flce.core.errors import InputError
from flce.data.lazy import ModelInputs
from flce.data.schema import Schema
from flce.models.built_in import BuiltInModel
from flce.models.feeding import FEED, Feed, feed_of
from flce.models.flat import state_tensors
from flce.models.frozen import copy_model, hold_once, shared_weights
from flce.models.outputs import find_feed, output_reader, run_forward
from flce.models.pitfalls import check_ties, warn_of_idle_biases
from flce.models.randomness import seeded


class Plain(BuiltInModel):
    """Gives a plain nn.Module the task's loss and Adam."""

    def __init__(self, network: nn.Module, schema: Schema, lr: float) -> None:
        super().__init__(schema.task, lr)
        self.network = network
        self.read = output_reader(network, schema)
        vars(self)[FEED] = Feed(style="whole", keeps_integers=feed_of(network).keeps_integers)

    def forward(self, features: ModelInputs) -> Tensor:
        return self.read(feed_of(self.network).call(self.network, features))


def lightning_base(model: nn.Module) -> type[pl.LightningModule] | None:
    """Return the LightningModule class that a model derives from. The two namespaces do not mix."""
    other = getattr(sys.modules.get("lightning.pytorch"), "LightningModule", pl.LightningModule)
    return next((base for base in (pl.LightningModule, other) if isinstance(model, base)), None)


def overrides(model: nn.Module, hook: str) -> bool:
    """Return whether a LightningModule defines one of Lightning's hooks."""
    return getattr(type(model), hook) is not getattr(lightning_base(model), hook)


def adopt(model: object, schema: Schema, lr: float) -> pl.LightningModule:
    """Check a user's model, and return a copy to train: in float32, on the CPU, in training mode."""
    if not isinstance(model, nn.Module):
        raise InputError(
            f"The model's factory returns {type(model).__name__}. Return an nn.Module or a LightningModule."
        )
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in model.modules()):
        raise InputError(
            "Copies of a TorchScript module cannot be trained. Give the module that it was made from."
        )
    check_ties(model)
    lazy = any(nn.parameter.is_lazy(tensor) for tensor in (*model.parameters(), *model.buffers()))
    own = in_float32(model, schema)
    if not own.training:  # Otherwise, layers that were put in evaluation mode are meant to stay in it.
        own.train()
    if lazy:
        with torch.no_grad():
            run_forward(own.eval(), schema)
        own.train()
    if not any(parameter.requires_grad for parameter in own.parameters()):
        raise InputError("The model has no trainable parameters. Create its layers in __init__.")
    for name, tensor in state_tensors(own).items():
        if tensor.is_complex() or not (tensor.is_floating_point() or tensor.float().long().eq(tensor).all()):
            raise InputError(
                f"The model's {name} holds values that float32 cannot, and models are averaged in float32. "
                "If it is constant, make it a plain attribute."
            )
    hold_once(own)
    if lightning_base(own) is not None:
        _check_hooks(own)
    vars(own)[FEED] = _try_feeds(own, schema)
    warn_of_idle_biases(own, schema)
    if lightning_base(own) is None:
        return Plain(own, schema, lr)
    output_reader(own, schema)
    return own  # type: ignore[return-value]


def _check_hooks(model: nn.Module) -> None:
    for hook in ("forward", "training_step", "configure_optimizers"):
        if not overrides(model, hook):
            raise InputError(
                f"The model, a LightningModule, has no {hook}. Define it, or pass a plain nn.Module."
            )


def _try_feeds(model: nn.Module, schema: Schema) -> Feed:
    with seeded(0):
        return find_feed(copy_model(model).eval(), schema)[0]


def in_float32(model: nn.Module, schema: Schema) -> nn.Module:
    """Return a copy in float32. A frozen model for tokens or dict rows stays in 16 bits, if it runs so."""
    own = copy_model(model)
    shared = shared_weights(own)
    if not schema.is_plain and any(w.dtype in (torch.bfloat16, torch.float16) for w in shared.values()):
        for name, parameter in own.named_parameters():
            if name not in shared:
                parameter.data = parameter.data.float()
        with suppress(InputError):
            _try_feeds(own, schema)
            return own
    return own.float()
