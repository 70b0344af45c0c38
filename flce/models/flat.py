"""A model's state as one float32 vector: its trainable parameters, then all else that can change."""

import torch
from torch import Tensor, nn

from flce.models.frozen import shared_weights


def state_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Return the model's tensors by name, in the order of the flat vector."""
    shared = shared_weights(model)
    parameters = {name: tensor for name, tensor in model.named_parameters() if name not in shared}
    trainable = {name: tensor for name, tensor in parameters.items() if tensor.requires_grad}
    return {**trainable, **parameters, **dict(model.named_buffers())}


def count_trainable(model: nn.Module) -> int:
    """Return the length of the vector's leading part, which optimisers step."""
    return sum(tensor.numel() for tensor in model.parameters() if tensor.requires_grad)


def flatten(model: nn.Module) -> Tensor:
    return torch.cat([tensor.detach().flatten().float() for tensor in state_tensors(model).values()])


def unflatten(model: nn.Module, params: Tensor) -> dict[str, Tensor]:
    """Split vectors (..., params) into named tensors (..., *shape); integer buffers are rounded."""
    tensors = state_tensors(model)
    pieces = params.split([tensor.numel() for tensor in tensors.values()], dim=-1)
    return {
        name: (piece if tensor.is_floating_point() else piece.round())
        .to(tensor.dtype)
        .reshape(params.shape[:-1] + tensor.shape)
        for (name, tensor), piece in zip(tensors.items(), pieces, strict=True)
    }


@torch.no_grad()
def load(model: nn.Module, params: Tensor) -> None:
    """Copy one vector into the model."""
    for tensor, value in zip(state_tensors(model).values(), unflatten(model, params).values(), strict=True):
        tensor.copy_(value)


def difference(local: Tensor, start: Tensor) -> Tensor:
    """Return local − start, and 0 where an infinity or NaN is unchanged, as in an attention mask."""
    return (local - start).masked_fill_((local == start) | (local.isnan() & start.isnan()), 0)
