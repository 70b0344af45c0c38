"""Which data to load, how to read them and how to split them among clients."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from flce.core.errors import InputError
from flce.core.settings import Validated
from flce.core.tasks import Task
from flce.core.text import as_flag
from flce.data.attacks.catalogue import ATTACKS, check_ratio, find_attack
from flce.data.builtin.catalogue import DATASETS, IMAGE_DATASETS, DatasetConfig, dataset_config
from flce.data.federation import Weighting
from flce.data.limits import MAX_CLIENTS, MAX_FOLDS

Partition = Literal["iid", "quantity", "label"]

SPLITTING = ("clients", "partition", "alpha")
_READING = (
    "target",
    "client_column",
    "test",
    "client_test",
    "task",
    "positive",
    "ignore",
    "categorical",
    "numeric",
    "missing",
    "group",
    "latest",
    "text",
    "image",
    "encoder",
    "encoding_from",
)
IMAGE_COLUMN, IMAGE_TARGET = "image", "label"
"""The columns of the table that a folder of images is read as."""


class TableSettings(Validated):
    """How to read users' own tables."""

    target: str | None = Field(None, description="The column to predict.")
    client_column: str | None = Field(None, description="The column that names each row's client.")
    task: Task | None = Field(None, description="The kind of target, if the inferred one is wrong.")
    positive: str | None = Field(None, description="The positive label of a binary target.")
    ignore: tuple[str, ...] = Field((), description="A column to leave out.")
    categorical: tuple[str, ...] = Field((), description="A column to read as categories, whatever it holds.")
    numeric: tuple[str, ...] = Field(
        (), description="A column to read as numbers, even if it looks like an ID."
    )
    missing: tuple[str, ...] = Field((), description="A code that means missing, such as -999.")
    text: tuple[str, ...] = Field((), description="A column of text, to embed with --encoder.")
    image: tuple[str, ...] = Field((), description="A column of paths of images, to embed with --encoder.")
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

    @field_validator(
        "ignore",
        "categorical",
        "numeric",
        "missing",
        "text",
        "image",
        "data",
        "client_test",
        "attacker",
        mode="before",
        check_fields=False,
    )
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str | int | float | Path) else value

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

    @property
    def reads_folders(self) -> bool:
        """Whether each source is a folder of images, as it is when an encoder has no column to embed."""
        return self.encoder is not None and not (self.text or self.image)

    @property
    def image_columns(self) -> tuple[str, ...]:
        return (IMAGE_COLUMN,) if self.reads_folders else self.image


class DataSettings(TableSettings):
    """Where a federation comes from. A field left at None takes the data set's own default."""

    dataset: str | None = Field(None, description=f"A built-in data set: {', '.join(DATASETS)}.")
    data: tuple[Path, ...] = Field(
        (), description="Your CSV, Parquet or Excel file, or folder of images; repeat for one per client."
    )
    test: Path | None = Field(None, description="The test set. Default: a seeded 10% of the rows.")
    client_test: tuple[Path, ...] = Field(
        (), description="A client's own test set; give one for each --data, in the same order."
    )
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
    clients: int | None = Field(None, ge=1, le=MAX_CLIENTS, description="Clients to split into. Default: 8.")
    partition: Partition | None = Field(None, description="How to split rows among clients. Default: iid.")
    alpha: float | None = Field(
        None,
        ge=1e-3,
        le=1e6,
        description="Dirichlet concentration; less is more skewed. Default: per data set.",
    )
    max_rows: int | None = Field(None, ge=2, description="Use a random sample of at most this many rows.")
    attack: str | None = Field(
        None, description=f"Make some clients adverse: {', '.join(ATTACKS)}, or module:function."
    )
    attackers: int | None = Field(
        None, ge=1, description="How many clients attack, from the first. Default: 1."
    )
    attacker: tuple[str, ...] = Field((), description="An attacking client's name, in place of --attackers.")
    attack_ratio: float | None = Field(
        None,
        ge=0,
        description="The attack's share of rows, number of names or factor. Default: per attack.",
    )

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.dataset is not None:
            self._refuse(("data",), "names your own data and --dataset a built-in set. Give one of them")
            self._refuse((*_READING, "encoding", "decimal"), "applies to your own --data, not to --dataset")
            if self._config.clients is None:
                self._refuse(SPLITTING, f"does not apply: {self.dataset} comes with its own clients")
        elif self.data:
            if self.target is None:
                raise InputError("Name the column to predict with --target.")
            if not self._needs_partition:
                self._refuse(SPLITTING, "does not apply: the files or --client-column name the clients")
        else:
            others = (*SPLITTING, *_READING, "weighting", "folds", "explain_by", "max_rows", "attack")
            self._refuse(others, "applies to a data set. Add --dataset or --data")
        if self.partition in (None, "iid"):
            self._refuse(("alpha",), "has no effect on an even split. Add --partition quantity or label")
        return self

    @model_validator(mode="after")
    def _check_test_sets(self) -> Self:
        if self.client_test:
            self._refuse(
                ("test",), "names one test set and --client-test one for each client. Give one of them"
            )
            if len(self.client_test) != len(self.data):
                raise InputError(
                    f"There are {len(self.data)} --data and {len(self.client_test)} --client-test files. "
                    "Give one for each, in the same order; one that holds only the header means no test rows."
                )
            if self._needs_partition:
                self._refuse(("client_test",), "needs named clients. Give a --data for each, or use --test")
        elif self.test is not None and self.client_column is None:
            self._refuse(
                ("weighting",),
                "needs to know whose each test row is. Give --client-test in place of --test, or name a "
                "--client-column that the test set has too",
            )
        return self

    @model_validator(mode="after")
    def _check_hold_out(self) -> Self:
        if self.test is not None or self.client_test:
            self._refuse(
                ("folds", "latest"),
                "applies to a hold-out that flce makes, and you gave a test set. Leave one out",
            )
        if self.latest is not None:
            self._refuse(("folds",), "tests on every row and --latest on the latest only. Give one of them")
        if self.dataset in IMAGE_DATASETS:
            self._refuse(("explain_by",), "needs a table. Images are broken down by class without it")
            if self.weighting is None:
                self._refuse(
                    ("folds",),
                    "cannot rotate the official test images. Add --weighting rows to hold others out",
                )
        return self

    @model_validator(mode="after")
    def _check_attack(self) -> Self:
        if self.attack is None:
            self._refuse(("attackers", "attacker", "attack_ratio"), "has no effect without --attack")
        elif find_attack(self.attack).max_ratio is None:
            is_rider = self.attack.startswith("free-ride")
            self._refuse(("attack_ratio",), f"has no effect on {'a free rider' if is_rider else self.attack}")
        elif self.attack_ratio is not None:
            check_ratio(self.attack, self.attack_ratio)
        if self.attacker:
            self._refuse(("attackers",), "counts the attackers and --attacker names them. Give one of them")
        return self

    def _refuse(self, names: tuple[str, ...], reason: str) -> None:
        for name in names:
            if getattr(self, name) != DataSettings.model_fields[name].default:
                raise InputError(f"{as_flag(name)} {reason}.")

    @property
    def _config(self) -> DatasetConfig:
        return DatasetConfig() if self.dataset is None else dataset_config(self.dataset)

    @property
    def _needs_partition(self) -> bool:
        if self.dataset is not None:
            return self._config.clients is not None
        return len(self.data) == 1 and self.client_column is None

    def resolved(self) -> Self:
        """Return these settings with every default that applies filled in."""
        defaults: dict[str, Any] = {}
        if self._needs_partition:
            alpha = self._config.alpha.get(self.partition or "iid")
            defaults |= {"clients": self._config.clients, "partition": "iid", "alpha": alpha}
        if self.client_test:
            defaults["weighting"] = "rows"
        if self.attack is not None:
            found = find_attack(self.attack)
            ratio = None if found.max_ratio is None else found.default_ratio
            defaults |= {"attackers": None if self.attacker else 1, "attack_ratio": ratio}
        return self.model_copy(update={k: v for k, v in defaults.items() if getattr(self, k) is None})
