"""Which recording to value, and what scores its models."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import Field

from flce.core.settings import Validated
from flce.core.tasks import Task


class RecordingSettings(Validated):
    """None means that the user did not say: the recording does, or it is inferred."""

    recording: Path = Field(description="A folder of recorded rounds, to value without the clients' data.")
    model: str | Callable[..., Any] | None = Field(
        None, description="package.module:Factory of the model that was trained."
    )
    model_options: dict[str, Any] = Field({}, description="An argument of the model's factory.")
    hidden: int | None = Field(None, ge=1, le=8_192, description="Hidden units of the MLP.")
    metric: str | Callable[..., Any] | None = Field(
        None, description="Your own test metric, as package.module:function."
    )
    test: Path | None = Field(None, description="The test set, encoded as in training: .npz or a table.")
    target: str | None = Field(None, description="The test set's target column or array.")
    task: Task | None = Field(None, description="What the model predicts; inferred by default.")
    strategy: str | None = Field(None, description="The strategy to replay, in place of the recorded one.")
    strategy_options: dict[str, Any] = Field({}, description="A parameter of the strategy.")
    rounds: int | None = Field(None, ge=1, description="The last round to value.")
    from_round: int = Field(1, ge=1, description="The first round of the recording to value.")
