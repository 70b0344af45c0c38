"""The settings of a valuation. Each is a keyword in Python, a key in a config file and an option."""

from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_serializer

from flce.core.options import name_of
from flce.core.owners import NamesByOwner
from flce.core.settings import Validated
from flce.data.limits import MAX_FOLDS
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.utilities.settings import GameSettings


class MethodSettings(Validated):
    """How utilities become contributions."""

    method: str | Callable[..., Any] = Field(
        "auto",
        description="How a client's part is worked out: shapley, leave-one-out, another of `flce list "
        "methods`, or module:function. auto is shapley, sampled if need be.",
    )
    method_options: dict[str, Any] = Field({}, description="A parameter of the method, such as truncation.")
    budget: int | None = Field(
        None,
        ge=1,
        description="The most distinct coalitions of one game; for samplers, round(ln n)·n² if unset.",
    )
    repeats: int = Field(
        1,
        ge=1,
        le=10_000,
        description="Average over this many seeds. flce estimate plans more, unless you give it.",
    )
    precision: Annotated[float, Field(gt=0, le=50)] | Literal["off"] | None = Field(
        None,
        description="Work until every share is known to so many percentage points. "
        "Default: 2, within a limit of work. With off, it plans nothing: one hold-out and one seed.",
    )
    advice: bool = Field(
        True,
        description="Also find who is better off than alone, whom the model needs, and any better group.",
    )
    applicant: str | None = Field(
        None, description="A client that is no member yet: show what admitting it changes."
    )
    more_data: bool = Field(False, description="Also forecast what twice each client's rows would be worth.")
    owners: NamesByOwner = Field(
        {}, description="An owner and its clients, such as acme=east,west. They are valued and paid as one."
    )

    @field_serializer("method", when_used="json")
    def _name_method(self, method: Any) -> str:
        return name_of(method)


class Settings(Execution, MethodSettings, GameSettings, Training):
    """Everything about a valuation but its data."""

    dealt_folds: int | None = Field(None, ge=2, le=MAX_FOLDS)
    """Into how many folds this seed deals all rows. It is no option: the plan sets it."""
    absent: str | None = None
    """An owner that joins no coalition, though its test rows still count. It is no option either."""

    def repeat_of(self, seed: int) -> int:
        """Return which of the repeats has this seed, counted from 0."""
        return (seed - self.seed) % 2**32

    @property
    def gives_advice(self) -> bool:
        return self.advice

    @property
    def is_planned(self) -> bool:
        return self.precision != "off"

    def unused(self, applied: Collection[str]) -> list[str]:
        """Return the settings that were given, and have no effect."""
        return sorted(self.model_fields_set - {*applied, *Execution.model_fields})

    def for_repeat(self, repeat: int) -> Self:
        return self.replace(seed=(self.seed + repeat) % 2**32)
