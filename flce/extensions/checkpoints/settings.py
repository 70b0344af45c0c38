"""Where a run's checkpoints are, and what they hold."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from flce.core.settings import Validated


class CheckpointSettings(Validated):
    folder: Path = Field(description="The folder of checkpoints.")
    output: Path = Field(description="A new folder for the recording.")
    pattern: str | None = Field(
        None, description="Clients' files, such as 'round_{round}/{client}.pt'; inferred by default."
    )
    global_pattern: str | None = Field(
        None, description="The global models' files, such as 'server/{round}.pt'; inferred by default."
    )
    initial: Path | None = Field(None, description="The global model that the first round started from.")
    rows: Path | None = Field(
        None, description="A table of the clients' weights: `client,rows`, and `round` if they change."
    )
    entry: str | None = Field(
        None, description="The entry of each torch file that holds the model; inferred by default."
    )
    clients_saved: Literal["models", "differences"] | None = Field(
        None, description="Whether clients saved their models, or those minus the global model."
    )
    globals_saved: Literal["before", "after"] | None = Field(
        None, description="Whether a global model was saved before or after the round that it is named for."
    )
    strategy: str = Field("fedavg", description="How the server aggregated.")
    strategy_options: dict[str, Any] = Field({}, description="A parameter of the strategy.")
