"""How long to search, and where."""

from pathlib import Path

from pydantic import Field

from flce.core.settings import Validated


class TuneSettings(Validated):
    trials: int = Field(
        30, ge=1, le=100_000, description="Trials in the study, counting those it has already."
    )
    space: Path | None = Field(None, description="A YAML search space; by default the data set's own.")
    workers: int = Field(1, ge=1, le=256, description="Trials at once on this machine.")
