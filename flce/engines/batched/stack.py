"""Many copies of any module, trained as one by vectorising its own `training_step`."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.func import functional_call, vmap
from torch.optim.lr_scheduler import LRScheduler

from flce.data.lazy import ModelInputs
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
        self._host = _Host(self.model)
        self._state = {
            f"model.{name}": tensor.clone(memory_format=torch.contiguous_format)
            for name, tensor in unflatten(self.model, params).items()
        }
        self._stacked = dict(zip(state_tensors(self.model).values(), self._state.values(), strict=True))
        self._buffers = [name for name, _ in self._host.named_buffers()]
        self.trainable = [self._stacked[parameter].requires_grad_() for parameter in self.trainable]

    def loss(self, batch: Batch, index: int) -> Tensor:
        """Return the sum of the lanes' losses, whose gradient in each lane is that lane's own."""
        return self._across_lanes(super().loss, batch, index).sum()

    def outputs(self, inputs: ModelInputs) -> Tensor:
        return self._across_lanes(super().outputs, inputs)[:, 0]

    def flat(self) -> Tensor:
        pieces = [tensor.detach().reshape(len(tensor), -1) for tensor in self._state.values()]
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

    def _across_lanes(self, function: Callable[..., Tensor | None], *arguments: Any) -> Tensor:
        def lane(state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
            result = functional_call(self._host, state, (function, *arguments))
            # A buffer that was assigned anew, not changed in place, is found only here.
            return result, {name: state[name] for name in self._buffers}

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            # Every lane draws the dropout masks that it would have drawn alone.
            result, buffers = vmap(lane, randomness="same")(self._state)
        for name, buffer in buffers.items():
            self._state[name] = buffer.detach().contiguous()
        return result


class _Host(nn.Module):
    """`functional_call` can only call `forward`. This one runs any function on the swapped state."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)
