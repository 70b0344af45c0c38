"""A site's summary: for each block of its rows, the sum of the product of every two terms.

A row's terms are a constant 1, its features and its target, each less its centre. Their sums give any
coalition's linear model, and that model's squared error on any block. The file comes from another machine, so
it is checked in full.
"""

import json
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, StrictBool, model_validator

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.data.checked import Checked, first_problem, read_versioned, require
from flce.data.encoding import EmbeddedEncoding, Mean, are_distinct
from flce.data.name_order import EMPTY
from flce.data.read.headers import header_key
from flce.data.sites.description import Count
from flce.summaries.file.plan import MOST_TERMS, ColumnPlan
from flce.summaries.file.possible import check_exact_sums, check_noisy_sums

FORMAT = 1
BLOCKS = 3
"""Each is tested in turn. More would be smaller, and so would hide fewer rows and hold more noise."""
MOST_BYTES = 100_000_000
NO_LABEL = ""
"""The label of an empty cell."""
RANDOM_FEATURES = "(random features)"

ColumnKind = Literal["number", "labels", "vectors", "empty", "withheld"]
"""The last two have no sums: the site has no values in the column, or withholds its numbers."""
Triangle = tuple[tuple[Annotated[float, Field(strict=True, ge=-1e220, le=1e220)], ...], ...]
"""A symmetric table, up to its diagonal."""


class Term(NamedTuple):
    column: str
    kind: Literal["constant", "number", "missing", "label", "vector"]
    label: str = ""

    def __str__(self) -> str:
        forms = {"missing": "{} is missing", "label": "{} = {}", "vector": "{} [{}]"}
        return forms.get(self.kind, "{}").format(self.column, self.label or EMPTY)


class SummedColumn(Checked):
    name: str
    kind: ColumnKind
    has_missing: StrictBool = False
    """Whether a second term counts the rows without a number. In the first, they hold its centre."""
    commonest: Annotated[float, Field(ge=0, le=1)] = 0.0
    """About what share of the numbers is the commonest one, which is not told."""
    codes: Annotated[dict[int, Count], Field(max_length=100)] = Field({})
    """The rows of each usual code for missing, if enough hold it."""
    stray: int | None = None
    labels: tuple[str, ...] = ()
    """Those that have a term."""
    others: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field({})
    """About what share each label has of all other rows. Rare ones are not named."""
    mean: Mean | None = None
    """That of withheld numbers, roughly."""
    are_codes: StrictBool = False
    embedded: EmbeddedEncoding | None = None

    @property
    def terms(self) -> list[Term]:
        if self.kind == "number":
            return [Term(self.name, "number"), *[Term(self.name, "missing")] * self.has_missing]
        if self.embedded:
            return vector_terms(self.name, self.embedded.width)
        return [Term(self.name, "label", label) for label in self.labels]

    @model_validator(mode="after")
    def _check(self) -> Self:
        labels = (*self.labels, *self.others)
        require(are_distinct(labels), "a label is repeated")
        fits = (self.kind == "vectors") == bool(self.embedded) and (self.kind == "labels" or not labels)
        require(
            fits and (self.kind == "withheld") == (self.mean is not None), "a column does not fit its kind"
        )
        require(sum(self.others.values()) <= 1 + 0.05 * len(self.others), "shares add up to more than 1")
        codes = [float(label) for label in labels if label and self.are_codes]
        require(bool(np.isfinite(codes).all()), "a code is not a number")
        return self


class AddedNoise(Checked):
    epsilon: Annotated[float, Field(gt=0)]
    delta: Annotated[float, Field(gt=0, lt=1)]
    deviations: Triangle
    """The standard deviation of the noise in each sum of each block. No two sums share their noise."""


class SiteSummary(Checked):
    format: Annotated[int, Field(strict=True, ge=FORMAT, le=FORMAT)] = FORMAT
    plan: ColumnPlan | None = None
    columns: Annotated[tuple[SummedColumn, ...], Field(min_length=2)]
    """The target comes last."""
    centres: tuple[tuple[str, Mean], ...]
    """Each term's name, which is for the reader, and what was taken from it before it was summed."""
    blocks: Annotated[tuple[Triangle, ...], Field(min_length=BLOCKS, max_length=BLOCKS)]
    noise: AddedNoise | None = None

    @property
    def target(self) -> SummedColumn:
        return self.columns[-1]

    @cached_property
    def terms(self) -> list[Term]:
        return terms_of(self.columns, self.plan)

    @cached_property
    def sums(self) -> np.ndarray:
        """(blocks, terms, terms)."""
        return np.array([_square(block, len(self.terms)) for block in self.blocks])

    @cached_property
    def deviations(self) -> np.ndarray:
        """(terms, terms): those of the noise, which are 0 if there is none."""
        return _square(self.noise.deviations, len(self.terms)) if self.noise else 0 * self.sums[0]

    @cached_property
    def centre(self) -> np.ndarray:
        return np.array([centre for _, centre in self.centres])

    @property
    def n_rows(self) -> int:
        """With noise, it is only near the truth."""
        return max(1, round(self.sums[:, 0, 0].sum()))

    @cached_property
    def digest(self) -> str:
        return digest(self.model_dump_json(exclude_defaults=True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SiteSummary) and self.digest == other.digest

    def __repr__(self) -> str:
        noise = f"with noise for ε = {self.noise.epsilon:g}" if self.noise else "exact"
        return f"<Summary of {self.n_rows:,} rows in {len(self.terms):,} terms, {noise}>"

    def as_text(self) -> str:
        """Return JSON with a line for each column, each term and each row of a table of sums."""
        content = {"format": FORMAT} | self.model_dump(mode="json", exclude_defaults=True)
        return _laid_out(content) + "\n"

    @model_validator(mode="after")
    def _check(self) -> Self:
        names, terms = [header_key(column.name) for column in self.columns], self.terms
        require(len(set(names)) == len(names), "a column is repeated")
        require(len(terms) <= MOST_TERMS, f"it has more than {MOST_TERMS:,} terms")
        require([name for name, _ in self.centres] == [*map(str, terms)], "the terms do not fit the columns")
        target, is_counted = self.target, np.array([term.kind not in ("number", "vector") for term in terms])
        is_target = [*target.others.values()] == [1] or (target.kind == "number" and not target.has_missing)
        require(is_target and NO_LABEL not in (*target.labels, *target.others), "some rows have no target")
        require(self.centre[0] == 0, "the constant has a centre")
        if self.noise:
            require(self.plan is not None, "it has noise but no plan")
            check_noisy_sums(self.sums, self.deviations)
        else:
            require(not self.centre[is_counted].any(), "a count has a centre")
            columns = np.array([-1, *(hash(term.column) for term in terms[1:])])
            check_exact_sums(self.sums, is_counted, columns[:, None] == columns)
        return self


def vector_terms(name: str, width: int) -> list[Term]:
    return [Term(name, "vector", str(place)) for place in range(1, width + 1)]


def terms_of(columns: tuple[SummedColumn, ...], plan: ColumnPlan | None) -> list[Term]:
    """Return the constant, the features' terms, any random features, and the target's terms."""
    features = [term for column in columns[:-1] for term in column.terms]
    random = vector_terms(RANDOM_FEATURES, plan.random_features if plan else 0)
    return [Term("1", "constant"), *features, *random, *columns[-1].terms]


def as_triangle(table: np.ndarray, units: np.ndarray) -> Triangle:
    """Round each entry to the power of ten below its unit, so that a person can read it. No 0 has a sign."""
    digits = -np.floor(np.log10(np.where(units > 0, units, 1))).astype(int)
    rows = enumerate(zip(table.tolist(), digits.tolist(), strict=True), 1)
    return tuple(tuple(0.0 + value for value in map(round, row[:size], own)) for size, (row, own) in rows)


def read_summary(path: str | PathLike[str]) -> SiteSummary:
    path = Path(path).expanduser()
    try:
        require(path.stat().st_size <= MOST_BYTES, "it is too large")
        return SiteSummary.model_validate(read_versioned(path.read_bytes(), path, FORMAT))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read the summary {path}: {error.strerror}. Check --summary.") from None
    except ValueError as error:
        raise InputError(
            f"{path} is not a summary as flce summarize writes it: {first_problem(error)}. Ask the site for "
            "the file that it wrote. For a table of rows, use --data."
        ) from None


def _square(triangle: Triangle, size: int) -> np.ndarray:
    require([*map(len, triangle)] == [*range(1, size + 1)], "a table of sums does not fit the terms")
    table = np.zeros((size, size))
    table[np.tri(size, dtype=bool)] = [value for row in triangle for value in row]
    return table + np.tril(table, -1).T


def _laid_out(value: Any, indent: str = "", key: str = "") -> str:
    inner = indent + " "
    if isinstance(value, dict) and (not indent or key in ("plan", "columns", "noise")):
        parts = [f"{inner}{_laid_out(name)}: {_laid_out(part, inner, name)}" for name, part in value.items()]
        return "{\n" + ",\n".join(parts) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], list | dict):
        return "[\n" + ",\n".join(inner + _laid_out(part, inner) for part in value) + f"\n{indent}]"
    if isinstance(value, list):  # Counts read better as whole numbers.
        value = [int(x) if isinstance(x, float) and x.is_integer() and abs(x) < 1e15 else x for x in value]
    return json.dumps(value, ensure_ascii=False)
