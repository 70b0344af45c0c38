"""Choosing the CPU or a GPU. Torch also offers a card that is full, or that its build has no kernels for."""

import logging
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import torch

from flce.core.clock import clock
from flce.core.errors import InputError
from flce.core.user_code import summarise
from flce.models.frozen import CPU, FrozenChangedError

if TYPE_CHECKING:
    from flce.training.execution import Execution

Result = TypeVar("Result")

log = logging.getLogger("flce")


def choose_device(execution: "Execution") -> torch.device:
    """Return the device that was asked for. Under auto, that is a GPU only if it passes a trial."""
    kind, _, number = execution.device.partition(":")
    if kind == "cpu" or (kind == "auto" and execution.engine == "compiled"):
        return CPU
    gpu = torch.device("cuda", int(number or 0))
    if kind == "auto":
        if not torch.cuda.is_available():
            return CPU
        if fault := _fault_of(gpu):
            _warn_once(f"The GPU {gpu} does not work ({fault}), so flce uses the CPU.")
        return CPU if fault else gpu
    if gpu.index >= torch.cuda.device_count():
        raise InputError(
            f"There is no device {execution.device}: torch finds {torch.cuda.device_count()} CUDA GPUs. "
            "Use --device cpu, or install a CUDA build of torch."
        )
    if fault := _fault_of(gpu):
        raise InputError(f"The GPU {gpu} does not work ({fault}). Use --device cpu.")
    return gpu


def falling_back(work: Callable[[torch.device], Result], device: torch.device, *, is_auto: bool) -> Result:
    """Do some work on a device. If it fails on a GPU that the user did not insist on, do it on the CPU."""
    if device.type != "cuda":
        return work(device)
    try:
        return work(device)
    except FrozenChangedError:
        raise
    except Exception as error:  # Drivers and users' models can raise anything.
        if not is_auto:
            raise failure_on(device, error) from error
        cause = summarise(error.__cause__ or error)
    result = work(CPU)  # If it fails here too, the GPU was not at fault.
    _warn_once(f"The model failed on the GPU {device} ({cause}), so it runs on the CPU.")
    return result


def failure_on(gpu: torch.device, error: Exception) -> InputError:
    """Return the error to show for a failure on a GPU. One about memory stays so, for callers that halve."""
    if isinstance(error, InputError):
        return type(error)(f"{error} This was on the GPU {gpu}; --device cpu may avoid it.")
    return InputError(f"The GPU {gpu} failed ({summarise(error)}). Use --device cpu.")


@cache
def _fault_of(gpu: torch.device) -> str:
    """Say what goes wrong in a product on a GPU, or return "". This also starts CUDA and cuBLAS."""
    try:
        with clock.stopped():
            ones = torch.ones(8, 8, device=gpu)
            return "" if (ones @ ones).sum().item() == 8**3 else "it multiplies wrongly"
    except Exception as error:
        return summarise(error)


@cache
def _warn_once(message: str) -> None:
    """Each seed and fold has a job of its own, and would say the same."""
    log.warning("%s", message)
