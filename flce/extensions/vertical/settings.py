"""The options of a vertical federation."""

from typing import Self

from pydantic import Field, model_validator

from flce.core.errors import InputError
from flce.core.settings import Validated


class VerticalSettings(Validated):
    vertical: bool = Field(False, description="Each --data file holds other columns of the same people.")
    key: str | None = Field(
        None, description="With --vertical, the column that names the person in each file."
    )

    @model_validator(mode="after")
    def _check_both_are_given(self) -> Self:
        if self.vertical and self.key is None:
            raise InputError("--vertical joins the clients' files on a column. Name it with --key.")
        if self.key is not None and not self.vertical:
            raise InputError(
                "--key joins files that hold different columns. Add --vertical, or leave it out."
            )
        return self
