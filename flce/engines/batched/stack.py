"""Many copies of any module, trained as one by vectorising its own `training_step`."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, optim
from torch.func import vmap
from torch.optim.lr_scheduler import LRScheduler

from flce.data.lazy import ModelInputs, each
from flce.engines.batched.bare import Single, UnsupportedError
from flce.engines.local import Batch
from flce.models.flat import state_tensors, unflatten
from flce.training.job import Job

ELEMENTWISE = (
    optim.SGD, optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam, optim.RMSprop,
    optim.Adadelta, optim.Rprop, optim.ASGD,
)  # fmt: skip
"""Optimisers that treat each number alone, and so step a stack of models as they would each of them."""


class Stack(Single):
    """Models (lanes, params) whose parameters and buffers gain a leading lane axis, unless shared."""

    def __init__(self, job: Job, params: Tensor) -> None:
        super().__init__(job, params)
        self._state = [
            tensor.clone(memory_format=torch.contiguous_format)
            for tensor in unflatten(self.model, params).values()
        ]
        self._own = list(state_tensors(self.model).values())
        self._stacked = dict(zip(self._own, self._state, strict=True))
        places = {tensor: place for place, tensor in enumerate(self._own)}
        # `functional_call` would search the modules for these anew in every step.
        self._slots: list[tuple[Any, str, int]] = [
            (held, name, places[tensor])
            for layer in self.model.modules()
            for held in (layer._parameters, layer._buffers)
            for name, tensor in held.items()
            if tensor in places
        ]
        self.trainable = [self._stacked[parameter].requires_grad_() for parameter in self.trainable]

    def loss(self, batch: Batch, index: int) -> Tensor:
        """Return the sum of the lanes' losses, whose gradient in each lane is that lane's own."""
        return self._across_lanes(super().loss, batch, index).sum()

    def outputs(self, inputs: ModelInputs) -> Tensor:
        return self._across_lanes(super().outputs, inputs)[:, 0]

    def outputs_in_turn(self, inputs: ModelInputs) -> Tensor:
        """Return `outputs` without vectorising."""
        lanes, outputs = zip(*(tensor.detach() for tensor in self._state), strict=True), super().outputs
        return torch.cat([self._holding(lane, outputs, each(Tensor.clone, inputs))[0] for lane in lanes])

    def flat(self) -> Tensor:
        pieces = [tensor.detach().reshape(len(tensor), -1) for tensor in self._state]
        return torch.cat([piece.float() for piece in pieces], dim=1)

    def optimiser(self) -> tuple[optim.Optimizer, LRScheduler | None]:
        """Let the module set its optimiser up for one model, then hand that the stacked parameters."""
        optimiser, scheduler = super().optimiser()
        if type(optimiser) not in ELEMENTWISE or optimiser.state:
            raise UnsupportedError(
                f"its optimiser, {type(optimiser).__name__}, cannot step many models at once"
            )
        for group in optimiser.param_groups:
            group["params"] = [self._stacked[p] for p in group["params"] if p in self._stacked]
        return optimiser, scheduler

    def inside_vmap(self) -> AbstractContextManager[object]:
        """Return what surrounds the module's own code."""
        return nullcontext()

    def _across_lanes(self, function: Callable[..., Tensor | None], *arguments: Any) -> Tensor:
        def lane(*state: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
            with self.inside_vmap():
                return self._holding(state, function, *arguments)

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            # Every lane draws the dropout masks that it would have drawn alone.
            result, assigned = vmap(lane, randomness="same")(*self._state)
        for place, buffer in assigned.items():
            if self._state[place].requires_grad:
                raise UnsupportedError("it replaces a parameter")
            self._state[place] = buffer.detach().contiguous()
        return result

    def _holding(
        self, state: Sequence[Tensor], function: Callable[..., Any], *arguments: Any
    ) -> tuple[Any, dict[int, Tensor]]:
        """Call a function while the module holds other tensors. Also return those that it assigns anew."""
        for held, name, place in self._slots:
            held[name] = state[place]
        try:
            result = function(*arguments)
            return result, {at: held[name] for held, name, at in self._slots if held[name] is not state[at]}
        finally:
            for held, name, place in self._slots:
                held[name] = self._own[place]
