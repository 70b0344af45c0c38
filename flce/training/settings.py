"""How a coalition's model is trained."""

from typing import Any, Literal

from pydantic import Field

from flce.models.settings import ModelSettings


class Training(ModelSettings):
    """Everything that changes a trained model. All of it goes into the cache key."""

    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the split, the initial weights and the samplers.")
    rounds: int = Field(20, ge=1, le=100_000, description="Federated rounds.")
    local_epochs: int = Field(1, ge=1, le=1_000, description="Passes over a client's rows in a round.")
    batch_size: int = Field(32, ge=1, description="Rows in a minibatch.")
    strategy: str = Field("fedavg", description="How the server aggregates updates.")
    strategy_options: dict[str, Any] = Field({}, description="A parameter of the strategy.")
    checkpoint: Literal["last", "best"] = Field(
        "last", description="Score the last round's model, or take the best score of rounds 2 onwards."
    )
