"""The options of verification."""

from pydantic import Field

from flce.core.settings import Validated


class Verifying(Validated):
    sample: int = Field(16, ge=1, le=2**20, description="Coalitions to train again, if data is given.")
    tolerance: float = Field(
        1e-4, ge=0, description="How far a utility that is trained again may be off; relative above 1."
    )
    model: str | None = Field(None, description="The own model that was valued. Naming it lets it run.")
    metric: str | None = Field(None, description="The own metric that was used. Naming it lets it run.")
    method: str | None = Field(None, description="The own method that was used. Naming it lets it run.")
    utility: str | None = Field(None, description="The own utility that was used. Naming it lets it run.")
