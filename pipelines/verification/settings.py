"""The options of verification."""

from pydantic import Field

from flce.core.settings import Validated


class Verifying(Validated):
    sample: int = Field(16, ge=1, le=2**20, description="Coalitions to train again, if data is given.")
    tolerance: float = Field(
        1e-4, ge=0, description="How far a utility that is trained again may be off; relative above 1."
    )
    model: str | None = Field(None, description="Your own model, which runs only if you name it.")
    metric: str | None = Field(None, description="Your own metric, which runs only if you name it.")
    method: str | None = Field(None, description="Your own method, which runs only if you name it.")
    utility: str | None = Field(None, description="Your own utility, which runs only if you name it.")
