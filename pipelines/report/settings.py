"""Which saved result a command reads, and where its report goes."""

from pathlib import Path

from pydantic import Field

from flce.core.settings import Validated


class Stored(Validated):
    result: str | None = Field(None, description="A run's id, or a folder that --output wrote.")


class Reporting(Validated):
    output: Path | None = Field(
        None, description="The folder to write to; by default the result's own, or report-ID for a run."
    )
