"""The flags for paying and reporting."""

from pathlib import Path

from pydantic import Field

from flce.audit.money import Money, parse_money
from flce.core.errors import InputError
from flce.core.settings import Validated


class Paying(Validated):
    pot: str | float | None = Field(None, description="An amount to divide, such as 25000.00 or '€ 25 000'.")
    currency: str | None = Field(None, description="The pot's currency, such as EUR, if --pot names none.")

    def amount(self, earlier: str | None = None) -> Money | None:
        """Return the pot. `earlier` is that of a saved result, which stands unless another is given."""
        pot = earlier if self.pot is None else self.pot
        if pot is None and self.currency is not None:
            raise InputError("A currency has no effect without a pot. Add --pot, or leave out --currency.")
        return None if pot is None else parse_money(pot, self.currency)


class Settling(Validated):
    withhold_flagged: bool = Field(False, description="Hold back flagged clients' amounts, for nobody else.")
    statements: bool = Field(False, description="Write each client a page that shows only its own figures.")

    def check(self, *, has_pot: bool, has_flags: bool) -> None:
        if self.withhold_flagged and not has_flags:
            raise InputError("--withhold-flagged needs the flags that --no-flags switches off. Keep one.")
        if self.withhold_flagged and not has_pot:
            raise InputError("--withhold-flagged has no amounts to hold back without a pot. Add --pot.")


class Flagging(Validated):
    flags: bool = Field(True, description="Look for free riders, harmful clients and cheats.")


class Stored(Validated):
    result: str | None = Field(None, description="A run's id, or a folder that --output wrote.")


class Reporting(Validated):
    output: Path | None = Field(
        None, description="The folder to write to; by default the result's own, or report-ID for a run."
    )
