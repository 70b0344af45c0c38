"""How a pot is divided, and who is cleared for payment."""

from decimal import Decimal
from typing import Self

from pydantic import Field, field_validator, model_validator

from flce.audit.money import Money, parse_money
from flce.audit.periods import period_name
from flce.core.errors import InputError
from flce.core.settings import Validated
from flce.pipelines.settings.shared import Output
from flce.training.execution import Execution

ADVICE = {"advice", "applicant", "more_data"}
NOT_FOR_COMPARISONS = {"withhold_flagged", "statements", "period", "keep_model", *ADVICE}
"""A comparison shows what each method would pay, and is not itself a payment."""


class PayoutSettings(Validated):
    pot: str | float | None = Field(None, description="An amount to divide, such as 25000.00 or '€ 25 000'.")
    currency: str | None = Field(None, description="The pot's currency, such as EUR, if --pot names none.")
    period: str | None = Field(
        None, description="The period that is paid for, such as 2026-Q1, for the report and the statements."
    )
    flags: bool = Field(True, description="Look for free riders, harmful clients and cheats.")
    withhold_flagged: bool = Field(
        True,
        description="Hold back flagged clients' amounts, for nobody else. If you give it yourself, also "
        "those of clients that cannot be examined.",
    )
    statements: bool = Field(False, description="Write each client a page that shows only its own figures.")

    @property
    def money(self) -> Money | None:
        return None if self.pot is None else parse_money(self.pot, self.currency)

    @property
    def requires_examination(self) -> bool:
        """Whether the user asked for withholding, and so will have nobody paid unexamined."""
        return self.withhold_flagged and "withhold_flagged" in self.model_fields_set

    @field_validator("pot", mode="before")
    @classmethod
    def _as_text(cls, pot: object) -> str | None:
        """Keep an amount from being rounded to a float."""
        return None if pot is None else str(parse_money(pot).amount if isinstance(pot, Decimal) else pot)

    @field_validator("period", mode="before")
    @classmethod
    def _as_name(cls, period: object) -> str | None:
        return None if period is None else period_name(period)

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if self.money is None and self.currency is not None:
            raise InputError("A currency has no effect without a pot. Add --pot, or leave out --currency.")
        if self.requires_examination and not self.flags:
            raise InputError("--withhold-flagged needs the flags that --no-flags switches off. Keep one.")
        if self.requires_examination and self.pot is None:
            raise InputError("--withhold-flagged has no amounts to hold back without a pot. Add --pot.")
        return self


class Keeping(Validated):
    keep_model: bool = Field(
        True,
        description="Train the joint model on all rows, and keep it in the result. If you give it yourself, "
        "also a model that contains rows, such as nearest neighbours.",
    )

    @property
    def is_wanted(self) -> bool:
        return self.keep_model

    @property
    def is_asked(self) -> bool:
        return self.keep_model and "keep_model" in self.model_fields_set


LAST_SECTIONS: dict[str, list[type[Validated]]] = {
    "Payouts": [PayoutSettings],
    "Execution": [Execution],
    "Output": [Output, Keeping],
}
"""The options that `estimate`, `compare` and `serve` end with."""
