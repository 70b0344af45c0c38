"""What sites agree on before anyone looks at rows: the columns, their labels and their bounds."""

from pathlib import Path
from typing import Annotated, Self

import yaml
from pydantic import Field, model_validator

from flce.core.errors import InputError
from flce.data.checked import Checked, first_problem, require
from flce.data.encoding import Medium, are_distinct
from flce.data.read.headers import header_key

MOST_TERMS = 1_000
"""A file grows with the square of its terms, and the work for each coalition with the cube."""
MOST_PLAN_BYTES = 1_000_000
EXAMPLE = "{target: outcome, columns: {age: {min: 0, max: 100}, outcome: {labels: [no, yes]}}}"
Bound = Annotated[float, Field(ge=-1e100, le=1e100)]


class PlannedColumn(Checked):
    min: Bound | None = None
    max: Bound | None = None
    labels: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    embed: Medium | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [self.min is not None or self.max is not None, bool(self.labels), bool(self.embed)]
        require(sum(given) == 1, "give either min and max, or labels, or embed")
        if given[0]:
            require(self.min is not None and self.max is not None, "give both min and max")
            require(self.bounds[0] < self.bounds[1], "min must be below max")
        require(are_distinct(self.labels), "a label is repeated")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        assert self.min is not None and self.max is not None
        return self.min, self.max


class ColumnPlan(Checked):
    target: str
    columns: dict[str, PlannedColumn]
    """The target is among them."""
    random_features: Annotated[int, Field(ge=0, le=MOST_TERMS)] = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        target = self.columns.get(self.target)
        require(target is not None and len(self.columns) > 1, "the columns must hold the target and another")
        require(not (target and (target.embed or len(target.labels) == 1)), "the target needs two values")
        require(len(set(map(header_key, self.columns))) == len(self.columns), "a column is repeated")
        return self

    @property
    def in_order(self) -> list[tuple[str, PlannedColumn]]:
        """The features by name, and then the target."""
        return sorted(self.columns.items(), key=lambda item: (item[0] == self.target, item[0]))


def read_plan(path: Path) -> ColumnPlan:
    """Every value is read as text, so that the labels `no` and `007` keep their spelling."""
    try:
        text = path.expanduser().read_bytes()
        require(len(text) <= MOST_PLAN_BYTES, "it is too large")
        require(not any(isinstance(each, yaml.AliasToken) for each in yaml.scan(text)), "it has an *alias")
        return ColumnPlan.model_validate(yaml.load(text, yaml.BaseLoader))
    except OSError as error:
        raise InputError(f"Cannot read the plan {path}: {error.strerror}. Check --plan.") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not a plan: {first_problem(error)}. Write it like {EXAMPLE}.") from None
