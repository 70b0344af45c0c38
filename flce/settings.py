"""The settings of a valuation. Each is a keyword in Python, a key in a config file and an option."""

from collections.abc import Callable
from typing import Any, Self

from pydantic import Field, field_serializer

from flce.core.options import name_of
from flce.core.owners import NamesByOwner
from flce.core.settings import Validated
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.utilities.settings import GameSettings


class MethodSettings(Validated):
    """How utilities become contributions."""

    method: str | Callable[..., Any] = Field(
        "auto", description="How utilities become contributions: a name, or module:function."
    )
    method_options: dict[str, Any] = Field({}, description="A parameter of the method, such as truncation.")
    budget: int | None = Field(
        None,
        ge=1,
        description="The most distinct coalitions of one game; for samplers, round(ln n)·n² if unset.",
    )
    repeats: int = Field(1, ge=1, le=10_000, description="Average over this many training seeds.")
    precision: float | None = Field(
        None,
        gt=0,
        le=50,
        description="Add seeds and coalitions until every share is known to so many points of the pot.",
    )
    half_rows: bool = Field(False, description="Also find what half of each client's rows would have earned.")
    owners: NamesByOwner = Field(
        {}, description="An owner and its clients, such as acme=east,west. They are valued and paid as one."
    )

    @field_serializer("method", when_used="json")
    def _name_method(self, method: Any) -> str:
        return name_of(method)


class Settings(Execution, MethodSettings, GameSettings, Training):
    """Everything about a valuation but its data."""

    def for_repeat(self, repeat: int) -> Self:
        return self.replace(seed=(self.seed + repeat) % 2**32)
