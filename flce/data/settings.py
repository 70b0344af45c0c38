"""The plain parts of the data's settings: how to read tables, hold rows out and partition them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from flce.core.errors import InputError
from flce.core.settings import Validated
from flce.core.tasks import Task
from flce.core.text import as_option
from flce.data.federation import Weighting
from flce.data.limits import MAX_CLIENTS, MAX_FOLDS
from flce.data.name_order import label_key
from flce.data.recode import Recode, one_or_many

Partition = Literal["iid", "quantity", "label"]

SPLITTING = ("clients", "partition", "alpha")
DEFAULT_CLIENTS = 8
DEFAULT_ALPHA = {"quantity": 0.5, "label": 0.8}
"""The Dirichlet concentration of each skewed partition."""
IMAGE_COLUMN, IMAGE_TARGET = "image", "label"
"""The columns of the table that a folder of images is read as."""


Texts = Annotated[tuple[str, ...], BeforeValidator(one_or_many)]
Paths = Annotated[tuple[Path, ...], BeforeValidator(one_or_many)]


def refuse_given(settings: Validated, names: Iterable[str], reason: str) -> None:
    """Raise an error about the first of these settings that is not at its default."""
    for name in names:
        if getattr(settings, name) != type(settings).model_fields[name].default:
            raise InputError(f"{as_option(name)} {reason}.")


class TableSettings(Validated):
    """How to read users' own tables."""

    target: str | None = Field(None, description="The column to predict.")
    client_column: str | None = Field(None, description="The column that names each row's client.")
    task: Task | None = Field(None, description="The kind of target, if the inferred one is wrong.")
    positive: str | None = Field(None, description="The positive label of a binary target.")
    time: str | None = Field(
        None,
        description="For survival: the column of times. The target then says whether each ended in an event.",
    )
    ignore: Texts = Field((), description="A column to leave out.")
    categorical: Texts = Field((), description="A column to read as categories, whatever it holds.")
    numeric: Texts = Field((), description="A column to read as numbers, even if it looks like an ID.")
    missing: Texts = Field(
        (), description="A code that means missing, such as -999, or chol=0 for one column."
    )
    recode: Annotated[tuple[Recode, ...], BeforeValidator(one_or_many)] = Field(
        (),
        description="Mend a site's column, as in '{site: east, column: outcome, labels: {positive: yes}}'.",
    )
    as_is: Texts = Field((), description="A column that is meant as it is, although flce doubts it; or all.")
    text: Texts = Field((), description="A column of text, to embed with --encoder.")
    image: Texts = Field((), description="A column of paths of images, to embed with --encoder.")
    encoder: str | None = Field(
        None, min_length=1, description="A pretrained model: its name on the Hugging Face hub, or its folder."
    )
    group: str | None = Field(
        None, description="A column, such as a patient's ID, whose rows stay on one side of every hold-out."
    )
    latest: str | None = Field(None, description="A date column: hold out each client's latest rows.")
    explain_by: str | None = Field(None, description="Break each contribution down by this column's values.")
    encoding: str = Field("utf-8", description="The encoding of text files, such as cp1252 or utf-16.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark, where 1,234 is ambiguous.")

    @model_validator(mode="before")
    @classmethod
    def _name_the_classes_of_folders(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("encoder") and not any(map(values.get, ("text", "image", "target", "dataset"))):
            return values | {"target": IMAGE_TARGET}
        return values

    @model_validator(mode="after")
    def _check_encoder(self) -> Self:
        if self.text and self.image:
            raise InputError("One --encoder embeds either --text or --image. Give one of them.")
        if (self.text or self.image) and self.encoder is None:
            example = "sentence-transformers/all-MiniLM-L6-v2" if self.text else "facebook/dinov2-small"
            raise InputError(f"Name a pretrained model to embed with, such as --encoder {example}.")
        return self

    def required_target(self) -> str:
        if self.target is None:
            raise InputError("Name the column to predict with --target.")
        return self.target

    def takes_as_is(self, column: str) -> bool:
        return not {"all", label_key(column)}.isdisjoint(map(label_key, self.as_is))

    def at_site(self, name: str) -> Self:
        """Keep the recodings that apply to one site's own files, and name no site in them."""
        own = (each.model_copy(update={"site": None}) for each in self.recode if each.site in (None, name))
        return self.model_copy(update={"recode": tuple(own)})

    def sent_to(self, site: str) -> dict[str, Any]:
        """Return, as JSON, the table settings that a live site is told. It hears of no other's recodings."""
        return TableSettings.part_of(self).at_site(site).model_dump(mode="json", exclude_defaults=True)

    @property
    def reads_folders(self) -> bool:
        """Whether each source is a folder of images, as it is when an encoder has no column to embed."""
        return self.encoder is not None and not (self.text or self.image)

    @property
    def image_columns(self) -> tuple[str, ...]:
        return (IMAGE_COLUMN,) if self.reads_folders else self.image


class HoldOutSettings(Validated):
    """Which rows are tested, and how they count. An earlier result matters because its test set is kept."""

    weighting: Weighting | None = Field(
        None, description="Score on each client's own test rows, and count every row or every site alike."
    )
    encoding_from: Path | None = Field(
        None,
        description="An earlier result's folder: encode rows as it did, so that its trainings are reused.",
    )
    folds: int | None = Field(
        None, ge=2, le=MAX_FOLDS, description="Rotate the hold-out, so that every row is a test row once."
    )


class PartitionSettings(Validated):
    """How many rows to use, and how to deal one table's rows among simulated clients."""

    clients: int | None = Field(None, ge=1, le=MAX_CLIENTS, description="Clients to split into. Default: 8.")
    partition: Partition | None = Field(None, description="How to split rows among clients. Default: iid.")
    alpha: float | None = Field(
        None,
        ge=1e-3,
        le=1e6,
        description="Dirichlet concentration; less is more skewed. Default: per data set.",
    )
    max_rows: int | None = Field(None, ge=2, description="Use a random sample of at most this many rows.")

    def check_partition(self, why_not: str | None) -> None:
        """Refuse settings that have no effect. `why_not` is the reason if the clients are given."""
        if why_not:
            refuse_given(self, SPLITTING, f"does not apply: {why_not}")
        if self.partition in (None, "iid"):
            refuse_given(self, ["alpha"], "has no effect on an even split. Add --partition quantity or label")

    def with_partition(
        self, clients: int | None = DEFAULT_CLIENTS, alpha: Mapping[str, float] = DEFAULT_ALPHA
    ) -> Self:
        """Fill in the defaults of a partition."""
        kind = self.partition or "iid"
        filled = {"clients": self.clients or clients, "alpha": self.alpha or alpha.get(kind)}
        return self.model_copy(update={"partition": kind, **filled})


class FederationSettings(PartitionSettings, HoldOutSettings, TableSettings):
    """How tables become a federation, wherever they come from. The checks are told what was given."""

    def check_own_tables(self, *, names_clients: bool) -> None:
        self.required_target()
        self.check_partition("the files or --client-column name the clients" if names_clients else None)

    def check_hold_out(self, *, shared_test: bool, client_tests: bool = False) -> None:
        """Refuse what contradicts the test set that the user gave, or those that the clients have."""
        if shared_test and self.client_column is None:
            reason = (
                "needs to know whose each test row is. Give --client-test in place of --test, or name a "
                "--client-column that the test set has too"
            )
            refuse_given(self, ["weighting"], reason)
        if shared_test or client_tests:
            reason = "applies to a hold-out that flce makes, and you gave a test set. Leave one out"
            refuse_given(self, ["folds", "latest"], reason)
        if self.latest is not None:
            reason = "tests on every row and --latest on the latest only. Give one of them"
            refuse_given(self, ["folds"], reason)

    def check_live(self, *, shared_test: bool, client_tests: bool, needs_test: bool) -> None:
        """Refuse what live clients cannot do, before any is asked."""
        if shared_test and (self.weighting or client_tests):
            raise InputError(
                "Give either the server's own --test file, or --weighting rows or site for clients' test "
                "rows."
            )
        self.required_target()
        self.check_hold_out(shared_test=shared_test, client_tests=client_tests)
        self.check_test_is_used(has_test=needs_test or shared_test)

    def check_test_is_used(self, *, has_test: bool) -> None:
        if not has_test:
            reason = (
                "concerns the test rows, and this valuation uses none. Leave it out, or choose a utility "
                "that is scored on a test set"
            )
            refuse_given(self, ["folds", "latest", "explain_by"], reason)
