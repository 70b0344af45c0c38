"""A pretend CUDA device. It computes on the CPU, marks what lies on the card, and refuses what CUDA does.

It shows that each tensor is where it must be. It says nothing of kernels, graphs, memory use or speed.
"""

import threading
from contextlib import contextmanager

import pytest
import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode

from flce.training import device as choice

CUDA, CPU = torch.device("cuda:0"), torch.device("cpu")
PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "dot", "addmm", "baddbmm", "linear"}
ACROSS_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "__deepcopy__", "backward"}
LIKE_THE_FIRST = {"view_as", "expand_as", "reshape_as", "new_tensor"}
PLACES = {"device": CUDA, "is_cuda": True, "is_cpu": False}


class MismatchError(RuntimeError):
    pass


def storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def on_card(tensor):
    return hasattr(storage(tensor), "on_card")


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


class Card:
    def __init__(self):
        self.mismatches = []
        """They are also noted, since a fallback would swallow the error."""
        self.products = 0
        """How many matrix products it has computed."""
        self.most_bytes = float("inf")
        """A larger tensor runs out of memory."""
        self.fault = None
        """An error that all work on the card raises."""

    @property
    def was_given_up(self):
        return choice._warn_once.cache_info().currsize > 0

    def refuse(self, message):
        self.mismatches.append(message)
        raise MismatchError(message)

    def hold(self, result):
        if self.fault:
            raise self.fault
        for tensor in tensors_in([result]):
            if storage(tensor).nbytes() > self.most_bytes:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            storage(tensor).on_card = True
        return result


class Pretending(TorchFunctionMode):
    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name, card = kwargs or {}, func.__name__, self.card
        if name == "__get__":
            return self.attribute(func, args[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.moved(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0].clone()
        given = list(tensors_in([*args, *kwargs.values()]))
        there = [on_card(tensor) for tensor in given]
        if name in LIKE_THE_FIRST or name.startswith("new_") or name.endswith("_like"):
            given, there = given[:1], there[:1]
        if (device := kwargs.get("device")) is not None and name != "_parse_to":
            if torch.device(device).type == "cuda":
                result = func(*args, **kwargs | {"device": CPU})
                self.check_generator(name, kwargs)
                return card.hold(result if name != "as_tensor" or any(there) else result.clone())
            return func(*args, **kwargs).clone() if any(there) else func(*args, **kwargs)
        if not any(there):
            return func(*args, **kwargs)
        if name not in ACROSS_DEVICES:
            self.check(name, args, kwargs, given, there)
        result = func(*args, **kwargs)
        return result if name == "copy_" else card.hold(result)

    def attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in PLACES and on_card(tensor):
            return PLACES[name]
        value = getter(tensor)
        # Autograd makes gradients out of sight.
        return self.card.hold(value) if name == "grad" and value is not None and on_card(tensor) else value

    def moved(self, name, tensor, *args, **kwargs):
        copy, was_there = kwargs.pop("copy", False), on_card(tensor)
        if name in ("cpu", "cuda"):
            goes_there, dtype = name == "cuda", None
        elif args and isinstance(args[0], Tensor):
            goes_there, dtype = on_card(args[0]), args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
            goes_there = was_there if device is None else device.type == "cuda"
        if was_there and self.card.fault:
            raise self.card.fault
        layout = kwargs.get("memory_format") or torch.preserve_format
        result = tensor.to(dtype or tensor.dtype, copy=copy or goes_there != was_there, memory_format=layout)
        return self.card.hold(result) if goes_there else result

    def check(self, name, args, kwargs, given, there):
        card = self.card
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            card.refuse("A tensor on the card cannot become a NumPy array.")
        self.check_generator(name, kwargs)
        if name in PRODUCTS:
            card.products += 1
            if not given[0].is_floating_point():
                card.refuse(f"CUDA has no {name} of integers.")
        if name in ("__getitem__", "__setitem__"):
            # Indices may lie on the host, and a slice takes values from anywhere.
            index = args[1] if isinstance(args[1], tuple) else args[1:2]
            is_slice = all(isinstance(part, int | slice | None) or part is ... for part in index)
            given = [] if is_slice else list(tensors_in([args[0], *args[2:]]))
        # A number on the host may join in, unless the result is written to it.
        written = args[0] if name.startswith("__i") or (name.endswith("_") and name[0] != "_") else None
        if any(not on_card(tensor) and (tensor.ndim or tensor is written) for tensor in given):
            card.refuse(f"{name} expected all tensors to be on the same device, but found cuda:0 and cpu.")

    def check_generator(self, name, kwargs):
        if kwargs.get("generator") is not None:
            self.card.refuse(f"{name} was given a generator for the CPU.")


@contextmanager
def pretend_cuda():
    """Make torch find one GPU, in this thread and in those that start meanwhile."""
    card, start_thread = Card(), threading.Thread._bootstrap_inner

    def in_thread(thread):
        with Pretending(card):
            start_thread(thread)

    answers = {
        "is_available": True, "device_count": 1, "get_device_name": "a pretend card", "set_device": None,
        "get_device_capability": (7, 0), "mem_get_info": (2**31, 2**32), "memory_reserved": 0,
        "memory_allocated": 0, "graph_pool_handle": None, "is_current_stream_capturing": False,
        "get_rng_state_all": [], "set_rng_state_all": None, "current_device": 0,
    }  # fmt: skip
    with pytest.MonkeyPatch.context() as patch, Pretending(card):
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch.setattr(torch.cuda, "default_generators", [torch.default_generator])
        patch.setattr(torch.cuda, "get_rng_state", lambda *_: torch.get_rng_state())
        patch.setattr(torch.cuda, "set_rng_state", lambda state, *_: torch.set_rng_state(state))
        patch.setattr(threading.Thread, "_bootstrap_inner", in_thread)
        forget_trials()
        try:
            yield card
        finally:
            forget_trials()


def forget_trials():
    choice._fault_of.cache_clear()
    choice._warn_once.cache_clear()
