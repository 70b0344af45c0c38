"""Where the work is done."""

from pydantic import Field

from flce.core.settings import Validated


class Execution(Validated):
    """Where and how fast the work is done. None of it changes a result beyond rounding."""

    engine: str = Field("auto", description="auto, reference, batched or compiled.")
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="auto, cpu, cuda or cuda:N.")
    threads: int | None = Field(None, ge=1, le=1_024, description="CPU threads; by default every core.")
    scheduler: str | None = Field(None, description="Train on the Dask cluster at this address.")
    cache: bool = Field(True, description="Reuse and store trained coalitions' scores.")
