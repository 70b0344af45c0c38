"""Running an encoder in batches: on a GPU if it gives the CPU's vectors there, else on the CPU."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import nn

from flce.core.memory import Halving
from flce.models.frozen import CPU
from flce.training.device import choose_device, falling_back
from flce.training.execution import Execution, encoders_device

GPU_BATCHES = 8
"""A batch on a GPU is so many of the CPU's."""


class Pretrained(Protocol):
    batch_size: int
    """For the CPU. It is 1 if the other items of a batch would change a vector."""

    @property
    def network(self) -> nn.Module: ...

    def embed(self, items: Sequence[str], /) -> np.ndarray: ...


class Encoder:
    def __init__(self, load: Callable[[], Pretrained]) -> None:
        self._load, self._model, self._holds_on = load, load(), CPU
        self.device = choose_device(Execution.parse({"device": encoders_device.get()}))
        self._batches = Halving("embedding items", "Choose a smaller encoder.")

    def embed(self, items: Sequence[str]) -> np.ndarray:
        """Return float64 (items, width)."""
        return falling_back(lambda device: self._embed_on(device, items), self.device, is_auto=True)

    def _embed_on(self, device: torch.device, items: Sequence[str]) -> np.ndarray:
        if device != self.device:  # A GPU that has failed may not give the weights back.
            self._model, self._holds_on, self.device = self._load(), CPU, CPU
        if device != self._holds_on:
            self._move(device, items[:1])
        model, size = self._model, self._model.batch_size
        size *= GPU_BATCHES if device.type == "cuda" and size > 1 else 1
        order = np.argsort([-len(item) for item in items], kind="stable")  # Alike lengths need less padding.
        parts = self._batches.parts(
            len(order), lambda part: model.embed([items[i] for i in order[part]]), size
        )
        return np.concatenate(list(parts))[order.argsort()]

    def _move(self, gpu: torch.device, trial: Sequence[str]) -> None:
        """Some models drop to float32 inside. A GPU would then change the digest that results are held to."""
        expected = self._model.embed(trial)
        self._model.network.to(gpu)
        self._holds_on = gpu
        if not np.linalg.norm(self._model.embed(trial) - expected) <= 1e-10 * np.linalg.norm(expected):
            raise ArithmeticError("the encoder gives other vectors there than on the CPU")
