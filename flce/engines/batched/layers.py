"""Common layers across lanes, in the forms that a CPU runs fastest.

`vmap` splits a linear layer or a LayerNorm into several passes over memory, and draws other dropout masks
than a lone model does if the input is transposed, as it is after attention. So these calls are intercepted.
A rule gets the call's arguments, and returns NotImplemented for a case that it leaves to `vmap`.

Torch's public way to add a rule to `vmap` costs more a call than the rules save, so this uses private names.
Where a version of torch lacks one, the probe finds that out and takes plain `vmap`.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from flce.data.lazy import ModelInputs
from flce.engines.batched.functions import LaneGelu, LaneLayerNorm, LaneLinear, suits_kernels
from flce.engines.batched.stack import Stack

SHORT_SOFTMAX = 16
"""Along a last axis that is shorter than a register, torch's softmax takes one number at a time."""
MOST_KEYS = 128
"""Attention over more keys is left to torch, which need not hold all their weights at once."""

_functorch: Any = torch._C._functorch


class TunedStack(Stack):
    """A stack on the CPU whose layers follow the rules of this file."""

    def outputs(self, inputs: ModelInputs) -> Tensor:
        if any(getattr(layer, "use_nested_tensor", False) for layer in self.model.modules()):
            # Torch's encoder then gives zeros for padding, but only if nothing is intercepted.
            return self.outputs_in_turn(inputs)
        return super().outputs(inputs)

    def inside_vmap(self) -> AbstractContextManager[object]:
        return _LaneLayers()


class _LaneLayers(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._level = _functorch.current_level()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward:
            with self:  # Its own calls are to be intercepted too.
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        rule = _RULES.get(func)
        # A model may use torch.func or autocast itself.
        is_ours = rule and _functorch.current_level() == self._level and not torch.is_autocast_enabled("cpu")
        if rule and is_ours and (result := rule(*args, **kwargs)) is not NotImplemented:
            return result
        return func(*args, **kwargs)


def _is_dense(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float32 and tensor.layout == torch.strided and tensor.numel() > 0


def _has_lanes(tensor: Tensor | None) -> bool:
    return tensor is not None and _functorch.is_batchedtensor(tensor) and _is_dense(tensor)


def _on_lanes(function: Callable[..., Tensor], *tensors: Tensor | None) -> Tensor:
    """Call a function outside `vmap`, where each tensor shows its lanes as a first axis, if it has any."""

    def shown(tensor: Tensor | None) -> Tensor | None:
        if tensor is None:
            return None
        whole, axis = _functorch._unwrap_batched(tensor, level)
        return whole[None] if axis is None else whole.movedim(axis, 0) if axis else whole

    level = _functorch.current_level()
    transform = _functorch.pop_dynamic_layer_stack()
    try:
        result = function(*map(shown, tensors))
    finally:
        _functorch.push_dynamic_layer_stack(transform)
    return _functorch._add_batch_dim(result, 0, level)


def _by_rows(layer: Callable[..., Tensor], inputs: Tensor, *others: Any) -> Tensor:
    """Apply a layer that takes (lanes, rows, width) to inputs with any number of axes."""
    if inputs.ndim == 3:
        return layer(inputs.contiguous(), *others)
    outputs = layer(inputs.contiguous().view(len(inputs), -1, inputs.shape[-1]), *others)
    return outputs.view(len(outputs), *inputs.shape[1:-1], -1)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if not (_has_lanes(weight) and weight.ndim == 2 and _is_dense(input)):
        return NotImplemented
    if input.shape[-1:] != weight.shape[1:]:
        return NotImplemented
    if bias is not None and not (_has_lanes(bias) and bias.shape == weight.shape[:1]):
        return NotImplemented
    return _on_lanes(partial(_by_rows, LaneLinear.apply), input, weight, bias)


def _layer_norm(
    input: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    if not all(map(_has_lanes, (input, weight, bias))):
        return NotImplemented
    if not (
        weight.shape == bias.shape == input.shape[-1:] == tuple(normalized_shape) and suits_kernels(len(bias))
    ):
        return NotImplemented
    return _on_lanes(lambda *tensors: _by_rows(LaneLayerNorm.apply, *tensors, eps), input, weight, bias)


def _gelu(input: Tensor, approximate: str = "none") -> Any:
    if approximate != "none" or not (_has_lanes(input) and suits_kernels(input.numel())):
        return NotImplemented
    return _on_lanes(LaneGelu.apply, input)


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """A mask is drawn in the order of its input's memory, so it is drawn for one lane as that lies."""
    if not (training and p and _has_lanes(input)) or inplace:
        return NotImplemented
    return _on_lanes(lambda lanes: lanes * functional.dropout(torch.ones_like(lanes.detach()[0]), p), input)


def _softmax(input: Tensor, dim: int | None = None, dtype: Any = None, **_: Any) -> Any:
    if dtype or not (_has_lanes(input) and dim in (-1, input.ndim - 1) and input.ndim > 1):
        return NotImplemented
    if input.shape[-1] >= SHORT_SOFTMAX:
        return NotImplemented
    return _on_lanes(lambda lanes: lanes.movedim(-1, 1).softmax(1).movedim(1, -1).contiguous(), input)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if enable_gqa or key.shape[-2] > MOST_KEYS or not _has_lanes(query):
        return NotImplemented
    scores = (query * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)) @ key.contiguous().mT
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        mask = torch.where(attn_mask, 0.0, -torch.inf) if attn_mask.dtype == torch.bool else attn_mask
        sees_nothing = mask.isneginf().all(dim=-1, keepdim=True)
        scores = scores + mask.masked_fill(sees_nothing, 0)
    weights = _either(_softmax, torch.softmax, scores, -1)
    outputs = _either(_dropout, functional.dropout, weights, dropout_p) @ value
    return outputs if attn_mask is None else outputs.masked_fill(sees_nothing, 0)


def _either(rule: Callable[..., Any], plain: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return plain(*arguments) if (result := rule(*arguments)) is NotImplemented else result


_RULES: dict[Any, Callable[..., Any]] = {
    functional.linear: _linear,
    functional.layer_norm: _layer_norm,
    functional.gelu: _gelu,
    functional.dropout: _dropout,
    functional.scaled_dot_product_attention: _attention,
    **dict.fromkeys([functional.softmax, torch.softmax, Tensor.softmax], _softmax),
}
