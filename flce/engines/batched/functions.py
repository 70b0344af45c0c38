"""Layers with their gradients, for float32 on the CPU. Rows are (lanes, rows, width)."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from flce.core.clock import clock
from flce.engines.batched import kernels
from flce.engines.compiled.jit import announce_compilation
from flce.engines.compiled.products import GROUP
from flce.engines.compiled.vectors import STRIP

CACHED_FLOATS = 2**15
"""A product's kernel reads one factor over and over, so that must stay in the processor's cache."""

# The kernels do not check their arrays, so these must not follow a user's default type.
_empty, _zeros = partial(torch.empty, dtype=torch.float32), partial(torch.zeros, dtype=torch.float32)


def suits_kernels(*widths: int) -> bool:
    """The kernels take whole strips and one thread. Several threads do better with torch's own."""
    return torch.get_num_threads() == 1 and not any(width % STRIP for width in widths)


class LaneLinear(Function):
    """Weights are (lanes, outputs, inputs). The rows may have one lane, which all share."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        lanes, width, depth = weight.shape
        if suits_kernels(width) and depth >= 4 and width * depth <= CACHED_FLOATS:
            outputs, shift = (
                _with_room(lanes, rows.shape[1], width),
                _zeros(1, width) if bias is None else bias,
            )
            _run(kernels.linear, rows, weight, shift, _empty(depth, width), outputs)
            return outputs
        outputs = torch.bmm(rows.expand(lanes, -1, -1), weight.mT)
        return outputs if bias is None else outputs.add_(bias[:, None])

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), wanted, slopes = ctx.saved_tensors, ctx.needs_input_grad, slopes.contiguous()
        lanes, width, depth = weight.shape
        is_small = max(width, rows.shape[1]) * depth <= CACHED_FLOATS
        if suits_kernels(width, depth) and is_small and wanted[0] and len(rows) == lanes:
            gradients = _with_room(*rows.shape), _empty(weight.shape), _empty(lanes, width)
            _run(kernels.linear_backward, slopes, rows, weight, *gradients)
            return gradients[0], gradients[1], gradients[2] if wanted[2] else None
        # Autograd's own product would give the weights' gradient transposed, and then copy it.
        return (
            torch.bmm(slopes, weight) if wanted[0] else None,
            torch.bmm(slopes.mT, rows.expand(lanes, -1, -1)) if wanted[1] else None,
            slopes.sum(dim=1) if wanted[2] else None,
        )


class LaneLayerNorm(Function):
    """Weight and bias are (lanes, width). The width must suit the kernels."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        ctx.save_for_backward(rows, weight)
        ctx.eps, outputs = float(eps), _empty(rows.shape)
        _run(kernels.layer_norm, rows, weight, bias, outputs, ctx.eps)
        return outputs

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        gradients = _empty(rows.shape), _zeros(weight.shape), _zeros(weight.shape)
        _run(kernels.layer_norm_backward, slopes, rows, weight, *gradients, ctx.eps)
        return *gradients, None


class LaneGelu(Function):
    """The width must suit the kernels. Only torch's backward pass is slow."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        return torch.nn.functional.gelu(rows)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> Tensor:
        gradient = _empty(slopes.shape)
        _run(kernels.gelu_backward, *(each.flatten() for each in (slopes, *ctx.saved_tensors, gradient)))
        return gradient


def _with_room(*shape: int) -> Tensor:
    """A product writes whole groups of rows, and so past the last lane's end."""
    return _empty(math.prod(shape) + GROUP * shape[-1]).resize_(shape)


def _run(kernel: Any, *arguments: Tensor | float) -> None:
    """A kernel's first call compiles or loads it, which is no part of a valuation's time."""
    given = [each.contiguous().numpy() if isinstance(each, Tensor) else each for each in arguments]
    if kernel.overloads:
        kernel(*given)
    else:
        with clock.stopped(), announce_compilation():
            kernel(*given)
