"""Recognising a user's network as a plain stack of linear layers and activations, by watching it run."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from flce.models.frozen import copy_model
from flce.models.randomness import seeded

ACTIVATIONS = ("identity", "relu", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "tanh")
_RESHAPES = ("view", "reshape", "flatten", "squeeze", "contiguous", "float")
_QUESTIONS = ("size", "dim", "__len__", "__get__")
"""Calls that only ask for a tensor's shape or type."""
_SCALES = {"leaky_relu": ("negative_slope", 0.01), "elu": ("alpha", 1.0)}


class StackLayer(NamedTuple):
    weight: str
    bias: str
    """The names of its parameters in the network."""
    activation: str = "identity"
    scale: float = 0.0
    """What the activation multiplies by below zero."""


class _Call(NamedTuple):
    name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any


class _Watcher(TorchFunctionMode):
    """Notes this thread's calls to torch. `torch.fx` would patch every module in every thread."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.__name__ not in _QUESTIONS or isinstance(result, Tensor):
            name = func.__name__.removesuffix("_") if torch.is_grad_enabled() else "without gradients"
            self.calls.append(_Call(name, args, kwargs or {}, result))
        return result


def read_stack(network: nn.Module, input_shape: tuple[int, ...]) -> list[StackLayer] | None:
    """Return the layers, or None if the network does anything else, or does not always do the same."""
    if any(True for _ in network.buffers()) or not all(p.requires_grad for p in network.parameters()):
        return None
    network = copy_model(network)
    try:
        with seeded(0), torch.enable_grad():
            before = _attributes(network.train())
            first, *others = (
                _read_run(network.train(training), torch.zeros(rows, *input_shape))
                for training, rows in ((False, 2), (True, 2), (True, 3))
            )
    except Exception:  # Users' code can raise anything. The general engine will report it.
        return None
    return first if all(other == first for other in others) and _attributes(network) == before else None


def _attributes(network: nn.Module) -> list[str]:
    """Describe what the network could remember from one call to the next, such as a count of its steps."""
    return [repr(value) for layer in network.modules() for value in vars(layer).values()]


def _read_run(network: nn.Module, rows: Tensor) -> list[StackLayer] | None:
    with _Watcher() as watcher:
        outputs = network(rows)
    unused = {id(parameter): name for name, parameter in network.named_parameters()}
    layers, current = list[StackLayer](), rows
    for name, (source, *rest), keywords, result in watcher.calls:
        if source is not current or result.dtype != torch.float32 or len(result) != len(rows):
            return None
        if name == "linear" and source.dim() == len(rest) == 2 and all(id(p) in unused for p in rest):
            layers.append(StackLayer(unused.pop(id(rest[0])), unused.pop(id(rest[1]))))
        elif name in ACTIVATIONS and layers and layers[-1].activation == "identity":
            keyword, default = _SCALES.get(name, ("", 0.0))
            scale = float(keywords.get(keyword, default))
            if rest or keywords.keys() - {keyword, "inplace", "approximate"}:
                return None
            if keywords.get("approximate", "none") != "none":
                return None
            layers[-1] = layers[-1]._replace(activation=name, scale=scale)
        elif name not in _RESHAPES and not (name == "dropout" and keywords.get("p") == 0):
            return None
        current = result
    return layers if outputs is current and layers and not unused else None
