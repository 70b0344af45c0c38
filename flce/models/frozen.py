"""Frozen weights, such as the pretrained model under an adapter: held once, and shared by all copies."""

import copy
from collections.abc import Iterable
from typing import TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from flce.core.errors import InputError
from flce.models.built_in import BuiltInModel

Module = TypeVar("Module", bound=nn.Module)

CPU = torch.device("cpu")
SAMPLED = 64
"""How many numbers of each frozen weight are watched for a change."""
LARGE_BACKBONE = 2**20

_in_use: WeakValueDictionary[tuple[str, bytes], Tensor] = WeakValueDictionary()
_on_gpus: WeakKeyDictionary[nn.Module, dict[torch.device, list[Tensor]]] = WeakKeyDictionary()


def shared_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    """Return the frozen parameters that are no part of a coalition's model.

    A LightningModule may change frozen parameters itself, as it does with a moving average of the trainable
    ones. So it keeps them as its own state, unless they outnumber the trainable ones.
    """
    frozen = {name: tensor for name, tensor in model.named_parameters() if not tensor.requires_grad}
    if not frozen or isinstance(model, BuiltInModel) or not hasattr(model, "training_step"):
        return frozen
    return frozen if 2 * _count(frozen.values()) > _count(model.parameters()) else {}


def has_large_backbone(model: nn.Module) -> bool:
    return _count(shared_weights(model).values()) >= LARGE_BACKBONE


def copy_model(model: Module, device: torch.device = CPU) -> Module:
    """Return a copy on a device. Its shared weights use the same memory as every other copy's there."""
    originals = [tensor for tensor in shared_weights(model).values() if not nn.parameter.is_lazy(tensor)]
    weights: list[Tensor] = list(originals)
    if originals and device.type != "cpu":
        resident = _on_gpus.setdefault(model, {})
        if device not in resident:
            resident[device] = [tensor.detach().to(device) for tensor in originals]
        weights = resident[device]
    # Each copy gets its own Parameter on that memory, since moving a module alters its Parameters in place.
    copied = {id(old): _frozen_like(old, new) for old, new in zip(originals, weights, strict=True)}
    return copy.deepcopy(model, copied).to(device)


def hold_once(model: nn.Module) -> None:
    """Let frozen weights use the memory of equal ones in an earlier model, such as another seed's."""
    for name, tensor in shared_weights(model).items():
        key = name, _sample(tensor)
        held = _in_use.setdefault(key, tensor)
        if held.dtype == tensor.dtype and held is not tensor and torch.equal(held, tensor):
            tensor.data = held.data


class FrozenWatch:
    """Notices if training changes a shared weight, which would leak from one coalition into the next."""

    def __init__(self, model: pl.LightningModule) -> None:
        self._before = {name: _sample(tensor) for name, tensor in shared_weights(model).items()}

    def check(self, trained: pl.LightningModule) -> None:
        for name, before in self._before.items():
            tensor = trained.get_parameter(name)
            if tensor.requires_grad or _sample(tensor) != before:
                raise FrozenChangedError(
                    f"The model's {name} is frozen, but training changes it, and all coalitions share one "
                    "copy of it. Make it a buffer, or leave it trainable. Then load the model afresh."
                )


class FrozenChangedError(InputError):
    """Another try would find the weight already changed, so no other way of training may be tried."""


def _frozen_like(original: Tensor, values: Tensor) -> nn.Parameter:
    parameter = nn.Parameter(values.detach(), requires_grad=False)
    vars(parameter).update(vars(original))
    return parameter


def _sample(tensor: Tensor) -> bytes:
    """Return the bytes of some evenly spread numbers."""
    places = torch.linspace(0, tensor.numel() - 1, min(SAMPLED, tensor.numel()), dtype=torch.float64).long()
    return tensor.detach().take(places.to(tensor.device)).cpu().view(torch.uint8).numpy().tobytes()


def _count(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors if not nn.parameter.is_lazy(tensor))
