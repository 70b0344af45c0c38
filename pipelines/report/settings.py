"""The flags for paying and reporting."""

from decimal import Decimal
from pathlib import Path

from pydantic import Field

from flce.core.settings import Validated


class Paying(Validated):
    pot: str | float | None = Field(None, description="An amount of money to divide, such as 25000.00.")

    def amount(self) -> Decimal | None:
        from flce.audit.payouts import parse_pot  # It imports pandas, which `--help` does without.

        return None if self.pot is None else parse_pot(self.pot)


class Flagging(Validated):
    flags: bool = Field(True, description="Look for free riders and harmful clients.")


class Stored(Validated):
    result: str | None = Field(None, description="A run's id, or a folder that --output wrote.")


class Reporting(Validated):
    output: Path | None = Field(
        None, description="The folder to write to; by default the result's own, or report-ID for a run."
    )
