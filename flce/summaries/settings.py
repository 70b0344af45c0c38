"""The options of `flce summarize`, and the one that names summaries to value."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from flce.core.errors import InputError
from flce.core.settings import Validated
from flce.data.settings import Paths, TableSettings, refuse_given

NOT_FOR_SITES = ("client_column", "positive", "time", "latest", "explain_by")
FOR_THE_SERVER = ("target", "positive", "ignore", "as_is")
"""The settings of tables that still apply once the rows are summed."""
_FIXED_BY_A_PLAN = ("task", "ignore", "categorical", "numeric", "text", "image")


class SummaryFiles(Validated):
    summary: Paths = Field((), description="A file that flce summarize wrote, for each site.")


class Disclosure(Validated):
    """What a site lets its summary tell."""

    plan: Path | None = Field(None, description="A YAML file that fixes the columns, labels and bounds.")
    epsilon: float | None = Field(
        None,
        ge=0.01,
        le=50,
        description="Add noise, so that the file is differentially private for each row.",
    )
    min_label_rows: int = Field(
        5, ge=1, description="Without --epsilon: the fewest rows of a label in a block. 1 protects no row."
    )
    dimensions: int = Field(
        64, ge=1, le=1_000, description="Shorten an encoder's vectors to so many numbers."
    )
    log: Path | None = Field(
        None, description="The record of this site's summaries. Default: beside --data, as .summaries.jsonl."
    )
    again: bool = Field(False, description="Write a summary although the record has an earlier one.")


class SummarySettings(Disclosure, TableSettings):
    @model_validator(mode="after")
    def _check(self) -> Self:
        refuse_given(self, NOT_FOR_SITES, "does not apply to a summary. Leave it out")
        if self.epsilon and self.plan is None:
            raise InputError(
                "--epsilon needs a --plan, since columns, labels and bounds that are read from the rows "
                "would tell about them. Agree on a plan with the other sites."
            )
        if self.epsilon:
            refuse_given(self, ["min_label_rows"], "has no effect with --epsilon. Leave it out")
        if self.plan:
            refuse_given(self, _FIXED_BY_A_PLAN, "has no effect with a --plan, which says that. Leave it out")
        if self.encoder is None:
            refuse_given(self, ["dimensions"], "has no effect without an --encoder. Leave it out")
        return self
