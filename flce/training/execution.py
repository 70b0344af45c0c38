"""Where the work is done."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pydantic import Field

from flce.core.settings import Validated


class Execution(Validated):
    """Where and how fast the work is done. None of it changes a result beyond rounding."""

    engine: str = Field("auto", description="auto, reference, batched or compiled.")
    device: str = Field(
        "auto",
        pattern=r"^(cpu|(auto|cuda)(:\d+)?)$",
        description="cpu, cuda, or auto for a GPU if it works. cuda:N and auto:N name the GPU.",
    )
    threads: int | None = Field(None, ge=1, le=1_024, description="CPU threads; by default every core.")
    scheduler: str | None = Field(None, description="Train on the Dask cluster at this address.")
    cache: bool = Field(True, description="Reuse and store trained coalitions' scores.")

    @property
    def device_is_auto(self) -> bool:
        """Whether the CPU may stand in for a GPU."""
        return self.device.startswith("auto")


encoders_device = ContextVar("encoders_device", default="auto")
"""Encoders run deep inside the loading of data, whose settings name no device."""


@contextmanager
def encoding_on(device: str) -> Iterator[None]:
    token = encoders_device.set(device)
    try:
        yield
    finally:
        encoders_device.reset(token)
