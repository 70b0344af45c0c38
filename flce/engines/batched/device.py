"""What differs between the CPU and a CUDA GPU: memory, transfers and launching steps."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import numpy as np
import torch
from torch import Tensor

from flce.training.threads import torch_threads

CPU_MEMORY = 2**29
"""Bytes for a chunk of coalitions on the CPU, where larger chunks are no faster."""
CPU_CACHE = 2**22
"""Bytes that a CPU thread steps at once. Past the share of the last-level cache, Adam waits for memory."""
THREAD_SHARE = 2**20
"""Bytes of a step that are worth one more thread."""


def chunk_memory(device: torch.device) -> int:
    """Return the bytes that a chunk's models and updates may take: on a GPU, a third of what is free."""
    if device.type != "cuda":
        return CPU_MEMORY
    free, _ = torch.cuda.mem_get_info(device)
    return (free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)) // 3


def step_memory(device: torch.device, threads: int) -> int:
    """Return the bytes of weights, optimiser state and activations to step at once."""
    return chunk_memory(device) if device.type == "cuda" else CPU_CACHE * threads


def threads_for(step_bytes: float) -> AbstractContextManager[None]:
    """Give small steps fewer threads. They gain nothing, and on a busy machine each kernel waits for them."""
    wanted = max(1, int(step_bytes // THREAD_SHARE))
    return torch_threads(wanted) if wanted < torch.get_num_threads() else nullcontext()


def resident(array: np.ndarray, device: torch.device) -> Tensor:
    """Put data on the device for good. On the CPU it may share the array's memory: never write to it."""
    return torch.from_numpy(np.require(array, requirements=("C", "W"))).to(device)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Send a small array without making the host wait, as a copy from memory that is not pinned would."""
    tensor = torch.from_numpy(np.require(array, requirements=("C", "W")))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class Launcher:
    """Repeats steps, on a GPU by replaying a CUDA graph of each: one launch in place of some twenty.

    A step takes no arguments. All that it reads or changes, its counters too, must be in tensors that stay
    at their addresses for as long as the launcher lives.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._replays: dict[Hashable, Callable[[], None]] = {}
        self._pool = torch.cuda.graph_pool_handle() if device.type == "cuda" else None

    def repeat(self, key: Hashable, step: Callable[[], None], times: int) -> None:
        """Take `times` steps, at least one. Steps with the same key must do the same."""
        if self._pool is not None:
            if key not in self._replays:
                self._replays[key] = self._step_and_capture(step)
                times -= 1
            step = self._replays[key]
        for _ in range(times):
            step()

    def _step_and_capture(self, step: Callable[[], None]) -> Callable[[], None]:
        """Take one real step, which makes cuBLAS set itself up, and record another without running it."""
        with torch.cuda.device(self._device):
            main, side = torch.cuda.current_stream(), _side_stream(self._device)
            side.wait_stream(main)
            try:
                with torch.cuda.stream(side):
                    step()
            finally:
                main.wait_stream(side)
            graph = torch.cuda.CUDAGraph()
            # No temporary outlives its step, so the graphs can share one pool in any order.
            capture = torch.cuda.graph(graph, pool=self._pool, stream=side, capture_error_mode="thread_local")
            with _no_garbage_collection(), _own_cublas_workspace(), capture:
                step()
        return graph.replay


@contextmanager
def _own_cublas_workspace() -> Iterator[None]:
    """Make a capture allocate cuBLAS's workspace in the graphs' own pool, which lives as long as they do.

    Otherwise the graph would point into the stream's shared workspace, which every `Trainer.fit` frees.
    Torch's own graph capture does the same, and there is no public call for it.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()  # Later work on the stream must not use the graphs' memory.


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Graphs cannot be captured on the default stream, and each new stream costs a cuBLAS workspace."""
    return torch.cuda.Stream(device)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Collecting an earlier engine would destroy its graphs, which CUDA forbids during a capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
