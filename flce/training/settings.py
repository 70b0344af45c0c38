"""How a coalition's model is trained."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, field_serializer, model_validator

from flce.core.options import describe
from flce.models.settings import ModelSettings

MOST_LOCAL_EPOCHS = 1_000


class Training(ModelSettings):
    """Everything that changes a trained model. All of it goes into the cache key."""

    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the split, the initial weights and the samplers.")
    rounds: int = Field(20, ge=1, le=100_000, description="Federated rounds.")
    local_epochs: int = Field(
        1, ge=1, le=MOST_LOCAL_EPOCHS, description="Passes over a client's rows in a round."
    )
    batch_size: int = Field(32, ge=1, description="Rows in a minibatch.")
    strategy: str | Callable[..., Any] = Field(
        "fedavg",
        description="How the server combines updates: one of `flce list strategies`, or module:name.",
    )
    strategy_options: dict[str, Any] = Field({}, description="A parameter of the strategy.")
    checkpoint: Literal["last", "best"] = Field(
        "last", description="Score the last round's model, or take the best score of rounds 2 onwards."
    )
    client_fraction: float = Field(
        1.0, gt=0, le=1, description="The share of a coalition's clients that take part in a round."
    )
    selection: Literal["uniform", "size", "cluster", "contribution"] = Field(
        "uniform", description="How a round's clients are drawn, when the client fraction is below 1."
    )
    clip_norm: float | None = Field(
        None,
        ge=1e-30,
        le=1e30,
        description="Simulate clients that cut their updates to this length. It protects nobody: see "
        "flce join --clip.",
    )
    noise_multiplier: float = Field(
        0.0,
        ge=0,
        le=1e6,
        description="Simulate noise of this deviation times --clip-norm. It follows from the seed, so "
        "it hides nothing.",
    )

    @field_serializer("strategy", when_used="json")
    def _name_strategy(self, strategy: Any) -> str:
        return describe(strategy)

    @model_validator(mode="after")
    def _check_settings_that_need_another(self) -> Self:
        if self.noise_multiplier and self.clip_norm is None:
            raise ValueError("The noise multiplier is a multiple of the clip norm. Set --clip-norm too.")
        if self.selection != "uniform" and self.client_fraction == 1:
            raise ValueError(
                f"Selection by {self.selection} has no effect while every client takes part. "
                "Set --client-fraction below 1."
            )
        return self
