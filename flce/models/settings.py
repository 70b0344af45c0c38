"""Which model clients train, and with what optimiser settings."""

from pydantic import Field

from flce.validation import Validated


class ModelSettings(Validated):
    model: str = Field("mlp", description="The model that clients train.")
    hidden: int = Field(16, ge=1, le=8_192, description="Hidden units of the MLP.")
    lr: float = Field(0.01, gt=0, description="Learning rate of the clients' Adam.")
